"""Tests of truncated and growing files, and of storage errors."""

import errno

import polars as pl
import pytest

from recmodels.pipeline.ingestion import ingest as data
from recmodels.pipeline.run import Run
from recmodels.settings import Settings
from recmodels.sources.reading import formats, text_file

ROWS = [
    (f"u{100 + index % 7}", f"é{200 + index % 5}", f"2024-01-{10 + index} 10:20:30") for index in range(15)
]
FORMATS = {
    "time last": ("user,item,time\n", "{0},{1},{2}"),
    "item last": ("time,user,item\n", "{2},{0},{1}"),
    "user last": ("", "{1}::{2}::{0}"),
    "multi-line text": ("user,item,time,note\n", '{0},{1},{2},"see\nu9, i9"'),
    "json": ("", '{{"user":"{0}","item":"{1}","time":"{2}"}}'),
}


@pytest.mark.parametrize("name", FORMATS)
def test_truncated_last_line_adds_no_incorrect_event(ingest_log, name):
    header, template = FORMATS[name]
    columns = {"item": 1, "time": 2, "user": 3} if name == "user last" else {}
    content = (header + "\n".join(template.format(*row) for row in ROWS)).encode()
    assert ingest_log(content, **columns).get_rows() == sorted(ROWS)
    for byte_count in (1, 2, 3, 4, 7, 10, 13, 22, 25):
        assert set(ROWS[:-1]) <= set(ingest_log(content[:-byte_count], **columns).get_rows()) <= set(ROWS)


def test_truncated_row_is_reported_with_row_number(ingest_log):
    result = ingest_log("user,item,time\n1,a,1700000000\n2,b,17000")
    assert result.pairs == [("1", "a")]
    assert result.rejected["row"].to_list() == [3]
    assert any("row 3: the file ends inside this row" in line for line in result.facts["columns"])


def test_truncated_item_list_keeps_complete_items(ingest_log):
    assert ingest_log("1 100 200 300\n2 200\n3 100 20").pairs[-2:] == [("2", "200"), ("3", "100")]


@pytest.mark.parametrize("last_item", ["i999", "pear", "i10000", '"i12"'])
def test_unterminated_last_line_with_new_id_is_kept(ingest_log, last_item):
    result = ingest_log(f"user,item\n1,i123\n2,i124\n3,{last_item}")
    assert result.pairs[-1] == ("3", last_item.strip('"'))


def test_last_id_seen_before_lookback_window_is_kept(ingest_log, monkeypatch):
    monkeypatch.setattr(text_file, "BLOCK_SIZE", 5)
    monkeypatch.setattr("recmodels.sources.reading.truncation.LOOKBACK_ROW_COUNT", 1)
    assert ingest_log("user,item\n1,12\n2,123\n3,123\n4,123\n5,12").pairs[-1] == ("5", "12")


def ingest_file(path):
    settings = Settings.load(sources=[str(path)], lake=str(path.parent / "lake"))
    return data.ingest_sources(Run(settings, "cpu"), settings.sources, settings.data)


def test_growing_file_is_read_up_to_last_complete_row(write_file, monkeypatch):
    path, parse_source = write_file("log.csv", "user,item\n1,7\n2,7"), data.parse_source

    def append_and_parse(*arguments):
        with path.open("a") as file:
            file.write("7\n3,7")
        parse_source(*arguments)

    monkeypatch.setattr(data, "parse_source", append_and_parse)
    assert ingest_file(path).facts["rows"] == 2
    monkeypatch.undo()
    # The artifact's cache key is the hash of the parsed prefix.
    path.write_text("user,item\n1,7\n2,77\n")
    facts = ingest_file(path).facts
    assert (facts["events"], facts["items"]) == (2, 2)
    assert ingest_file(path).cached


@pytest.mark.parametrize("rewritten", ["user,item\n8,8\n9,9\n", "user"])
def test_rewritten_file_raises_retryable_error(write_file, monkeypatch, rewritten):
    path, parse_source = write_file("log.csv", "user,item\n1,7\n"), data.parse_source

    def rewrite_and_parse(*arguments):
        path.write_text(rewritten)
        parse_source(*arguments)

    monkeypatch.setattr(data, "parse_source", rewrite_and_parse)
    with pytest.raises(OSError, match="changed while it was being read") as raised:
        ingest_file(path)
    assert raised.value.errno == errno.EAGAIN


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (OSError(errno.ESTALE, "Stale file handle"), errno.ESTALE),
        (OSError("Input/output error (os error 5)"), errno.EIO),
        (pl.exceptions.ComputeError("parquet: Input/output error (os error 5)"), errno.EIO),
    ],
)
def test_storage_error_preserves_errno(ingest_log, monkeypatch, error, expected):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(formats, "open_delimited", raise_error)
    with pytest.raises(OSError) as raised:
        ingest_log("user,item\n1,a\n")
    assert raised.value.errno == expected


@pytest.mark.parametrize("earlier_rows", ["", "a,17,France\n"])
def test_row_ending_before_unused_column_is_truncated(ingest_log, earlier_rows):
    header = "item,user,country\n"
    result = ingest_log(header + "a,17,France\nb,17850,Spain\n", header + earlier_rows + "c,17")
    assert result.pairs == [("17", "a"), ("17850", "b")]
