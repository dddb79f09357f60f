"""`cold-start`: items without events, for the users of the items with the most similar text."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import polars as pl
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recmodels.data.histories import Array, Arrays, Histories
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Ids, Log
from recmodels.embeddings.settings import SvdSettings
from recmodels.embeddings.svd import compute_svd
from recmodels.embeddings.text import select_text, vectorize_items
from recmodels.models.content.neighbours import (
    compute_kernel_weights,
    compute_pair_cosines,
    compute_ridge_weights,
    find_neighbours,
)
from recmodels.numerics.devices import to_tensor
from recmodels.numerics.sparse import SparseMatrix, keep_top_entries
from recmodels.ranking.embedding import EmbeddingScores, ItemEmbeddings
from recmodels.ranking.examples import Features
from recmodels.ranking.item_to_item import SparseProductScores, pack_sparse, unpack_sparse
from recmodels.ranking.scores import ScoreMatrix
from recmodels.ranking.sparse_candidates import SparseCandidates
from recmodels.scenarios.scenario import Scenario, ScenarioContext

NEIGHBOUR_COUNT, RIDGE_NEIGHBOUR_COUNT = 100, 20
FIELDS = {"title_prefix": pl.col("title").str.extract(r"(\S+\s*\S*)"), "category": pl.col("category")}
"""The parts of the text that get their own weights. A title's first two words often name a brand or a series."""
WEIGHT_KEYS, ITEM_KEYS = ("kernel", "ridge", *FIELDS), ("item.popularity", "item.max_cosine")
FEATURE_KEYS = (*WEIGHT_KEYS, "svd", *ITEM_KEYS, "user.history_length")
MASKED_SHARE, MAX_MASKED_ITEMS = 0.1, 2000
"""The items that are masked for validation, and again for test."""
FILLER_COUNT, FILLER_SCALE = 100, 1e-4
"""The new items with the highest predicted popularity are candidates for all users, with small scores."""
MAX_SVD_PAIRS = 3_000_000
WEIGHT_SCALE = 0.01
"""Sums of weights are heavy-tailed. Their features are linear below this value, and logarithmic above it."""


@dataclass(frozen=True)
class _HoldoutQueries(Histories):
    """Queries that rank only the masked items of one part, since no other new item can be their target."""

    is_candidate: Array | None = None


