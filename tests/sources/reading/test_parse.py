"""Tests of row parsing, filtering and deduplication."""

import polars as pl
import pytest

from recmodels.data.cell_parsing import parse_numbers
from recmodels.data.settings import DataSettings
from recmodels.errors import InputError

SHOP = """\
user,item,date,quantity,price,country,rating,event
1,a,2024-01-01,1,2.5,France,5,view
1,b,2024-01-02,-1,0,Spain,2,Cart
2,c,2024-01-03,3,10,UK,,purchase
"""


def join_item_ids(result):
    return "".join(result.log.ids.items)


def test_rows_without_id_are_dropped_and_counted(ingest_log):
    result = ingest_log("user,item\n1,a\n,b\n  ,c\n2,\n")
    assert result.pairs == [("1", "a")]
    assert result.facts["dropped"] == {"no item": 1, "no user": 2}


def test_unreadable_rows_are_reported_up_to_max_unreadable(ingest_log, write_file):
    valid_rows = "user,item,time,rating\n" + "".join(f"{index},a,1700000000,5\n" for index in range(400))
    invalid_rows = "1,b,soon,5\n1,b,1700000000,good\n1,b,1700000000,5,extra\n1,b,,5\n"
    path = write_file("a.csv", valid_rows + invalid_rows)
    assert ingest_log(path).rejected.rows() == [
        (str(path), 402, "'soon' is not a time"),
        (str(path), 403, "'good' is not a number"),
        (str(path), 404, "the row has more than 4 fields"),
        (str(path), 405, "the time is missing"),
    ]
    with pytest.raises(
        InputError, match=r"8 of 408 rows are unreadable \(row 402: 'soon'.*data\.max_unreadable"
    ):
        ingest_log(valid_rows + invalid_rows * 2)
    with pytest.raises(InputError, match=r"today\.csv: 1 of 1 rows"):
        ingest_log(valid_rows, write_file("today.csv", "user,item,time\n1,a,soon\n"))


def test_invalid_json_line_is_unreadable(ingest_log, write_file):
    path = write_file("a.jsonl", '{"user":1,"item":2}\n\n{"user":1,"it\n{"user":3,"item":4}\n')
    result = ingest_log(path, max_unreadable=0.5)
    assert result.pairs == [("1", "2"), ("3", "4")]
    assert result.rejected.select("row", "reason").rows() == [(3, "the line is not a JSON object")]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,200", "-3"], [1200, 3]),
        (["1.200", "-3"], [1200, 3]),
        (["1,250", "-3,000"], [1.25, 3]),
        (["1.250", "0.5", "-3"], [1.25, 0.5, 3]),
    ],
)
def test_quantity_separator_is_inferred_from_column(ingest_log, cells, expected):
    lines = "".join(f"u;i{index};{cell}\n" for index, cell in enumerate(cells))
    result = ingest_log("user;item;quantity\n" + lines)
    assert [quantity for _, quantity in result.get_rows("item_id", "quantity")] == expected


def test_parse_numbers_accepts_localized_formats():
    numbers = {
        "4,5": 4.5,
        "1 200": 1200,
        "1,200.50": 1200.5,
        "1.200,50": 1200.5,
        "1.200.000": 1.2e6,
        "1.200": 1.2,
    }
    numbers |= {"£4.95": 4.95, "(3)": -3, "\u22123": -3, "1,200": None, "inf": None, "many": None}
    assert parse_numbers(pl.Series(list(numbers))).to_list() == list(numbers.values())


@pytest.mark.parametrize(
    ("settings", "expected_items"),
    [
        ({"where": "country = france|Spain"}, "ab"),
        ({"where": ["country != France", "price > 0"]}, "c"),
        ({"where": "price = 10.0"}, "c"),
        ({"min_rating": 5, "negative_feedback": False}, "ac"),
        ({"since": "2024-01-02"}, "bc"),
        ({"before": "2024-01-02"}, "a"),
        ({"before": "2024-01-01T23:30:00-01:00"}, "ab"),
    ],
)
def test_filter_settings_select_expected_items(ingest_log, settings, expected_items):
    assert join_item_ids(ingest_log(SHOP, returns="keep", **settings)) == expected_items


def test_filter_on_missing_column_raises_input_error(ingest_log):
    with pytest.raises(InputError, match=r"data\.min_rating requires a rating column"):
        ingest_log("user,item\n1,a\n", min_rating=4)


def test_malformed_condition_raises_input_error():
    with pytest.raises(InputError, match=r"data\.where\.0: 'price > low' requires a number"):
        DataSettings.parse({"where": "price > low"}, "data")


def test_weights_setting_maps_event_types_to_weights(ingest_log):
    result = ingest_log(SHOP, returns="keep", weights={"view": 0, "cart": 2, "Purchase": 5})
    assert result.get_rows("item_id", "weight") == [("b", 2), ("c", 5)]
    with pytest.raises(InputError, match=r"row 4: data\.weights has no weight for the event 'purchase'"):
        ingest_log(SHOP, weights={"view": 1, "cart": 2})


def test_duplicate_rows_are_dropped_and_repeat_purchases_kept(ingest_log):
    result = ingest_log(
        "user,item,date\n1,a,2024-01-01\n", "user,item,date\n1,a,1704067200\n1,a,2024-02-01\n"
    )
    assert result.get_rows("time") == [("2024-01-01 00:00:00",), ("2024-02-01 00:00:00",)]
    assert result.facts["dropped"] == {"a repeat of another row": 1}


def test_deduplication_keeps_maximum_rating_and_weight(ingest_log):
    log = "user,item,rating,event\n1,a,2,buy\n1,a,5,view\n1,a,,view\n1,b,1,view\n"
    assert ingest_log(log, weights={"view": 1, "buy": 3}).get_rows() == [("1", "a", 5, 3), ("1", "b", 1, 1)]


def test_pairs_are_preserved_with_70000_users(ingest_log):
    result = ingest_log("".join(f"{user},{user % 10}\n" for user in range(70_000)))
    assert result.size == (70_000, 10, 70_000)
    assert all(user[-1] == item for user, item in result.pairs)


def test_log_is_independent_of_row_order(ingest_log, generate_events):
    events = generate_events()
    shuffled = events.sample(fraction=1, shuffle=True, seed=1)
    assert ingest_log(events.write_csv()).log.events.equals(ingest_log(shuffled.write_csv()).log.events)
