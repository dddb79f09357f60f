import torch

from recmodels.models.linear.svd import SVD, SVDSettings
from tests.reference import (
    R,
    fit_and_score,
)


def test_svd_scores_match_projection_on_leading_singular_vectors():
    basis = torch.linalg.svd(R).Vh[:3]
    torch.testing.assert_close(
        fit_and_score(SVD, SVDSettings(rank=3)), R @ basis.T @ basis, atol=1e-4, rtol=0
    )
