import gzip
import subprocess
import sys
import zipfile

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from recmodels.errors import InputError
from recmodels.sources.reading import limits

PEAK_MEMORY_SCRIPT = """
import sys
from recmodels.sources.ingest import read_log
from recmodels.errors import InputError
try:
    read_log(sys.argv[1:])
except InputError as error:
    print(error)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def write_gzip_bomb(path):
    path.write_bytes(gzip.compress(b"1,2\n" * 2_000_000) * 1000)


def write_oversized_line(path):
    with path.open("wb") as file:
        file.write(b"user,item\n1,2\n3,")
        file.truncate(2_000_000_000)


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
@pytest.mark.parametrize(
    ("write_log", "cause"),
    [
        (write_gzip_bomb, "limit of 200 times the file size"),
        (write_oversized_line, "line 3 exceeds the limit"),
    ],
)
def test_oversized_file_is_rejected_with_bounded_memory(tmp_path, write_log, cause):
    write_log(tmp_path / "log.csv")
    command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, tmp_path / "log.csv"]
    message, kilobytes = subprocess.check_output(command, text=True).splitlines()
    assert cause in message
    assert int(kilobytes) < 500_000


def test_outlying_sheet_cell_exceeds_cell_limit(ingest_log, tmp_path):
    for name, outlying_value in (("formatted.xlsx", None), ("filled.xlsx", "x")):
        with xlsxwriter.Workbook(tmp_path / name) as workbook:
            sheet = workbook.add_worksheet()
            sheet.write_row(0, 0, [1, 2])
            sheet.write("XFD10000", outlying_value, workbook.add_format({"bold": True}))
    assert ingest_log(tmp_path / "formatted.xlsx").pairs == [("1", "2")]
    with pytest.raises(InputError, match="reaches column XFD and row 10,000"):
        ingest_log(tmp_path / "filled.xlsx")


def test_column_count_over_limit_raises_input_error(ingest_log):
    with pytest.raises(InputError, match="columns; the limit is 10,000"):
        ingest_log("1," * 20_000)


def test_parquet_and_workbook_expansion_is_limited(ingest_log, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_THRESHOLD", 1000)
    pl.DataFrame({"user": np.ones(10**6, np.int8), "item": 1}).write_parquet(
        tmp_path / "a.parquet", row_group_size=10**6
    )
    with pytest.raises(InputError, match="1,000,000 rows; the limit"):
        ingest_log(tmp_path / "a.parquet")
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 10**6)
    with pytest.raises(InputError, match=r"decompressed size of .* bytes exceeds"):
        ingest_log(tmp_path / "a.xlsx")


def test_line_with_100000_items_is_within_limits(ingest_log):
    assert ingest_log("bot " + " ".join(map(str, range(100_000))) + "\n1 5\n").size == (2, 100_000, 100_001)
