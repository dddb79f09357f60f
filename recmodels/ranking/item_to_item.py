"""Item-to-item models: scores = history weights @ item weights, which are sparse or dense."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.linalg import vector_norm

from recmodels.data.histories import Arrays, Histories
from recmodels.numerics.devices import to_tensor
from recmodels.numerics.neighbours import count_product_terms
from recmodels.numerics.sparse import SparseMatrix, multiply_to_dense
from recmodels.numerics.top_k import NO_ITEM, select_top_k
from recmodels.ranking.filters import Candidates, ItemFilter
from recmodels.ranking.model import Model, S
from recmodels.ranking.scores import ScoreMatrix, StandardizedScores, join_proposals

STATE_PREFIX = "links"
"""The name under which releases store sparse item weights."""
MAX_DENSE_CELLS = 2**25
"""Up to this size, a dense copy of sparse weights multiplies faster."""
SPARSE_ENTRY_COST = 20
"""The cost of one term of a sparse product, in cells of a dense result."""
GATHERED_WEIGHTS = 2**22


def pack_sparse(matrix: sp.sparray, prefix: str = STATE_PREFIX) -> Arrays:
    """The CSR arrays of `matrix` as model state; by default, as an `ItemToItemModel`'s weights."""
    matrix = sp.csr_array(matrix)
    arrays = {"data": matrix.data.astype("float32"), "indices": matrix.indices, "indptr": matrix.indptr}
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def unpack_sparse(state: Mapping[str, Tensor], prefix: str, column_count: int) -> sp.csr_array:
    data, indices, indptr = (state[f"{prefix}.{key}"].cpu().numpy() for key in ("data", "indices", "indptr"))
    return sp.csr_array((data, indices, indptr), (len(indptr) - 1, column_count))


def gather_sparse(matrix: sp.csr_array, candidates: Tensor) -> Tensor:
    """matrix[row, candidates[row, i]], with the shape and the device of `candidates`."""
    rows = np.repeat(np.arange(len(candidates), dtype=np.int32), candidates.shape[1])
    matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
    values = matrix[rows, candidates.int().cpu().numpy().ravel()] if len(rows) else rows
    return to_tensor(values, candidates.device).float().view(candidates.shape)


@dataclass(frozen=True)
class SparseProductScores(ScoreMatrix):
    """left @ right, for shapes (rows, n) and (n, items). The cost follows their nonzero entries."""

    left: sp.csr_array
    right: sp.csr_array
    device: str

    @cached_property
    def product(self) -> sp.csr_array:
        product = self.left @ self.right
        product.sort_indices()
        return product

    def to_dense(self) -> Tensor:
        return multiply_to_dense(self.left, self.right, self.device)

    def gather(self, candidates: Tensor) -> Tensor:
        term_count = count_product_terms(self.left, self.right).sum()
        is_dense = len(candidates) * self.right.shape[1] < SPARSE_ENTRY_COST * term_count
        if candidates.is_cuda or (is_dense and "product" not in vars(self)):
            return self.to_dense().gather(1, candidates)
        return gather_sparse(self.product, candidates)

    def propose(self, histories: Histories, item_filter: ItemFilter) -> Tensor:
        """The top nonzero entries and, where a row has too few, the items that win ties at 0."""
        product = self.product
        row_lengths = np.diff(product.indptr)
        is_entry = np.arange(max(1, row_lengths.max())) < row_lengths[:, None]
        scores, items = np.full(is_entry.shape, -np.inf, np.float32), np.full(is_entry.shape, NO_ITEM)
        scores[is_entry], items[is_entry] = product.data, product.indices

        def find_top(count: int) -> Tensor:
            columns = torch.from_numpy(scores).topk(min(count, scores.shape[1])).indices
            return torch.from_numpy(items).gather(1, columns)

        proposal = item_filter.propose_permitted(histories, find_top)
        if item_filter.tie_breakers is None:
            return proposal
        fillers = item_filter.propose_by_item_scores(histories, item_filter.tie_breakers).flip(1)
        return join_proposals([proposal.where(proposal != NO_ITEM, fillers)])

    def standardize(self) -> StandardizedScores:
        item_count = self.right.shape[1]
        means, mean_squares = (
            to_tensor(values.sum(1)[:, None] / item_count, self.device).float()
            for values in (self.product, self.product.power(2))
        )
        return StandardizedScores(self, means, mean_squares - means.square())


