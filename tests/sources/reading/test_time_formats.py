from datetime import date, datetime, timedelta, timezone

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recmodels.data.settings import DataSettings
from recmodels.errors import InputError
from recmodels.sources.reading import text_file

TIMESTAMP = "2024-01-15 21:30:05"
CELLS_BY_TIME = {
    TIMESTAMP: [
        "1705354205",
        "1705354205000",
        "1705354205000000",
        "1705354205000000000",
        "1705354205.0",
        "1.705354205e9",
        "1,705,354,205",
        "20240115213005",
        TIMESTAMP,
        "2024-01-15T21:30:05Z",
        "2024-01-15T23:30:05+02:00",
        "2024-01-15 16:00:05-0530",
        "2024-01-15 22:30:05+01",
        "2024-01-15 21:30:05 UTC",
        "2024/01/15 21:30:05",
        "15.01.2024 21:30:05",
        "1/15/24 9:30:05 PM",
        "15-Jan-2024 21:30:05",
        "January 15th, 2024 at 9:30:05 pm",
        "Mon, 15 Jan 2024 22:30:05 +0100",
        "Mon Jan 15 21:30:05 2024",
        "45306.895891",
    ],
    TIMESTAMP + ".250": ["1705354205.25", "1705354205,250", "1705354205250", "2024-01-15T21:30:05.25Z"],
    "2024-01-15 00:30:00": ["01/15/2024 12:30 AM", "2024-01-15T00:30", "202401150030"],
    "2024-01-15 00:00:00": ["2024-01-15", "20240115", "45306", "15 January 2024", "Jan 15, 2024"],
}


def build_log_csv(*times):
    return "user;item;time\n" + "".join(f"u;{index:02};{time}\n" for index, time in enumerate(times))


def get_times(result):
    return [time for _, time in result.get_rows("item_id", "time")]


@pytest.mark.parametrize(
    ("expected", "cell"), [(time, cell) for time, cells in CELLS_BY_TIME.items() for cell in cells]
)
def test_time_formats_are_parsed(ingest_log, expected, cell):
    assert get_times(ingest_log(build_log_csv(cell))) == [expected]


def test_mixed_iso_formats_in_one_column_are_parsed(ingest_log):
    cells = [TIMESTAMP, "2024-01-15 23:30:05+02:00", "2024-01-15T21:30:05Z", TIMESTAMP + ".250", "1705354205"]
    assert get_times(ingest_log(build_log_csv(*cells))) == [TIMESTAMP] * 3 + [TIMESTAMP + ".250", TIMESTAMP]


def test_parquet_times_with_zone_are_converted_to_utc(ingest_log, tmp_path):
    time = datetime(2024, 1, 15, 22, 30, 5, tzinfo=timezone(timedelta(hours=1)))
    frame = pl.DataFrame({"user": 1, "item": 1, "time": [time]})
    frame.cast({"time": pl.Datetime("ns", "Europe/Paris")}).write_parquet(tmp_path / "a.parquet")
    assert get_times(ingest_log(tmp_path / "a.parquet")) == [TIMESTAMP]


@pytest.mark.parametrize("header", ["Date,Time", "order_date,order_time", "InvoiceDate,Time", None])
def test_date_and_time_columns_are_combined(ingest_log, header):
    assert get_times(
        ingest_log((f"user,item,{header}\n" if header else "") + "1,1,15/01/2024,21:30:05\n")
    ) == [TIMESTAMP]


@pytest.mark.parametrize(
    "cell", ["1705354205000", "1 705 354 205", "45306.895891", "20240115213005", TIMESTAMP]
)
def test_time_column_is_detected_without_header(ingest_log, cell):
    assert get_times(ingest_log(f"1,1,5,{cell}\n")) == [TIMESTAMP]


def test_invalid_number_among_numeric_dates_raises_input_error(ingest_log):
    with pytest.raises(InputError, match="the time 20240230 is not a valid date"):
        ingest_log(build_log_csv(20240101, 20240102, 20240230))


def test_small_counters_are_used_as_times(ingest_log):
    assert ingest_log(build_log_csv(3, 1, 2)).log.to_frame()["item_id"].to_list() == ["01", "02", "00"]


def test_times_one_second_apart_preserve_order(ingest_log):
    result = ingest_log(build_log_csv(*range(1_700_000_020, 1_700_000_000, -1)))
    assert result.log.to_frame()["item_id"].to_list() == [f"{index:02}" for index in reversed(range(20))]


@pytest.mark.parametrize("block_size", [10, text_file.BLOCK_SIZE])
@pytest.mark.parametrize(
    ("last_cell", "expected_first_day"), [("13/02/2024", "2024-02-01"), ("02/13/2024", "2024-01-02")]
)
def test_date_order_is_inferred_from_entire_column(
    ingest_log, monkeypatch, block_size, last_cell, expected_first_day
):
    monkeypatch.setattr(text_file, "BLOCK_SIZE", block_size)
    days = [time[:10] for time in get_times(ingest_log(build_log_csv("01/02/2024", "03/03/2024", last_cell)))]
    assert days == [expected_first_day, "2024-03-03", "2024-02-13"]


