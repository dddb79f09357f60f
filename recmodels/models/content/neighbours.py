"""Weights that predict an item's users from the users of the items with the most similar text.

`queries` and `corpus` hold unit TF-IDF rows. Cosines and weights are sparse, with shape (queries, corpus).
"""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator, cg

from recmodels.data.histories import Array
from recmodels.numerics.neighbours import count_product_terms, split_rows_by_cost
from recmodels.numerics.sparse import keep_top_entries

SEARCHED_TERMS = 20
"""A search uses only this many of a query's terms, those with the highest weights."""
MAX_PRODUCT_TERMS, MIN_POSTINGS = 200_000_000, 100
"""To stay within these multiplications, a search reads only the items in which a term has the highest weights."""


def find_neighbours(queries: sp.csr_array, corpus: sp.csr_array, count: int) -> sp.csr_array:
    """Return the cosines of each query's `count` nearest rows of `corpus`. The search is approximate at scale."""
    terms = keep_top_entries(queries, SEARCHED_TERMS)
    postings = keep_top_entries(corpus.T.tocsr(), max(MIN_POSTINGS, MAX_PRODUCT_TERMS // max(1, terms.nnz)))
    blocks = [
        keep_top_entries(terms[start:stop] @ postings, count)
        for start, stop in split_rows_by_cost(count_product_terms(terms, postings))
    ]
    return compute_pair_cosines(queries, corpus, sp.vstack(blocks, format="csr"))


def compute_pair_cosines(queries: sp.csr_array, corpus: sp.csr_array, pairs: sp.csr_array) -> sp.csr_array:
    """Return `queries @ corpus.T` at the stored entries of `pairs`."""
    cosines = []
    for start, stop in _split_pairs(pairs, corpus):
        block = pairs[start:stop].tocoo()
        cosines.append(queries[start + block.row].multiply(corpus[block.col]).sum(1))
    return _replace_values(pairs, np.concatenate(cosines))


def compute_kernel_weights(cosines: sp.csr_array, power: float, shrinkage: float) -> sp.csr_array:
    """Return cosines^power / (shrinkage + their row's sum): a kernel regression (Nadaraya 1964) shrunk towards 0."""
    kernel = cosines.power(power)
    return _replace_values(kernel, kernel.data / np.repeat(shrinkage + kernel.sum(1), np.diff(kernel.indptr)))


def compute_ridge_weights(cosines: sp.csr_array, corpus: sp.csr_array, l2: float) -> sp.csr_array:
    """Return (N N' + l2 I)^-1 c for each row c of `cosines`, where N holds the rows of `corpus` of its entries.

    This local kernel ridge regression discounts neighbours that repeat each other.
    """
    weights = []
    for start, stop in _split_pairs(cosines, corpus):
        block = cosines[start:stop].tocoo()
        terms = corpus[block.col].tocoo()
        # Each query gets its own columns, so that one block-diagonal system holds all the regressions.
        keys, columns = np.unique(
            block.row[terms.row].astype(np.int64) * corpus.shape[1] + terms.col, return_inverse=True
        )
        rows = aslinearoperator(sp.csr_array((terms.data, (terms.row, columns)), (block.nnz, len(keys))))
        system = rows @ rows.T + l2 * aslinearoperator(sp.eye_array(block.nnz))
        weights.append(cg(system, block.data.astype(np.float64))[0])
    return _replace_values(cosines, np.concatenate(weights))


def _split_pairs(pairs: sp.csr_array, corpus: sp.csr_array) -> list[tuple[int, int]]:
    """Return row ranges of `pairs` whose entries' rows of `corpus` fit in memory together."""
    return list(split_rows_by_cost(count_product_terms(pairs, corpus)))


def _replace_values(matrix: sp.csr_array, values: Array) -> sp.csr_array:
    return sp.csr_array(
        (values.astype(np.float32), matrix.indices.copy(), matrix.indptr.copy()), matrix.shape
    )
