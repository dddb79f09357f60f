"""The temporal ranker's candidates and its user, item and pair features, all read from one snapshot."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recmodels.data.histories import Array, Histories
from recmodels.models.item_statistics import compute_decay
from recmodels.numerics.devices import to_tensor
from recmodels.numerics.sparse import SparseMatrix
from recmodels.ranking.embedding import EmbeddingScores, ItemEmbeddings
from recmodels.ranking.item_to_item import SparseProductScores, gather_sparse, unpack_sparse
from recmodels.ranking.reranker import USER_PREFIX
from recmodels.ranking.scores import ScoreMatrix

SIMILARITY_WEIGHT = 4
"""In the first stage, the weight of the cosine between a history and an item, beside the item's log trend."""
SHARE_PRIOR = 0.3


@dataclass(frozen=True)
class SnapshotFeatures:
    state: Mapping[str, Tensor]
    """The result of `build_snapshot`."""

    def build_first_stage(self, histories: Histories) -> ScoreMatrix:
        user_vectors = self._embed_histories(histories.to_matrix(histories.compute_recency_weights(0.5)))
        return EmbeddingScores(SIMILARITY_WEIGHT * user_vectors, self._item_embeddings)

    def build_features(self, histories: Histories, items: Tensor) -> dict[str, Tensor]:
        """The features of the candidates `items`; each has their shape (histories, candidates)."""
        features = {key: values.take(items) for key, values in self.state.items() if key.startswith("item.")}
        features |= self._score_affinity(histories, items) | self._measure_exposure(histories, items)
        if histories.target_counts is not None:  # a viewed item is a candidate
            features["pair.event_count"] = gather_sparse(histories.to_matrix(histories.counts), items).log1p()
        else:
            features["pair.event_count"] = torch.zeros_like(features["item.age"])
        for name, values in self._describe_users(histories).items():
            features[USER_PREFIX + name] = to_tensor(values, items.device).float()[:, None].expand_as(items)
        return features

    def _score_affinity(self, histories: Histories, items: Tensor) -> dict[str, Tensor]:
        """How well each candidate fits the whole history, its recent part, and its last session."""
        session_ages = histories.ages - histories.idle_days[histories.rows]
        weights_by_view = {
            "history": histories.weights,
            "recent": histories.compute_recency_weights(1),
            "session": histories.weights * compute_decay(session_ages, self._arrays["session_gap_days"]),
        }
        features = {}
        for view, weights in weights_by_view.items():
            matrix = histories.to_matrix(weights / np.bincount(histories.rows, weights)[histories.rows])
            counts = SparseProductScores(matrix, self._co_occurrences, str(items.device)).gather(items)
            features[f"pair.co_occurrence.{view}"] = (100 * counts).log1p()
            user_vectors = self._embed_histories(matrix)
            for table in ("own_vectors", "audience_vectors")[: 1 if view == "session" else 2]:
                features[f"pair.{table}.{view}"] = self._score_vectors(user_vectors, table, items)
        return features

    def _measure_exposure(self, histories: Histories, items: Tensor) -> dict[str, Tensor]:
        """How popular each candidate was while the user was active, and so had the chance to choose it."""
        bounds, shares = self._arrays["age_bounds"], self.state["bucket_shares"]
        cells = histories.rows.astype(np.int64) * shares.shape[1] + np.searchsorted(bounds, histories.ages)
        counts = np.bincount(cells, minlength=len(histories) * shares.shape[1]).astype(np.float32)
        activity = to_tensor(counts.reshape(-1, shares.shape[1]), items.device)
        exposure = self._score_vectors(activity, "bucket_shares", items)
        last_buckets = to_tensor(np.searchsorted(bounds, histories.idle_days), items.device)
        last_cells = items * shares.shape[1] + last_buckets[:, None]
        return {
            "pair.exposure": (exposure / len(shares) + 0.003).log(),
            "pair.mean_exposure": (exposure / activity.sum(1, keepdim=True).clamp(min=1) + SHARE_PRIOR).log(),
            "pair.share_at_last_event": (shares.take(last_cells) + SHARE_PRIOR).log(),
            "pair.share_since_last_event": self.state["recent_shares"].take(last_cells),
        }

    def _describe_users(self, histories: Histories) -> dict[str, Array]:
        arrays, ages, rows = self._arrays, histories.ages, histories.rows
        half_lives = arrays["half_lives"]
        shares = arrays["bucket_shares"][histories.items, np.searchsorted(arrays["age_bounds"], ages)]
        item_ages = (arrays["item_ages"][histories.items] - ages).clip(min=0)

        def average_entries(values: Array) -> Array:
            return np.bincount(rows, values, len(histories)) / (histories.lengths + 1)

        return {
            "history_length": np.log1p(histories.lengths),
            "idle_time": np.log1p(histories.idle_days / half_lives[0]),
            "tenure": np.log1p((histories.first_ages - histories.idle_days) / half_lives[0]),
            "trend_affinity": average_entries(np.log(shares + SHARE_PRIOR)),
            "novelty_affinity": average_entries(np.exp(-item_ages / half_lives[3])),
        }

    def _embed_histories(self, weights: sp.csr_array) -> Tensor:
        inputs = self.state["input_vectors"]
        return normalize(SparseMatrix.from_scipy(weights, str(inputs.device)).multiply(inputs), eps=1e-9)

    def _score_vectors(self, user_vectors: Tensor, table: str, items: Tensor) -> Tensor:
        return EmbeddingScores(user_vectors, ItemEmbeddings(self.state[table])).gather(items)

    @cached_property
    def _item_embeddings(self) -> ItemEmbeddings:
        trends = (self.state["item.trend.1"] + self.state["item.trend.3"]) / 2
        return ItemEmbeddings(self.state["own_vectors"], trends)

    @cached_property
    def _co_occurrences(self) -> sp.csr_array:
        return unpack_sparse(self.state, "co_occurrences", len(self.state["item_ages"]))

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        names = ("half_lives", "session_gap_days", "age_bounds", "bucket_shares", "item_ages")
        return {name: self.state[name].cpu().numpy() for name in names}
