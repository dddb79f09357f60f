"""Size limits for input files, checked before loading to prevent memory exhaustion."""

import gzip
import re
import zipfile
import zlib
from pathlib import Path
from typing import IO

from recmodels.errors import InputError

MAX_LINE_LENGTH = 16_000_000
MAX_COLUMNS = 10_000
MAX_ROWS = 2_000_000_000
MAX_WORKBOOK_BYTES = 1_000_000_000
MAX_CELLS = 100_000_000
MAX_EXPANSION_RATIO = 200
"""The maximum decompressed bytes, or rows, per stored byte. It applies above `EXPANSION_THRESHOLD`."""
EXPANSION_THRESHOLD = 64_000_000


def check_gzip(path: Path) -> None:
    """Raise `InputError` if the gzip file `path` is corrupt or exceeds `MAX_EXPANSION_RATIO`.

    The decompressed data is discarded, which detects an error much faster than parsing does.
    """
    try:
        with path.open("rb") as file, gzip.GzipFile(fileobj=file) as stream:
            while stream.read(1_000_000):
                if _is_over_expansion_limit(stream.tell(), file.tell()):
                    raise InputError(
                        f"{path}: the decompressed size exceeds the limit of {MAX_EXPANSION_RATIO} times "
                        "the file size. If the file is valid, decompress it first"
                    )
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the gzip data is corrupt or truncated ({error})") from None


def check_row_count(path: Path, row_count: int) -> None:
    """Raise `InputError` if `row_count` exceeds `MAX_ROWS` or the expansion limit for the size of `path`."""
    if row_count > MAX_ROWS or _is_over_expansion_limit(row_count, path.stat().st_size):
        raise InputError(
            f"{path}: the file has {row_count:,} rows; the limit is {MAX_EXPANSION_RATIO} per stored byte, "
            f"and {MAX_ROWS:,} in total"
        )


def check_workbook(path: Path) -> None:
    """Raise `InputError` if the workbook `path` exceeds the limit on decompressed size or on cells."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > MAX_WORKBOOK_BYTES or _is_over_expansion_limit(size, path.stat().st_size):
            raise InputError(
                f"{path}: the decompressed size of {size:,} bytes exceeds {MAX_WORKBOOK_BYTES:,} bytes "
                f"or {MAX_EXPANSION_RATIO} times the file size. Save the workbook as CSV"
            )
        for name in archive.namelist():
            if name.startswith("xl/worksheets/") and name.endswith(".xml"):
                with archive.open(name) as sheet:
                    _check_sheet_area(path, sheet)


def _check_sheet_area(path: Path, sheet: IO[bytes]) -> None:
    """Raise `InputError` if the bounding box of `sheet`, which the reader allocates, exceeds `MAX_CELLS`."""
    columns, row_count, xml = {b"Z"}, 0, b""
    while chunk := sheet.read(4_000_000):
        xml = xml[-500:] + chunk
        columns.update(re.findall(rb'<c r="([A-Z]{2,3})\d+"[^<>]*(?<!/)>', xml))
        row_count = max([row_count, *map(int, re.findall(rb'<row r="(\d{1,9})"', xml))])
    last_column = max(columns, key=lambda name: (len(name), name))
    width = sum(
        (letter - ord("A") + 1) * 26**exponent for exponent, letter in enumerate(reversed(last_column))
    )
    if width * row_count > MAX_CELLS:
        raise InputError(
            f"{path}: a sheet reaches column {last_column.decode()} and row {row_count:,}, which exceeds the limit of "
            f"{MAX_CELLS:,} cells. Delete the outlying cells, or save the sheet as CSV"
        )


def _is_over_expansion_limit(size: int, stored_size: int) -> bool:
    return size > max(EXPANSION_THRESHOLD, MAX_EXPANSION_RATIO * stored_size)
