"""Small logs in which the order of events matters."""

import numpy as np
import polars as pl

from recmodels.data.histories import DAY
from recmodels.data.log import Log


def build_event_frame(rows):
    """A frame of (user, item, day, event type) rows, in which `buy` is the target event."""
    frame = pl.DataFrame(rows, ["user", "item", "day", "event"], orient="row")
    return frame.select(
        user_id=pl.format("u{}", "user"),
        item_id=pl.col("item").cast(pl.String).str.zfill(2),
        time=(pl.col("day") * DAY).cast(pl.Int64).cast(pl.Datetime("us", "UTC")),
        event=pl.col("event").cast(pl.Enum(["buy", "view"])),
        target=pl.col("event") == "buy",
    )


def build_random_frame():
    """12 users with 1 to 34 events of 20 items on 15 days, so there are repeats and baskets."""
    rng = np.random.default_rng(0)
    return build_event_frame(
        [
            (user, int(rng.integers(20)), int(rng.integers(15)), str(rng.choice(["buy", "view"])))
            for user in range(12)
            for _ in range(1 + 3 * user)
        ]
    )


def build_random_log():
    return Log.from_frame(build_random_frame())
