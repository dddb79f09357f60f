"""Tests of item lists within a row, and of orders that span multiple rows."""

import json

import polars as pl
import pytest

from recmodels.errors import InputError
from recmodels.sources.reading import text_file

EVENTS = [
    {"user": "u1", "items": [], "tags": ["x"]},
    {"user": "u2", "items": [{"item_id": "a", "quantity": 1}, {"item_id": "b", "quantity": -1}], "tags": []},
    {"user": "u3", "items": [{"item_id": "c", "quantity": 2}], "tags": ["x", "y"]},
]
ORDERS = """\
Name,Email,Financial Status,Created at,Lineitem sku
#1,ann,refunded,2024-01-01,a
#1,,,,b
#2,bob,paid,2024-01-02,a
#2,,,,c
#2,,,,d
#3,,paid,2024-01-03,a
#3,,,,e
"""


@pytest.mark.parametrize("suffix", ["jsonl", "broken.jsonl", "parquet"])
def test_item_list_gives_one_event_per_element(ingest_log, write_file, suffix):
    lines = "".join(json.dumps(event) + "\n" for event in EVENTS)
    path = write_file(f"a.{suffix}", lines + ("{oops\n" if "broken" in suffix else ""))
    if suffix == "parquet":
        pl.DataFrame(EVENTS).write_parquet(path)
    result = ingest_log(path, item="items.item_id", returns="drop", max_unreadable=0.5)
    assert result.pairs == [("u2", "a"), ("u3", "c")]
    assert (result.facts["dropped"]["no item"], result.facts["dropped"]["a return"]) == (1, 1)
    with pytest.raises(InputError, match="row 1: the column 'tags' contains a list"):
        ingest_log(path, item="items.item_id", where="tags = x")


def test_deep_nesting_in_unused_key_is_ignored(ingest_log, write_file):
    path = write_file("a.jsonl", '{"user":1,"item":2,"extra":' + "[" * 500 + "]" * 500 + "}\n")
    assert ingest_log(path).pairs == [("1", "2")]


def test_json_column_accepts_mixed_lists_and_scalars(ingest_log, write_file):
    path = write_file("a.jsonl", '{"user":1,"item":[7,8]}\n{"user":2,"item":9}\n')
    assert ingest_log(path).pairs == [("1", "7"), ("1", "8"), ("2", "9")]


@pytest.mark.parametrize("block_size", [5, text_file.BLOCK_SIZE])
def test_order_level_cells_are_copied_to_all_order_lines(ingest_log, monkeypatch, block_size):
    monkeypatch.setattr(text_file, "BLOCK_SIZE", block_size)
    expected = [("bob", item, "2024-01-02 00:00:00") for item in "acd"]
    assert ingest_log(ORDERS, where="Financial Status = paid").get_rows() == expected
    result = ingest_log(ORDERS, returns="drop")
    assert result.get_rows() == expected
    assert result.facts["dropped"] == {"a return": 2, "no user": 2}


def test_placeholder_order_id_does_not_group_rows(ingest_log):
    orders = "".join(f"{order},u{order},a\n{order},,b\n" for order in range(1, 20))
    result = ingest_log("order_id,user,item\n" + orders + "0,ann,a\n0,bob,a\n0,,c\n")
    assert (result.facts["events"], result.facts["dropped"]) == (40, {"no user": 1})


def test_line_level_status_is_not_copied(ingest_log):
    lines = "1,u,a,returned\n1,u,b,\n2,u,c,\n2,u,d,\n3,u,e,\n3,u,f,\n"
    result = ingest_log("order_id,user,item,status\n" + lines, returns="drop")
    assert result.log.ids.items.to_list() == list("bcdef")
