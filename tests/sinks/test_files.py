import csv
import errno
import json
from pathlib import Path

import polars as pl
import pyarrow.parquet
import pytest

from recmodels.errors import InputError
from recmodels.sinks import files as sink_files
from recmodels.sinks.files import SUFFIXES, write_frame, write_lists

FORMULAS = ["=1+1", '=HYPERLINK("x","y")', " =1", "+A1", "-A1", "@SUM(A1)", "\t=1", "\r=1"]
NON_FORMULAS = [
    "007",
    "-5",
    "+4412",
    "a=b",
    'a "b", c',
    "two\nlines",
    "tab\there",
    "naïve 茶",
    "NA",
    "1" * 21,
]
TEXTS = FORMULAS + NON_FORMULAS
IDS = ["-x7Q", "-", "--a_b", "-茶1", "-1.5", "_a", "a-", "anna@shop.example", *NON_FORMULAS]
LISTS = pl.DataFrame({"item_id": IDS, "score": -0.5, "title": TEXTS})


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(sink_files, "CHUNK_ROW_COUNT", 5)


@pytest.mark.parametrize(("name", "delimiter"), [("lists.csv", ","), ("lists.TSV", "\t")])
def test_csv_preserves_ids_and_escapes_titles(tmp_path, name, delimiter):
    write_lists(LISTS, tmp_path / name)
    with (tmp_path / name).open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file, delimiter=delimiter))
    expected = [*(f"'{text}" for text in FORMULAS), *NON_FORMULAS]
    assert rows == [LISTS.columns, *([id_, "-0.5", title] for id_, title in zip(IDS, expected, strict=True))]


@pytest.mark.parametrize("column", ["user_id", "item_id", "similar_to"])
@pytest.mark.parametrize("unsafe_id", ["@anna", "=1+1", "+A1", "-2+3", "-A1\n", " -A1", "\tA"])
def test_csv_rejects_formula_ids(tmp_path, column, unsafe_id):
    lists = pl.DataFrame({column: [*IDS, unsafe_id]})
    with pytest.raises(InputError, match=rf"(?s)lists\.csv: .*{column}.*Parquet"):
        write_lists(lists, tmp_path / "lists.csv")
    assert list(tmp_path.iterdir()) == []
    write_lists(lists, tmp_path / "lists.parquet")
    assert pl.read_parquet(tmp_path / "lists.parquet").equals(lists)


def test_parquet_and_json_lines_preserve_text(tmp_path):
    write_lists(LISTS, tmp_path / "lists.parquet")
    write_lists(LISTS, tmp_path / "lists.jsonl")
    assert pyarrow.parquet.read_table(tmp_path / "lists.parquet").to_pylist() == LISTS.to_dicts()
    assert [*map(json.loads, (tmp_path / "lists.jsonl").read_bytes().splitlines())] == LISTS.to_dicts()


def test_csv_has_header_for_empty_frame(tmp_path):
    write_lists(LISTS.clear(), tmp_path / "lists.csv")
    assert (tmp_path / "lists.csv").read_text() == "item_id,score,title\n"


def test_write_lists_preserves_existing_file_on_write_error(tmp_path, monkeypatch):
    path = tmp_path / "lists.csv"
    path.write_text("old")

    def write_then_raise(frame, file, suffix):
        write_frame(frame, file, suffix)
        file.flush()
        assert path.read_text() == "old"
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(sink_files, "write_frame", write_then_raise)
    with pytest.raises(OSError, match="full"):
        write_lists(LISTS, path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_write_lists_preserves_open_readers_symlinks_and_mode(tmp_path):
    path, link = tmp_path / "private.csv", tmp_path / "link.csv"
    path.write_text("old")
    path.chmod(0o600)
    link.symlink_to(path)
    with path.open() as reader:
        write_lists(LISTS, link)
        assert reader.read() == "old"
    assert link.is_symlink()
    assert path.read_text("utf-8").startswith("item_id,")
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="/dev/full does not exist")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_frame_raises_enospc_on_full_disk(suffix):
    with Path("/dev/full").open("wb", buffering=0) as file, pytest.raises(OSError) as raised:
        write_frame(LISTS, file, suffix)
    assert raised.value.errno == errno.ENOSPC


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lists.xlsx", "must end in"),
        ("directory.csv", "is a directory"),
        ("missing/lists.csv", "does not exist"),
    ],
)
def test_write_lists_rejects_invalid_path(tmp_path, name, message):
    (tmp_path / "directory.csv").mkdir()
    with pytest.raises(InputError, match=message):
        write_lists(LISTS, tmp_path / name)
