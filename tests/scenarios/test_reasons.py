from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

from recmodels.data.catalogue import complete_catalogue
from recmodels.data.demo import generate_shop
from recmodels.data.log import Log
from recmodels.numerics import neighbours
from recmodels.scenarios import item_neighbours
from recmodels.scenarios.reasons import ReasonFinder

HISTORIES = {"a": ["mop", "pot"], "b": ["pot", "tea"], "c": ["mop", "soap"], "d": ["kite"]}
TITLES = {"mop": "floor mop", "pot": "red teapot", "new-pot": "blue teapot", "new-hat": "hat"}


@pytest.mark.parametrize("has_titles", [True, False])
@pytest.mark.parametrize("extra_column_count", [0, 2])
def test_causes_by_repeat_shared_users_and_text(has_titles, extra_column_count):
    log = Log.from_frame(
        pl.DataFrame({"user_id": list(HISTORIES), "item_id": HISTORIES.values()}).explode("item_id")
    )
    catalogue = pl.DataFrame({"item_id": list(TITLES), "title": list(TITLES.values())})
    histories = replace(log.to_histories(), item_count=len(log.ids.items) + extra_column_count)
    expected = {"tea": "pot", "soap": "mop", "mop": "mop", "kite": None, "new-hat": None, "unknown": None}
    expected["new-pot"] = "pot" if has_titles else None
    finder = ReasonFinder(log, complete_catalogue(catalogue if has_titles else None))
    causes = finder.find_causes(histories, np.zeros(len(expected), int), pl.Series(list(expected)))
    assert causes.to_list() == list(expected.values())
    assert finder.find_causes(histories, np.zeros(0, int), pl.Series([], dtype=pl.String)).is_empty()


def test_causes_equal_a_dense_computation(monkeypatch):
    monkeypatch.setattr(neighbours, "BLOCK_CELLS", 5000)
    events, catalogue = generate_shop(users=100, items=60, events=1500)
    log, rng = Log.from_frame(events), np.random.default_rng(0)
    histories = log.to_histories()
    matrix = histories.to_matrix().toarray()
    scaled = matrix * (matrix.sum(1, keepdims=True) + 1) ** -0.25
    scaled /= np.linalg.norm(scaled, axis=0)
    similarities = scaled.T @ scaled + 100 * np.eye(matrix.shape[1])
    rows, items = rng.integers(matrix.shape, size=(500, 2)).T
    products = matrix[rows] * similarities[items]
    expected = [log.ids.items[int(row.argmax())] if row.any() else None for row in products]
    assert (
        ReasonFinder(log, catalogue).find_causes(histories, rows, log.ids.items.gather(items)).to_list()
        == expected
    )


def test_neighbours_of_a_large_log_use_the_highest_weights_of_each_user(monkeypatch):
    monkeypatch.setattr(item_neighbours, "MAX_PRODUCT_TERMS", 2 * 7**2)
    weights = sp.csr_array(np.tile(np.arange(1, 11, dtype=np.float32), (2, 1)))
    assert np.diff(item_neighbours.find_item_neighbours(weights, 20).indptr).tolist() == [0] * 3 + [6] * 7
