"""A generated log of visits, each of which browses one group of related items."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

START = datetime(2024, 1, 1, tzinfo=UTC)
GROUP_COUNT, GROUP_SIZE = 8, 8


def generate_sessions(days=12, daily_count=60, user_fraction=0.0, seed=0):
    """Return the columns `sid`, `user_id`, `item_id` and `time`. Some sessions span midnight.

    `user_fraction` of the sessions belong to one of 40 users, and `user_id` is null in the others.
    """
    rng, rows = np.random.default_rng(seed), []
    for index in range(days * daily_count):
        start = START + timedelta(days=index / daily_count)
        user = f"u{rng.integers(40)}" if rng.random() < user_fraction else None
        group = rng.integers(GROUP_COUNT)
        for step, item in enumerate(rng.permutation(GROUP_SIZE)[: rng.integers(1, 6)]):
            time = start + timedelta(minutes=20 * step)
            rows.append((str(index), user, f"g{group}-{item}", time))
    schema = {"sid": pl.String, "user_id": pl.String, "item_id": pl.String, "time": pl.Datetime("us", "UTC")}
    return pl.DataFrame(rows, schema, orient="row")
