"""Every model's state after users are removed from it."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from recmodels.models.erasure import remove_user_state
from recmodels.models.registry import MODELS
from tests.clustered_log import CLUSTER_COUNT, build_clustered_log, fit_model, get_default_fit


def remove_users(model, is_kept):
    state = {name: tensor.numpy() for name, tensor in model.state.items()}
    state |= remove_user_state(model.settings.model_dump(), state, is_kept)
    members = {name: remove_users(member, is_kept) for name, member in model.members.items()}
    return type(model)(model.settings, state, members=members)


@torch.no_grad()
def score_remaining_users(model, is_kept):
    """Return the scores of the users in `is_kept`, before and after the others are removed."""
    histories = build_clustered_log()[0].to_histories().take(np.flatnonzero(is_kept))
    reindexed = replace(histories, users=np.arange(len(histories)))
    return model.build_scores(histories).to_dense(), remove_users(model, is_kept).build_scores(
        reindexed
    ).to_dense()


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("blend", "graph-mlp")])
def test_no_array_keeps_a_row_per_user_and_other_users_keep_their_scores(name):
    model, is_kept = get_default_fit(name)[0], np.arange(200) != 3
    before, after = score_remaining_users(model, is_kept)
    is_compared = (
        np.flatnonzero(is_kept) % CLUSTER_COUNT != 3
    )  # in kNN, the user's own cluster loses a neighbour
    torch.testing.assert_close(after[is_compared], before[is_compared])
    shapes = {key: tensor.shape for key, tensor in remove_users(model, is_kept).state.items()}
    assert [key for key, shape in shapes.items() if 200 in shape and not key.endswith(".indptr")] == []


def test_user_knn_matrix_loses_exactly_the_users_rows():
    model, is_kept = get_default_fit("knn-bayes")[0], np.arange(200) % 7 != 3
    erased = remove_users(model, is_kept)
    for name in ("train_matrix", "_ratings"):
        np.testing.assert_array_equal(
            getattr(erased, name).toarray(), getattr(model, name).toarray()[is_kept]
        )


def test_graph_mlp_pool_is_cleared_across_two_erasures():
    model = fit_model("graph-mlp", {"epochs": 1, "substructures": {"pool": 100}})[0]
    state = remove_users(remove_users(model, np.arange(200) != 1), np.arange(199) != 3).state
    assert state["user_nodes"][:4].tolist() == [0, 2, 3, 5]
    assert (~state["user_vectors"].any(1)).nonzero().ravel().tolist() == [1, 4]
    assert (~state["user_embedded"].any(2).any(0))[2]
    assert (~np.unpackbits(state["pool_chosen"].numpy(), 1, 100, "little").any(0)).nonzero()[0].tolist() == [
        2
    ]
    # A user outside the pool is nobody's neighbour.
    torch.testing.assert_close(*score_remaining_users(model, np.arange(200) != 1))
