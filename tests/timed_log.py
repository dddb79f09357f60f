"""A generated log whose items rise and fade at a known speed."""

import numpy as np
import polars as pl

from recmodels.data.histories import DAY


def generate_fading_items(lifetime_days, event_count=30_000, user_count=1500, seed=0):
    """Events over 20 lifetimes. A new item starts every tenth of a lifetime, and users prefer items of their parity."""
    rng = np.random.default_rng(seed)
    users, times = rng.integers(user_count, size=event_count), rng.uniform(5, 25, event_count)
    items = (10 * (times - rng.exponential(1, event_count))).astype(int).clip(min=1)
    items -= (items % 2 != users % 2) & (rng.random(event_count) < 0.9)
    columns = {"user_id": users.astype(str), "item_id": items.astype(str)}
    microseconds = (times * lifetime_days * DAY).astype(np.int64) + 10_000 * DAY
    return pl.DataFrame(columns).with_columns(time=pl.Series(microseconds).cast(pl.Datetime("us", "UTC")))
