"""Anonymous sessions. In a log, each is a user whose id has `SESSION_PREFIX`, which ingestion reserves."""

import polars as pl

SESSION_PREFIX = "session~"


def is_session(user_ids: pl.Series) -> pl.Series:
    """Return whether each of `user_ids` is the id of an anonymous session."""
    return user_ids.str.starts_with(SESSION_PREFIX)