class ColdStart(Scenario):
    """first stage = X W, for histories X and the kernel weights W of each new item's nearest items by text.

    The reranker adds other weights of the same neighbours, and the new item's predicted popularity and SVD vector.
    """

    baseline_name = "TF-IDF neighbours"
    depth, hidden_units = 50, 0

    @classmethod
    def fit(cls, context: ScenarioContext) -> Arrays:
        item_count, item_ids = len(context.log.ids.items), context.item_ids
        new_items = item_count + _find_items_with_text(item_ids[item_count:], context.catalogue)
        if not len(new_items):
            return {}
        vectors = vectorize_items(context.catalogue, item_ids)
        corpus = vectors[:item_count]
        cosines = find_neighbours(vectors[new_items], corpus, NEIGHBOUR_COUNT)
        weights = {
            "cosine": cosines,
            "kernel": compute_kernel_weights(cosines, power=2, shrinkage=1),
            "ridge": compute_ridge_weights(keep_top_entries(cosines, RIDGE_NEIGHBOUR_COUNT), corpus, l2=1),
        }
        for name, cells in FIELDS.items():
            field = vectorize_items(context.catalogue.select("item_id", title=cells), item_ids)
            field_cosines = compute_pair_cosines(field[new_items], field[:item_count], cosines)
            weights[name] = compute_kernel_weights(field_cosines, power=2, shrinkage=1)
        state = {"new_items": new_items, **_predict_item_features(context, cosines, new_items)}
        for name, matrix in weights.items():
            state |= pack_sparse(_to_item_weights(matrix, new_items, len(item_ids)), f"weights.{name}")
        return state

    @classmethod
    def select_parts(cls, train: Log, validation: Log, test: Log, catalogue: pl.DataFrame) -> list[Log]:
        """Split `train` by item. Hashes of the ids select the masked items, so they are stable between runs."""
        items = train.ids.items
        with_text = _find_items_with_text(items, catalogue)
        order = with_text[items.gather(with_text).hash(0).arg_sort().to_numpy()]
        count = min(int(MASKED_SHARE * len(order)), MAX_MASKED_ITEMS)
        item_parts = np.zeros(len(items), np.int8)
        item_parts[order[:count]], item_parts[order[count : 2 * count]] = 1, 2
        event_parts = item_parts[train.events["item"].to_numpy()]
        return [train.filter_events(event_parts == part) for part in range(3)]

    @property
    def listed_ids(self) -> pl.Series:
        return self.context.item_ids

    def build_holdout(self, past: Log, future: Log) -> tuple[pl.Series, HoldoutSet]:
        ids = self.context.log.ids
        holdout = HoldoutSet.from_logs(past, future, ids)
        targets = future.to_histories(self._new_ids).take(holdout.user_indices)
        targets = replace(targets, items=targets.items + len(ids.items), item_count=len(self.listed_ids))
        histories = self.widen_queries(holdout.histories)
        queries = _HoldoutQueries(
            **{field.name: getattr(histories, field.name) for field in fields(histories)},
            is_candidate=self.listed_ids.is_in(future.ids.items.implode()).to_numpy(),
        )
        keys = future.ids.users.gather(holdout.user_indices)
        return keys, replace(holdout, histories=queries, targets=targets, target_counts=targets.lengths)

    def build_baseline(self, queries: Histories) -> ScoreMatrix:
        return self._sum_weights(queries, "cosine")

    def build_candidates(self, queries: Histories) -> ScoreMatrix:
        return self._sum_weights(queries, "kernel")

    def build_features(self, queries: Histories, candidates: Tensor) -> Features:
        if not self.state:  # a reranker can exist, since evaluation masks items
            return dict.fromkeys(FEATURE_KEYS, torch.zeros(candidates.shape))
        histories, tensors = queries.to_matrix(), self._tensors
        features = {
            name: SparseProductScores(histories, self._item_weights[name], "cpu").gather(candidates)
            for name in WEIGHT_KEYS
        }
        features = {name: (sums / WEIGHT_SCALE).asinh() for name, sums in features.items()}
        user_vectors = normalize(SparseMatrix.from_scipy(histories, "cpu").multiply(tensors["vectors"]))
        features["svd"] = EmbeddingScores(user_vectors, ItemEmbeddings(tensors["vectors"])).gather(candidates)
        features |= {key: tensors[key].take(candidates) for key in ITEM_KEYS}
        lengths = torch.from_numpy(queries.lengths).float().log1p()
        return features | {"user.history_length": lengths[:, None].expand_as(candidates)}

    def _sum_weights(self, queries: Histories, name: str) -> SparseCandidates:
        """Return X W for the item weights `name`, plus the fillers, which complete the lists of short histories."""
        shape = len(queries), len(self.listed_ids)
        if not self.state:
            return SparseCandidates(sp.csr_array(shape, dtype=np.float32))
        scores, fillers = queries.to_matrix() @ self._item_weights[name], self._fillers
        if isinstance(queries, _HoldoutQueries) and (is_candidate := queries.is_candidate) is not None:
            scores.data *= is_candidate[scores.indices]  # the sum below drops the zeros
            fillers = fillers[is_candidate[fillers]]
        fillers = np.sort(fillers[:FILLER_COUNT])
        filler_scores = FILLER_SCALE * np.exp(self.state["item.popularity"][fillers])
        filler_row = sp.csr_array((filler_scores, fillers, [0, len(fillers)]), (1, shape[1]))
        return SparseCandidates(scores.sorted_indices() + filler_row[np.zeros(len(queries), np.int32)])

    @cached_property
    def _new_ids(self) -> Ids:
        ids = self.context.log.ids
        return Ids(ids.users, self.listed_ids[len(ids.items) :])

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        return {key: to_tensor(array, "cpu") for key, array in self.state.items()}

    @cached_property
    def _item_weights(self) -> dict[str, sp.csr_array]:
        names = "cosine", *WEIGHT_KEYS
        return {name: unpack_sparse(self._tensors, f"weights.{name}", len(self.listed_ids)) for name in names}

    @cached_property
    def _fillers(self) -> Array:
        """The available new items with text, by descending predicted popularity."""
        items, catalogue = self.state["new_items"], self.context.catalogue
        unavailable_ids = catalogue.filter(~pl.col("available"))["item_id"]
        items = items[~self.listed_ids.gather(items).is_in(unavailable_ids.implode()).to_numpy()]
        return items[np.argsort(-self.state["item.popularity"][items], kind="stable")]


def _find_items_with_text(item_ids: pl.Series, catalogue: pl.DataFrame) -> Array:
    return np.flatnonzero(item_ids.is_in(select_text(catalogue)["item_id"].implode()).to_numpy())


def _to_item_weights(weights: sp.csr_array, new_items: Array, item_count: int) -> sp.csr_array:
    """Transpose `weights` to shape (items, items), with bounded rows so that a query's cost follows its length."""
    by_history_item = weights.T.tocsr()
    magnitudes = keep_top_entries(abs(by_history_item), NEIGHBOUR_COUNT)
    entries = by_history_item.multiply(magnitudes > 0).tocoo()
    indices = entries.row, new_items[entries.col].astype(np.int32)
    return sp.csr_array((entries.data, indices), (item_count, item_count))


def _predict_item_features(context: ScenarioContext, cosines: sp.csr_array, new_items: Array) -> Arrays:
    """Return arrays with a row per item, in which a new item has the weighted mean of its neighbours."""
    histories, item_count = context.histories, len(context.item_ids)
    weights = compute_kernel_weights(cosines, power=4, shrinkage=0.1)
    log_degrees = np.log1p(histories.item_degrees)
    popularity, max_cosines = np.zeros((2, item_count), np.float32)
    popularity[new_items] = weights @ (log_degrees - log_degrees.mean())
    max_cosines[new_items] = cosines.max(1).toarray()
    sample = histories.take(np.arange(0, len(histories), 1 + len(histories.items) // MAX_SVD_PAIRS))
    known_vectors = normalize(
        torch.from_numpy(compute_svd(sample, SvdSettings(), context.seed)["item_vectors"])
    )
    vectors = torch.zeros(item_count, known_vectors.shape[1])
    vectors[: len(known_vectors)] = known_vectors
    vectors[new_items] = normalize(torch.from_numpy(weights @ known_vectors.numpy()))
    return {"item.popularity": popularity, "item.max_cosine": max_cosines, "vectors": vectors.numpy()}
