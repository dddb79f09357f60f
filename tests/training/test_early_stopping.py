import pytest

from recmodels.training.trainer import count_stale_validations


@pytest.mark.parametrize(
    ("ndcgs", "expected_count"),
    [
        pytest.param([0.1, 0.2, 0.3], 0, id="rising"),
        pytest.param([0.1, 0.3, 0.28, 0.26, 0.24], 3, id="overfitting"),
        pytest.param([0.3, 0.29, 0.292, 0.294, 0.296], 4, id="noise"),
        pytest.param([0.3, 0.1, 0.12, 0.15, 0.2], 0, id="recovering"),
        pytest.param([0.3, 0.1, 0.2, 0.19, 0.2], 2, id="stalled recovery"),
        pytest.param([0.0, 0.0, 0.0], 2, id="no hits"),
    ],
)
def test_count_stale_validations(ndcgs, expected_count):
    assert count_stale_validations(ndcgs) == expected_count
