import uuid
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recmodels.errors import InputError

LONG_ID = "123456789012345678901"


def build_log_csv(*users):
    return "user,item\n" + "".join(f"{user},a\n" for user in users)


@pytest.mark.parametrize(
    "users",
    [
        ("007", "7"),
        (LONG_ID, LONG_ID[:-1] + "2"),
        ("NA", "null", "nan", "1"),
        ("a", "A", "é", "=1+1"),
        ("1.0", "1.5", "1.50"),
        ("1", "1.0", "x"),
        ("1e5", "2E10", "100000"),
    ],
)
def test_string_ids_are_preserved(ingest_log, users):
    assert ingest_log(build_log_csv(*users)).log.ids.users.to_list() == sorted(users)


@pytest.mark.parametrize("invalid_line", ["", "{oops\n"])
def test_json_integers_over_64_bits_are_preserved(ingest_log, write_file, invalid_line):
    lines = f'{{"user":{LONG_ID},"item":"007"}}\n{{"user":"x","item":7}}\n{{"user":17850.0,"item":7}}\n'
    result = ingest_log(write_file("a.jsonl", lines.replace('"x"', "5") + invalid_line), max_unreadable=0.5)
    assert result.pairs == [(LONG_ID, "007"), ("17850", "7"), ("5", "7")]


def test_text_float_ids_are_converted_to_integers(ingest_log):
    result = ingest_log(build_log_csv("17850.0", "", "NaN", "12.0"), "user,item\n17850,b\n")
    assert result.pairs == [("12", "a"), ("17850", "a"), ("17850", "b")]
    assert result.facts["dropped"] == {"no user": 2}


@pytest.mark.parametrize(
    ("users", "expected"),
    [
        (("17850,0", "12,00", "3,2466E+05"), ["12", "17850", "324660"]),
        (("1,0", "1,5"), ["1,0", "1,5"]),
        (("1,000", "999"), ["1,000", "999"]),
    ],
)
def test_float_ids_with_decimal_commas_are_converted_to_integers(ingest_log, users, expected):
    assert (
        ingest_log("user;item\n" + "".join(f"{user};a\n" for user in users)).log.ids.users.to_list()
        == expected
    )


def test_rounded_id_with_decimal_comma_raises_input_error(ingest_log):
    with pytest.raises(InputError, match="has lost digits"):
        ingest_log("user;item\n1,23457E+11;a\n")


def test_parquet_float_ids_are_converted_to_integers(ingest_log, tmp_path):
    frame = pl.DataFrame(
        {"user": [17850.0, float("nan"), 2.0**53 - 1], "item": pl.Series([1, 2, 3], dtype=pl.Float32)}
    )
    frame.write_parquet(tmp_path / "a.parquet")
    assert ingest_log(tmp_path / "a.parquet").pairs == [("17850", "1"), (str(2**53 - 1), "3")]


def test_late_exponent_in_integer_column_is_expanded(ingest_log):
    lines = "".join(f"{index},{index},{index}\n" for index in range(1000))
    result = ingest_log(f"user,item,rating\n{lines}x,3.2466e+05,3.2466e+05\n")
    assert result.get_rows()[-1] == ("x", "324660", 324660)


@pytest.mark.parametrize("rounded_id", ["1.23457E+11", "1.2345678901234568e+20"])
def test_rounded_id_error_reports_file_and_value(ingest_log, rounded_id):
    with pytest.raises(InputError, match=r"log-0\.csv: the id 1\.2345.* has lost digits"):
        ingest_log(build_log_csv(1, rounded_id))


def test_rounded_parquet_and_json_ids_raise_input_error(ingest_log, write_file, tmp_path):
    pl.DataFrame({"user": pl.Series([123456789], dtype=pl.Float32), "item": 1}).write_parquet(
        tmp_path / "a.parquet"
    )
    for path in (tmp_path / "a.parquet", write_file("a.jsonl", '{"user":1.2345678901234568e+20,"item":1}')):
        with pytest.raises(InputError, match="has lost digits"):
            ingest_log(path)


