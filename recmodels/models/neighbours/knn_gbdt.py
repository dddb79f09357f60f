"""Gradient-boosted trees on user-kNN features."""

from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from recmodels.data.histories import Array, Arrays
from recmodels.models.neighbours.knn_classifier import KnnClassifier, KnnClassifierSettings
from recmodels.ranking.settings import Range


class KnnGBDTSettings(KnnClassifierSettings):
    search_space: ClassVar = {
        **KnnClassifierSettings.search_space,
        "trees": Range(20, 200),
        "depth": (2, 3, 4, 5),
    }

    trees: int = Field(default=50, ge=1)
    """The number of boosted trees."""
    depth: int = Field(default=3, ge=1)
    """The maximum depth of a tree."""
    rate: float = Field(default=0.15, gt=0)
    """The learning rate."""


class KnnGBDT(KnnClassifier[KnnGBDTSettings]):
    """score = rate * sum_t tree_t(features) (Friedman, Annals of Statistics 2001).

    The state holds all trees as arrays of shape (nodes,), with `children` of shape (2 * nodes,). A leaf is its own
    child, so every path has length `depth`.
    """

    Settings = KnnGBDTSettings

    @classmethod
    def fit_classifier(cls, settings: KnnGBDTSettings, features: Array, labels: Array, seed: int) -> Arrays:
        from sklearn.ensemble import GradientBoostingClassifier

        classifier = GradientBoostingClassifier(
            n_estimators=settings.trees, max_depth=settings.depth, learning_rate=settings.rate,
            subsample=0.25 if len(labels) > 10_000 else 1, min_samples_leaf=30, max_features=3, random_state=seed,
        ).fit(features, labels)  # fmt: skip
        trees = [estimator.tree_ for estimator in classifier.estimators_[:, 0]]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = []
        for root, tree in zip(roots, trees, strict=True):
            is_leaf, nodes = tree.children_left < 0, np.arange(tree.node_count)
            children.append(root + np.where(is_leaf, nodes, [tree.children_left, tree.children_right]))
        values = np.concatenate([settings.rate * tree.value.ravel() for tree in trees])
        return {
            "roots": roots,
            "children": np.concatenate(children, 1).T.ravel(),
            "feature": np.concatenate([tree.feature.clip(min=0) for tree in trees]),
            "threshold": np.concatenate([tree.threshold for tree in trees]),
            "value": values.astype(np.float32),
        }

    def predict_log_odds(self, features: Tensor) -> Tensor:
        state, log_odds = self.state, features.new_zeros(len(features))
        for root in state["roots"]:
            nodes = root.expand(len(features))
            for _ in range(self.settings.depth):
                values = features.gather(1, state["feature"].take(nodes)[:, None])[:, 0]
                is_right = values > state["threshold"].take(nodes)
                nodes = state["children"].take(torch.add(is_right, nodes, alpha=2))
            log_odds += state["value"].take(nodes)
        return log_odds
