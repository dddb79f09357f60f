"""Removing users from the arrays of a fitted model, without importing torch."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from recmodels.data.histories import Array, Arrays


def remove_user_state(settings: Mapping[str, Any], state: Arrays, is_kept: Array) -> Arrays:
    """Return the arrays of `state` that change when only the users in the mask `is_kept` remain.

    An array named `user_*` with a row per user loses the other rows. Arrays by item keep their values.
    """
    if "pool_chosen" in state:
        return _clear_pool_users(state, settings["substructures"]["pool"], is_kept)
    changes = {
        name: array[is_kept]
        for name, array in state.items()
        if name.startswith("user_") and array.shape[:1] == is_kept.shape
    }
    if "voters.indptr" in state:  # the training matrix of user kNN
        entry_names = {"voters.data", "voters.indices", "ratings"} & state.keys()
        changes["voters.indptr"], is_kept_entry = select_csr_rows(state["voters.indptr"], is_kept)
        changes |= {name: state[name][is_kept_entry] for name in entry_names}
    return changes


def select_csr_rows(indptr: Array, is_kept: Array) -> tuple[Array, Array]:
    """Return the `indptr` of the rows in the mask `is_kept`, and the mask of their entries."""
    lengths = np.diff(indptr)
    return np.append(0, lengths[is_kept].cumsum()).astype(indptr.dtype), np.repeat(is_kept, lengths)


def _clear_pool_users(state: Arrays, pool_size: int, is_kept: Array) -> Arrays:
    """Zero the removed users of `graph-mlp`. Its pool is every n-th row, so `user_nodes` maps users to rows."""
    node_count = len(state["user_vectors"])
    nodes = state.get("user_nodes", np.arange(node_count))[is_kept]
    is_kept_node = np.isin(np.arange(node_count), nodes)
    is_kept_in_pool = is_kept_node[:: math.ceil(node_count / pool_size)]
    changes = {
        "user_nodes": nodes,
        "user_vectors": np.where(is_kept_node[:, None], state["user_vectors"], 0),
        "pool_chosen": state["pool_chosen"] & np.packbits(is_kept_in_pool, bitorder="little"),
    }
    if "user_embedded" in state:
        changes["user_embedded"] = np.where(is_kept_in_pool[:, None], state["user_embedded"], 0)
    return changes