@pytest.mark.parametrize(
    "users",
    [
        ("123456789012345680.0", "5.0"),
        ("9007199254740992.0",),
        ("-1.2345678901234568e+17", "5"),
        ("1.2345678901234568E17",),
        ("1.23457e+08", "999999"),
        ("1.23457E+11", "1.5"),
        tuple(f"1234567890{index}2345000" for index in range(5)),
    ],
)
def test_rounded_text_ids_raise_input_error(ingest_log, users):
    with pytest.raises(InputError, match="has lost digits"):
        ingest_log(build_log_csv(*users))


def test_exact_ids_with_exponent_are_expanded(ingest_log):
    assert ingest_log(build_log_csv("1.2345678E7", "1.234567E7", "12.0")).log.ids.users.to_list() == [
        "12",
        "12345670",
        "12345678",
    ]


@pytest.mark.parametrize(
    "users",
    [
        pl.Series([2**53 + 1]).cast(pl.Float64),
        pl.Series([2**24 + 1]).cast(pl.Float32),
        pl.Series([-123456789.0], dtype=pl.Float32),
        pl.Series([1234567890.1700000001]),
    ],
)
def test_rounded_float_column_raises_input_error(ingest_log, tmp_path, users):
    pl.DataFrame({"user": users, "item": 1}).write_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="has lost digits"):
        ingest_log(tmp_path / "a.parquet")


@pytest.mark.parametrize("number", ["123456789012345680.0", "1.2345678901234568e17"])
def test_rounded_json_numbers_raise_input_error(ingest_log, write_file, number):
    with pytest.raises(InputError, match="has lost digits"):
        ingest_log(write_file("a.jsonl", f'{{"user": {number}, "item": 1}}\n'))


def test_long_sheet_ids_require_text_cells(ingest_log, tmp_path):
    pl.DataFrame({"user": ["1234567890123450"], "item": 1}).write_excel(tmp_path / "text.xlsx")
    pl.DataFrame({"user": [1234567890123450], "item": 1}).write_excel(tmp_path / "number.xlsx")
    assert ingest_log(tmp_path / "text.xlsx").pairs == [("1234567890123450", "1")]
    with pytest.raises(InputError, match="has lost digits"):
        ingest_log(tmp_path / "number.xlsx")


UUID = uuid.UUID("8c1f6d0e-52b7-4f0a-9e43-7a11c0ffee00")


@pytest.mark.parametrize(
    ("users", "expected"),
    [
        (pa.array([UUID.bytes], pa.uuid()), str(UUID)),
        (pa.array([UUID.bytes], pa.binary(16)), str(UUID)),
        (pa.array([b"\x00\x00\x01\x02"]), "00000102"),
        (pa.array(["sixteen bytes é".encode()]), "sixteen bytes é"),
        (pa.array([Decimal(LONG_ID)], pa.decimal128(38, 9)), LONG_ID),
    ],
)
def test_binary_and_decimal_ids_are_converted_to_strings(ingest_log, tmp_path, users, expected):
    pq.write_table(pa.table({"user": users, "item": ["a"]}), tmp_path / "a.parquet")
    assert ingest_log(tmp_path / "a.parquet").pairs == [(expected, "a")]


@pytest.mark.parametrize("placeholder", ["NA", "NULL", "\\N", "(not set)", "guest", "0", "-1"])
def test_frequent_placeholder_user_is_dropped(ingest_log, placeholder):
    result = ingest_log(
        "user,item\nu1,a\nu2,a\n" + "".join(f"{placeholder},i{index}\n" for index in range(30))
    )
    assert result.log.ids.users.to_list() == ["u1", "u2"]
    assert result.facts["dropped"] == {"no user": 30}


def test_placeholder_among_integer_ids_is_dropped(ingest_log):
    result = ingest_log("user,item\n" + "".join(f"u,{item}\n" for item in [*range(12), "NA"]))
    assert result.facts["dropped"] == {"no item": 1}
    assert "0" in result.log.ids.items
