"""Access to a fixed-size prefix of a file, which is constant while rows are appended."""

import hashlib
import io
import re
from pathlib import Path
from typing import Any

from recmodels.sources.reading.limits import MAX_LINE_LENGTH


class _PrefixReader(io.RawIOBase):
    def __init__(self, file: io.BufferedReader, size: int) -> None:
        self._file, self._remaining = file, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        byte_count = self._file.readinto(memoryview(buffer)[: self._remaining])
        self._remaining -= byte_count
        return byte_count

    def close(self) -> None:
        self._file.close()
        super().close()


def open_prefix(path: Path, size: int | None) -> io.BufferedReader:
    """Open the first `size` bytes of `path` for reading, or the entire file if `size` is None."""
    return path.open("rb") if size is None else io.BufferedReader(_PrefixReader(path.open("rb"), size))


def hash_prefix(path: Path, size: int | None) -> str:
    with open_prefix(path, size) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def find_last_line_end(path: Path) -> int:
    """Return the byte offset after the last line terminator in `path`, including its NUL byte in UTF-16."""
    with path.open("rb") as file:
        start = file.seek(max(path.stat().st_size - MAX_LINE_LENGTH, 0))
        lines = re.match(rb"(?s)(.*[\r\n]\x00?)?", file.read(MAX_LINE_LENGTH))
    return start + (lines.end() if lines else 0)
