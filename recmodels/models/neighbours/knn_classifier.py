"""The base of `knn-gbdt` and `knn-bayes`: a classifier reranks the candidates of user kNN."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import Field
from torch import Tensor

from recmodels.data.histories import Array, Arrays, Histories
from recmodels.models.neighbours.user_knn import UserKNN, UserKNNSettings
from recmodels.numerics.top_k import NO_ITEM
from recmodels.ranking.filters import ItemFilter
from recmodels.ranking.item_to_item import SparseProductScores
from recmodels.ranking.metrics import find_hits
from recmodels.ranking.model import FitContext, FitResult
from recmodels.ranking.reranking import RerankedScores
from recmodels.ranking.retrieval import get_block_size
from recmodels.ranking.scores import ScoreMatrix

MASKED_SHARE = 0.2
FEATURE_KEYS = ("vote", "sharpened_vote", "mean_rating", "vote_per_user", "popularity", "history_length")
"""Stored classifiers refer to features by their index in this tuple."""


class KnnClassifierSettings(UserKNNSettings):
    candidates: int = Field(default=300, ge=1)
    """The number of items per user that are reranked. Later items keep the order of user kNN."""
    examples: int = Field(default=300_000, ge=1)
    """The maximum number of user-item pairs that the classifier trains on."""


C = TypeVar("C", bound=KnnClassifierSettings)


class KnnClassifier(UserKNN[C]):
    @classmethod
    @abstractmethod
    def fit_classifier(cls, settings: C, features: Array, labels: Array, seed: int) -> Arrays:
        """The state of a classifier, for `features` of shape (pairs, features) and boolean `labels`."""

    @abstractmethod
    def predict_log_odds(self, features: Tensor) -> Tensor: ...

    @classmethod
    def fit(cls, settings: C, context: FitContext) -> FitResult:
        """Train the classifier to predict a masked share of each history from the remainder."""
        train, result = context.train, super().fit(settings, context)
        ratings = train.weights if train.ratings is None else np.nan_to_num(train.ratings)
        state = result.state | {"ratings": ratings.astype(np.float32), "item_users": train.item_degrees}
        model = cls(settings.model_copy(update=result.selected_settings), state)
        features, labels = model._build_examples(train, np.random.default_rng(context.seed))
        if labels.all() or not labels.any():
            note = "The log is too small to train a classifier, so user kNN ranks."
            return replace(result, notes=[*result.notes, note])
        return replace(result, state=state | cls.fit_classifier(settings, features, labels, context.seed))

    def build_scores(self, histories: Histories) -> ScoreMatrix:
        neighbours = self.find_neighbours(histories)
        first_stage = self._average_rows(neighbours, self.train_matrix)
        if "ratings" not in self.state:
            return first_stage

        def rerank(items: Tensor) -> Tensor:
            features = self._build_features(histories, neighbours, items)
            log_odds = self.predict_log_odds(features.flatten(0, 1)).view(items.shape)
            return log_odds + 1e-3 * features[:, :, FEATURE_KEYS.index("vote")]  # the vote breaks ties

        return RerankedScores(histories, first_stage, rerank, self.settings.candidates)

    def _build_examples(self, train: Histories, rng: np.random.Generator) -> tuple[Array, Array]:
        users = rng.permutation(len(train))[: max(1, self.settings.examples // self.settings.candidates)]
        block_size, features, labels = get_block_size(train.item_count), [], []
        for start in range(0, len(users), block_size):
            complete = train.take(users[start : start + block_size])
            masked = complete.filter_entries(rng.random(len(complete.items)) >= MASKED_SHARE)
            neighbours = self.find_neighbours(masked)
            votes = self._average_rows(neighbours, self.train_matrix)
            items = votes.retrieve(masked, self.settings.candidates, ItemFilter()).items
            is_candidate = items.numpy() != NO_ITEM
            features.append(
                self._build_features(masked, neighbours, items.clamp(min=0)).numpy()[is_candidate]
            )
            labels.append(find_hits(complete, items.numpy())[is_candidate])
        return np.concatenate(features), np.concatenate(labels)

    def _build_features(self, histories: Histories, neighbours: sp.csr_array, items: Tensor) -> Tensor:
        """Shape (histories, candidates, features), in the order of `FEATURE_KEYS`."""
        votes = self._average_rows(neighbours, self.train_matrix).gather(items)
        popularity = self.state["item_users"][items].float()
        features = {
            "vote": votes,
            "sharpened_vote": self._average_rows(neighbours.power(4), self.train_matrix).gather(items),
            "mean_rating": self._average_rows(neighbours, self._ratings).gather(items)
            / votes.clamp(min=1e-12),
            "vote_per_user": votes / popularity.clamp(min=1),
            "popularity": popularity,
            "history_length": self.to_device(histories.lengths).float()[:, None].expand_as(votes),
        }
        return torch.stack([features[key] for key in FEATURE_KEYS], 2)

    @cached_property
    def _ratings(self) -> sp.csr_array:
        matrix = self.train_matrix
        return sp.csr_array(
            (self.state["ratings"].cpu().numpy(), matrix.indices, matrix.indptr), matrix.shape
        )

    def _average_rows(self, neighbours: sp.csr_array, matrix: sp.csr_array) -> ScoreMatrix:
        """For each history, the mean of the rows of `matrix`, weighted by `neighbours`."""
        weights = sp.csr_array(neighbours / neighbours.sum(1).clip(min=1e-12)[:, None], dtype=np.float32)
        return SparseProductScores(weights, matrix, self.device)
