"""The public contract test finds the faults that it claims to find."""

import re

import numpy as np
import pytest
import torch

from recmodels.errors import InputError
from recmodels.models.linear.svd import SVD
from recmodels.plugin import UNKNOWN, FitResult
from recmodels.testing import check_model


class Unseeded(SVD):
    @classmethod
    def fit(cls, settings, context):
        vectors = super().fit(settings, context).state["item_vectors"]
        return FitResult(
            {"item_vectors": vectors * np.random.default_rng().uniform(1.5, 2, vectors.shape[1]).astype("f")}
        )


class WithoutFoldIn(SVD):
    def embed_users(self, histories):
        return super().embed_users(histories) * torch.tensor(histories.users != UNKNOWN)[:, None]


class BatchNormalized(SVD):
    def embed_users(self, histories):
        return super().embed_users(histories) / len(histories) * 200


class DividingByLength(SVD):
    def embed_users(self, histories):
        return super().embed_users(histories) / torch.tensor(histories.lengths)[:, None]


@pytest.mark.parametrize(
    ("model_class", "expected"),
    [
        (Unseeded, ["determinism", "refit"]),
        (WithoutFoldIn, ["fold_in"]),
        (BatchNormalized, ["row_independence"]),
        (DividingByLength, ["empty_histories"]),
    ],
)
def test_check_model_names_exactly_the_failed_checks(model_class, expected):
    with pytest.raises(AssertionError) as error:
        check_model(model_class, {"rank": 5})
    assert re.findall(r"^(\w+) \(", str(error.value), re.MULTILINE) == expected
    check_model(model_class, {"rank": 5}, skip=expected)


def test_unknown_check_is_refused():
    with pytest.raises(InputError, match="the nearest is 'fold_in'"):
        check_model("svd", skip=["foldin"])
