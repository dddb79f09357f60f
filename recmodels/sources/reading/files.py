"""Detection of the format and the Hive partitions of a source file."""

import re
from pathlib import Path
from urllib.parse import unquote

_MAGIC_PATTERNS = {
    "parquet": rb"PAR1",
    "ipc": rb"ARROW1",
    "stream": rb"\xff{4}",
    "gzip": rb"\x1f\x8b",
    "sqlite": rb"SQLite format 3\0",
    "duckdb": rb"(?s).{8}DUCK..\0\0",
}
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def detect_format(path: Path) -> str:
    """Return the format of `path`: a key of `_MAGIC_PATTERNS`, `workbook` or `text`."""
    with path.open("rb") as file:
        first_bytes = file.read(16)
    default = "workbook" if path.suffix.lower() in _WORKBOOK_SUFFIXES else "text"
    return next(
        (name for name, pattern in _MAGIC_PATTERNS.items() if re.match(pattern, first_bytes)), default
    )


def get_partition_values(path: Path) -> dict[str, str | None]:
    """Return the column values in the Hive directories of `path`, such as `date=2024-05-01/`."""
    pairs = (unquote(directory).split("=", 1) for directory in path.parent.parts if "=" in directory)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}
