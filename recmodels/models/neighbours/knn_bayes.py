"""Naive Bayes on the quantiles of user-kNN features."""

from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from recmodels.data.histories import Array, Arrays
from recmodels.models.neighbours.knn_classifier import KnnClassifier, KnnClassifierSettings
from recmodels.ranking.settings import Range


class KnnBayesSettings(KnnClassifierSettings):
    search_space: ClassVar = {**KnnClassifierSettings.search_space, "bins": Range(4, 128)}

    bins: int = Field(default=32, ge=2)
    """The number of bins into which each feature is discretized."""


class KnnBayes(KnnClassifier[KnnBayesSettings]):
    """score = sum_f ln(p(bin_f | positive) / p(bin_f | negative)), a baseline of Lu et al. (2018).

    The state holds the bin `edges`, of shape (features, bins - 1), and the log ratios `evidence`, (features, bins).
    """

    Settings = KnnBayesSettings

    @classmethod
    def fit_classifier(cls, settings: KnnBayesSettings, features: Array, labels: Array, seed: int) -> Arrays:
        from sklearn.naive_bayes import CategoricalNB

        # Quantiles of the positives give the finest bins at the top of the ranking.
        quantiles = np.linspace(0, 1, settings.bins + 1)[1:-1]
        edges = np.ascontiguousarray(np.quantile(features[labels], quantiles, axis=0).T, np.float32)
        bins = _assign_bins(torch.from_numpy(edges), torch.from_numpy(features)).T.numpy()
        classifier = CategoricalNB(min_categories=settings.bins).fit(bins, labels)
        log_ratios = [positive - negative for negative, positive in classifier.feature_log_prob_]
        return {"edges": edges, "evidence": np.array(log_ratios, np.float32)}

    def predict_log_odds(self, features: Tensor) -> Tensor:
        return self.state["evidence"].gather(1, _assign_bins(self.state["edges"], features)).sum(0)


def _assign_bins(edges: Tensor, features: Tensor) -> Tensor:
    """The bin index of each value in `features`; shape (features, pairs)."""
    return torch.searchsorted(edges, features.T.contiguous())
