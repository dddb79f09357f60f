"""The item vectors whose cosines `diversity` uses."""

import numpy as np
import polars as pl
import scipy.sparse as sp

from recmodels.data.log import Log
from recmodels.embeddings.text import vectorize_items

MAX_USERS_PER_ITEM = 100


def build_item_vectors(catalogue: pl.DataFrame, item_ids: pl.Series, log: Log) -> sp.csr_array:
    """Return a unit row for each of `item_ids`, which start with the items of `log`: its text, or else its users."""
    text_vectors = vectorize_items(catalogue, item_ids)
    has_text = np.diff(text_vectors.indptr) > 0
    # All items keep their first users in one random order, so that the samples of similar items overlap.
    user_ranks = np.random.default_rng(0).permutation(len(log.ids.users)).astype(np.int32)
    users, items = log.events["user"].to_numpy(), log.events["item"].to_numpy()
    is_used = ~has_text[items]
    pairs = items[is_used], user_ranks[users[is_used]]
    user_sets = sp.csr_array((np.ones(len(pairs[0]), bool), pairs), (len(item_ids), len(user_ranks)))
    lengths = np.diff(user_sets.indptr)
    is_kept = np.arange(user_sets.nnz) - user_sets.indptr[:-1].repeat(lengths) < MAX_USERS_PER_ITEM
    lengths = lengths.clip(max=MAX_USERS_PER_ITEM)
    values = lengths.repeat(lengths).astype(np.float32) ** -0.5
    user_vectors = sp.csr_array(
        (values, user_sets.indices[is_kept], np.append(0, lengths.cumsum())), user_sets.shape
    )
    return sp.hstack([text_vectors, user_vectors], format="csr")
