"""Removing erased users from output files."""

import polars as pl
import pytest

from recmodels.errors import InputError
from recmodels.lake.erased import ErasedUsers
from recmodels.sinks.erasure import remove_erased_rows
from recmodels.sinks.files import SUFFIXES, write_lists

ERASED = ErasedUsers().add_ids(["7"])
LISTS = pl.DataFrame(
    {
        "user_id": ["007", "7", "70", "a\nb"],
        "item_id": ["7", "x", "y", "z"],
        "score": pl.Series([-1e-7, 1, 0.1, 2], dtype=pl.Float32),
        "title": ["=1+1", "x", "", None],
    }
)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_file_equals_one_written_without_the_user(suffix, tmp_path):
    path, expected_path = tmp_path / f"lists{suffix}", tmp_path / f"expected{suffix}"
    write_lists(LISTS, path)
    write_lists(LISTS.remove(user_id="7"), expected_path)
    assert remove_erased_rows(path, ERASED)
    assert not remove_erased_rows(path, ERASED)
    read_content = (
        (lambda file: pl.read_parquet(file).rows()) if suffix == ".parquet" else type(path).read_bytes
    )
    assert read_content(path) == read_content(expected_path)


def test_unreadable_file_is_named(tmp_path):
    (path := tmp_path / "lists.jsonl").write_text('{"user_id": "1"}\n{"user_id": "7')
    with pytest.raises(InputError, match=r"lists\.jsonl: the output is unreadable"):
        remove_erased_rows(path, ERASED)
