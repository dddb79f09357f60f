import pytest
import torch

from recmodels.numerics.graph import build_adjacency, propagate_embeddings
from tests.reference import (
    ITEM_COUNT,
    TRAIN,
    USER_COUNT,
    assert_values_and_gradients_close,
    propagate_naively,
    sample_vectors,
)


@pytest.mark.parametrize("weights", [(1.0,), (0.25,) * 4, (0.1, 0.7, 0.2)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 3e-2)])
def test_propagate_embeddings_matches_naive_propagation(weights, dtype, tolerance):
    first_layer = sample_vectors(USER_COUNT + ITEM_COUNT, 4)
    actual = propagate_embeddings(build_adjacency(TRAIN, "cpu", dtype), first_layer, weights)
    assert_values_and_gradients_close(
        actual, propagate_naively(first_layer, weights), first_layer, atol=tolerance, rtol=tolerance
    )