def test_date_order_is_inferred_from_other_files(ingest_log):
    assert (
        get_times(ingest_log(build_log_csv("01/02/2024"), build_log_csv("02/13/2024")))[0]
        == "2024-01-02 00:00:00"
    )


def test_ambiguous_dates_require_day_first_setting(ingest_log):
    log = build_log_csv("01/02/2024")
    with pytest.raises(InputError, match=r"row 2: .*01 February 2024 or 02 January 2024.*data\.day_first"):
        ingest_log(log)
    assert get_times(ingest_log(log, day_first=True)) == ["2024-02-01 00:00:00"]
    assert get_times(ingest_log(log, day_first=False)) == ["2024-01-02 00:00:00"]


def test_mixed_date_orders_in_one_file_raise_input_error(ingest_log):
    with pytest.raises(InputError, match="row 2 has the day first, but row 3 has the month first"):
        ingest_log(build_log_csv("13/02/2024", "02/13/2024"))


@pytest.mark.parametrize(
    "cell", ["2024-02-30 10:00:00", "24-01-15 10:00:00", "-99999999999", "0000-01-01", "9:30"]
)
def test_invalid_time_is_unreadable(ingest_log, cell):
    result = ingest_log(build_log_csv(TIMESTAMP, cell, TIMESTAMP), max_unreadable=0.5)
    assert result.rejected.select("row", "reason").rows() == [(3, f"'{cell}' is not a time")]


def test_mixing_files_with_and_without_times_raises_input_error(ingest_log):
    with pytest.raises(InputError, match=r"log-1\.csv: the table has no time column.*data.time=none"):
        ingest_log(build_log_csv(TIMESTAMP), "user,item\n1,1\n")


def test_empty_time_column_is_reported(ingest_log):
    result = ingest_log(build_log_csv("", ""))
    assert not result.log.has_time
    assert result.facts["columns"][-1].startswith("Found no times")


@pytest.mark.parametrize("zone", ["+0800 CST", "+0800 +08", "+0800 CST m=+0.000123", "+08:00[Asia/Shanghai]"])
def test_offset_overrides_zone_name(ingest_log, zone):
    assert get_times(ingest_log(build_log_csv(f"2024-01-16 05:30:05 {zone}"))) == [TIMESTAMP]


@pytest.mark.parametrize("zone", ["+05:30", "Z"])
@pytest.mark.parametrize("file_format", ["parquet", "file", "stream"])
def test_arrow_times_with_offset_zone_are_converted_to_utc(ingest_log, tmp_path, zone, file_format):
    times = pa.array([1_705_354_205_000], pa.timestamp("ms", zone))
    nested = pa.ListArray.from_arrays([0, 1], pa.StructArray.from_arrays([times], ["at"]))
    table = pa.table({"user": ["u"], "item": ["a"], "time": times, "history": nested})
    writers = {"parquet": pq.ParquetWriter, "file": pa.ipc.new_file, "stream": pa.ipc.new_stream}
    with writers[file_format](tmp_path / "log", table.schema) as writer:
        writer.write_table(table)
    assert get_times(ingest_log(tmp_path / "log")) == [TIMESTAMP]


@pytest.mark.parametrize(
    "value", [20171010, "20171010", date(2017, 10, 10), 201710100000, 1507593600, 43018, "10 Oct 2017"]
)
def test_since_and_before_accept_log_time_formats(ingest_log, value):
    log = build_log_csv(20171009, 20171010)
    assert get_times(ingest_log(log, since=value)) == ["2017-10-10 00:00:00"]
    assert get_times(ingest_log(log, before=value)) == ["2017-10-09 00:00:00"]


@pytest.mark.parametrize("value", [2017, 171010, 20171310, 2017101012, 0, "01/02/2017", True])
def test_ambiguous_since_raises_input_error(value):
    with pytest.raises(InputError, match=r"data\.since: .* is not an unambiguous date"):
        DataSettings.parse({"since": value}, "data")


@pytest.mark.parametrize(("since", "expected_count"), [("-1w", 8), ("-2d", 3), ("-36h", 2), ("-0.5d", 1)])
def test_window_counts_back_from_reference_time(ingest_log, since, expected_count):
    rows = [f"1,{day},2020-01-{day:02}\n" for day in range(1, 31)]
    result = ingest_log("".join(["user,item,time\n", *rows, "1,late,2021-06-01\n"]), since=since)
    assert result.facts["last"].startswith("2020-01-30")
    assert result.facts["dropped"] == {
        "quarantined as misdated": 1,
        "too early for data.since": 30 - expected_count,
    }


@pytest.mark.parametrize("since", ["90d", "-90", "-3m", "-0d", "-90 days"])
def test_invalid_window_raises_input_error(since):
    with pytest.raises(InputError, match=r"data\.since: .* is not a window"):
        DataSettings.parse({"since": since}, "data")


def test_window_requires_times(ingest_log):
    with pytest.raises(InputError, match=r"data\.since requires a time column"):
        ingest_log("user,item\n1,a\n", since="-1d")