@dataclass(frozen=True)
class DenseItemWeights:
    """Weights among a subset of the items. All other items score 0."""

    weights: Tensor
    """Shape (subset, subset), with one row per history item."""
    items: Tensor
    """The sorted item indices of the subset."""

    def multiply(self, history_weights: sp.csr_array) -> ScoreMatrix:
        item_count = history_weights.shape[1]
        if len(self.items) < item_count:
            history_weights = history_weights[:, self.items.cpu().numpy()]
        left = SparseMatrix.from_scipy(history_weights, str(self.items.device))
        return _DenseProductScores(left, self, item_count)

    def find_columns(self, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """Each candidate's column in `weights`, and whether it has one."""
        columns = self._columns.take(candidates.clamp(max=len(self._columns) - 1))
        return columns.clamp(min=0), columns >= 0

    @cached_property
    def _columns(self) -> Tensor:
        """The column of each item up to the subset's last, then -1 for all later items."""
        columns = self.items.new_full((int(self.items[-1]) + 2,), -1)
        return columns.index_copy_(0, self.items, torch.arange(len(self.items), device=self.items.device))


@dataclass(frozen=True)
class _DenseProductScores(ScoreMatrix):
    left: SparseMatrix
    right: DenseItemWeights
    item_count: int

    def to_dense(self) -> Tensor:
        product = self._multiply()
        return product.values if len(self.right.items) == self.item_count else product.to_dense()

    def gather(self, candidates: Tensor) -> Tensor:
        columns, is_modelled = self.right.find_columns(candidates)
        pattern, weights = self.left.pattern, self.right.weights
        scores = weights.new_zeros(candidates.shape)
        step = max(1, GATHERED_WEIGHTS // max(1, candidates.shape[1]))
        for start in range(0, len(self.left.values), step):
            entries = slice(start, start + step)
            rows = pattern.rows[entries]
            cells = columns.index_select(0, rows) + pattern.columns[entries, None].long() * len(weights)
            scores.index_add_(0, rows, weights.take(cells).mul_(self.left.values[entries, None]))
        return scores * is_modelled

    def retrieve(self, histories: Histories, count: int, item_filter: ItemFilter) -> Candidates:
        if item_filter.search is None:
            return super().retrieve(histories, count, item_filter)
        return self._multiply().retrieve(histories, count, item_filter)

    def standardize(self) -> ScoreMatrix:
        """The z-scores from sums over the subset, at a cost that does not depend on `item_count`."""
        product = self._multiply()
        means = product.values.sum(1, keepdim=True) / self.item_count
        mean_squares = vector_norm(product.values, dim=1, keepdim=True).square_() / self.item_count
        return StandardizedScores(product, means, mean_squares - means.square())

    def _multiply(self) -> "_SubsetScores":
        return _SubsetScores(self.left.multiply(self.right.weights), self.right, self.item_count)


@dataclass(frozen=True)
class _SubsetScores(ScoreMatrix):
    """Computed scores for the columns of `subset`."""

    values: Tensor
    subset: DenseItemWeights
    item_count: int

    def to_dense(self) -> Tensor:
        scores = self.values.new_zeros(len(self.values), self.item_count)
        return scores.index_copy_(1, self.subset.items, self.values)

    def gather(self, candidates: Tensor) -> Tensor:
        columns, is_modelled = self.subset.find_columns(candidates)
        return self.values.gather(1, columns) * is_modelled

    def propose(self, histories: Histories, item_filter: ItemFilter) -> Tensor:
        items, values = self.subset.items, self.values
        if item_filter.forbidden is not None:
            values = values.masked_fill(item_filter.forbidden[items], -torch.inf)

        def find_top(count: int) -> Tensor:
            columns, _ = select_top_k(values, count)
            return items[columns].masked_fill_(columns == NO_ITEM, NO_ITEM)

        return item_filter.propose_permitted(histories, find_top)


class ItemToItemModel(Model[S]):
    """A subclass implements `fit`, and by default stores `pack_sparse(item_weights)`."""

    def weight_histories(self, histories: Histories) -> sp.csr_array:
        """The weight of each history item; shape (histories, items)."""
        return histories.to_matrix()

    @cached_property
    def item_weights(self) -> sp.csr_array | DenseItemWeights:
        """Row i holds the scores that history item i contributes; shape (items, items)."""
        item_count = len(self.state[f"{STATE_PREFIX}.indptr"]) - 1
        weights = unpack_sparse(self.state, STATE_PREFIX, item_count)
        if item_count**2 > min(MAX_DENSE_CELLS, 50 * weights.nnz):
            return weights
        return DenseItemWeights(self.to_device(weights.toarray()), self.to_device(np.arange(item_count)))

    def build_scores(self, histories: Histories) -> ScoreMatrix:
        history_weights = self.weight_histories(histories)
        if isinstance(self.item_weights, DenseItemWeights):
            return self.item_weights.multiply(history_weights)
        return SparseProductScores(history_weights, self.item_weights, self.device)
