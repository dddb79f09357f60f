"""The number of shards in which lists are ranked. Importing this module loads neither torch nor SciPy."""

from math import ceil

from recmodels.ranking.search_policy import is_approximate

SHARD_KEYS = 20_000
"""The number of lists per shard, at most."""
INDEXED_SHARD_KEYS = 350_000
"""The same with approximate search, since each shard builds its own indexes."""


def count_shards(key_count: int, item_count: int) -> int:
    """Return the number of shards for `key_count` lists. It is independent of the hardware, as the lists must be."""
    is_indexed = is_approximate(key_count, item_count, "cpu")
    return ceil(key_count / (INDEXED_SHARD_KEYS if is_indexed else SHARD_KEYS))
