from datetime import datetime

import polars as pl
import pytest

from recmodels.data.attributes import get_column, parse_numbers, parse_times
from recmodels.errors import InputError


def test_get_column_ignores_case_and_names_nearest_column():
    table = pl.DataFrame({"Price": ["1"], "Brand": ["a"], "brand": ["b"], "Expires At": ["2"]})
    assert [get_column(table, name, "catalogue").item() for name in ("PRICE", "brand", "expires_at")] == [
        "1",
        "b",
        "2",
    ]
    with pytest.raises(InputError, match="catalogue: unknown column 'prise'; the nearest is 'Price'"):
        get_column(table, "prise", "catalogue")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1,299", "$19.99", "1.250", "n/a", None], [1299, 19.99, 1.25, None, None]),
        (["1.299 €", "19,99 €", "1,250", "1.299,50"], [1299, 19.99, 1.25, 1299.5]),
        (["1,200", "5"], [1200, 5]),
        ([None], [None]),
    ],
)
def test_parse_numbers_infers_decimal_mark(cells, expected):
    assert parse_numbers(pl.Series(cells, dtype=pl.String)).to_list() == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-01T00:00:00Z", None],
        ["31/01/2024", "01/02/2024", "-"],
        ["01/31/2024", "02/01/2024", ""],
        ["20240131", "20240201", None],
        ["1706659200", "1706745600000", None],
    ],
)
def test_parse_times_infers_format(cells):
    times = parse_times(pl.Series(cells)).cast(pl.Datetime("us"))
    assert times.to_list() == [datetime(2024, 1, 31), datetime(2024, 2, 1), None]


@pytest.mark.parametrize(
    ("parse", "cell", "expected"),
    [
        (parse_numbers, "ask", "a number"),
        (parse_times, "soon", "a time"),
        (parse_times, "01/02/2024", "an unambiguous date"),
    ],
)
def test_invalid_cell_error_names_column_id_and_value(parse, cell, expected):
    with pytest.raises(InputError, match=f"column 'value', item_id 'b': '{cell}' is not {expected}"):
        parse(pl.Series("value", [None, cell]), pl.Series("item_id", ["a", "b"]))
