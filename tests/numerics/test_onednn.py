from unittest.mock import Mock

import pytest
import torch

from recmodels.numerics.onednn import compute_linear, try_onednn_linear
from tests.reference import sample_vectors

LEFT, RIGHT, BIAS = (sample_vectors(*shape).detach() for shape in ((600, 40), (1000, 40), (1000,)))


@pytest.fixture(autouse=True)
def avx512_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")


def assert_linear_matches_float64():
    expected = (LEFT.double() @ RIGHT.double().T + BIAS).float()
    torch.testing.assert_close(compute_linear(LEFT, RIGHT, BIAS), expected, atol=1e-4, rtol=0)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch is built without oneDNN")
def test_compute_linear_uses_onednn_for_large_products(monkeypatch):
    monkeypatch.setattr("recmodels.numerics.onednn.linear", Mock(side_effect=AssertionError))
    assert_linear_matches_float64()


@pytest.mark.parametrize(
    "namespace",
    [object(), Mock(_linear_pointwise=torch.ops.aten.relu), Mock(_linear_pointwise=lambda left: left)],
    ids=["missing operator", "different schema", "different signature"],
)
def test_compute_linear_falls_back_when_onednn_call_fails(namespace, monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", namespace)
    assert try_onednn_linear(LEFT, RIGHT, BIAS) is None
    assert_linear_matches_float64()
