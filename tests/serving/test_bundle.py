import polars as pl
import pytest

from recmodels.serving.bundle import write_sorted_lists


@pytest.mark.parametrize("order", [[], [2], [0, 1, 2, 3], [1, 0, 2, 3], [2, 3, 0, 1]], ids=str)
def test_lists_are_written_by_user_and_rank(tmp_path, order):
    lists = pl.DataFrame({"user_id": [*"aabb"], "rank": [1, 2, 1, 2]})
    write_sorted_lists(lists[order], tmp_path / "lists.parquet")
    assert pl.read_parquet(tmp_path / "lists.parquet").equals(lists[sorted(order)])
