import pytest
import torch
from torch.nn.functional import normalize

from recmodels.numerics.dense import compute_inner_products, compute_squared_norms, has_bfloat16, rescale_rows
from tests.reference import (
    ITEM_COUNT,
    assert_values_and_gradients_close,
    sample_vectors,
)


def test_row_norm_functions_match_torch():
    table, norms = sample_vectors(ITEM_COUNT, 3), torch.arange(1.0, ITEM_COUNT + 1)[:, None]
    assert_values_and_gradients_close(rescale_rows(table, norms), normalize(table) * norms, table)
    assert_values_and_gradients_close(compute_squared_norms(table), (table * table).sum(1), table)
    assert not rescale_rows(torch.zeros(1, 3), 1.0).any()


@pytest.mark.parametrize("rows", [2, 600])
def test_compute_inner_products_matches_float64_product(rows):
    left, right = sample_vectors(rows, 40), sample_vectors(80, 1000, seed=1)[:40].T
    bias = sample_vectors(1000, seed=2).detach()
    expected = (left.double() @ right.double().T + bias).float()
    torch.testing.assert_close(compute_inner_products(left, right, bias), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("is_supported", [False, True])
def test_has_bfloat16_follows_cpu_capabilities(is_supported, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": is_supported}, raising=False)
    assert has_bfloat16("cpu") is is_supported
    assert not has_bfloat16("cuda")
    monkeypatch.delattr(torch.cpu, "get_capabilities")
    assert not has_bfloat16("cpu")
