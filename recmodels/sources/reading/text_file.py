"""Decoding of a text file, optionally gzipped, into blocks of complete lines."""

import gzip
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from recmodels.errors import InputError
from recmodels.sources.reading.files import detect_format
from recmodels.sources.reading.limits import MAX_LINE_LENGTH
from recmodels.sources.reading.snapshot import open_prefix

BLOCK_SIZE = 4_000_000
REPLACEMENT_CHARACTER = "\ufffd"


@dataclass(frozen=True)
class Block:
    first_line: int
    """The 1-based number of the first line."""
    data: bytes
    """UTF-8, with `\\n` after each line."""
    lines: pl.Series
    is_open: bool = False
    """Whether the block is the file's unterminated last line, which always forms a separate block."""


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    encoding_setting: str
    """The key of the setting that specifies `encoding`, for error messages."""
    size: int | None = None
    """The number of bytes to read from a file that may be growing; None reads the entire file."""

    def read_blocks(self, skip_count: int = 0) -> Iterator[Block]:
        """Yield the lines after the first `skip_count`, in blocks of about `BLOCK_SIZE` characters."""
        try:
            for block in self._decode_blocks():
                skipped_line_count = skip_count + 1 - block.first_line
                if skipped_line_count <= 0:
                    yield block
                elif skipped_line_count < len(block.lines):
                    yield Block(
                        skip_count + 1,
                        block.data.split(b"\n", skipped_line_count)[-1],
                        block.lines[skipped_line_count:],
                    )
        except UnicodeError:
            raise self._build_encoding_error("the file") from None

    def read_head(self, count: int) -> list[str]:
        """Return the first `count` lines, or an empty list if the file is blank."""
        lines: list[str] = []
        for block in self.read_blocks():
            lines += block.lines.head(count - len(lines)).str.head(100_000).to_list()
            if lines and "\0" in lines[0][:2]:
                raise self._build_encoding_error("line 1")
            if len(lines) == count and block.data.strip():
                return lines
        return lines if "".join(lines).strip() else []

    def _decode_blocks(self) -> Iterator[Block]:
        with open_prefix(self.path, self.size) as file:
            stream = gzip.GzipFile(fileobj=file) if detect_format(self.path) == "gzip" else file
            # Invalid bytes pass as surrogates, so that `_build_block` can report their line.
            reader = io.TextIOWrapper(stream, self.encoding, errors="surrogateescape")
            line_number = 1
            while text := reader.read(BLOCK_SIZE):
                text = (text + reader.readline(MAX_LINE_LENGTH + 1)).removeprefix("\ufeff")
                if len(text) - text.rfind("\n", 0, -1) - 1 > MAX_LINE_LENGTH + text.endswith("\n"):
                    line_number += text.count("\n", 0, -1)
                    raise InputError(
                        f"{self.path}: line {line_number} exceeds the limit of {MAX_LINE_LENGTH:,} characters"
                    )
                end = text.rfind("\n") + 1
                if end:
                    block = self._build_block(text[:end], line_number)
                    yield block
                    line_number += len(block.lines)
                if end < len(text):
                    # The file may end inside a multi-byte character.
                    last_line = re.sub(
                        "[\udcc2-\udcf4][\udc80-\udcbf]{0,2}$", REPLACEMENT_CHARACTER, text[end:]
                    )
                    yield self._build_block(last_line + "\n", line_number, is_open=True)

    def _build_block(self, text: str, first_line: int, is_open: bool = False) -> Block:
        try:
            data = text.encode()
        except UnicodeEncodeError as error:
            line_number = first_line + text.count("\n", 0, error.start)
            raise self._build_encoding_error(f"line {line_number}") from None
        return Block(first_line, data, pl.read_lines(data).to_series(), is_open)

    def _build_encoding_error(self, location: str) -> InputError:
        return InputError(
            f"{self.path}: {location} is not {self.encoding} text. Set the encoding, as in "
            f"{self.encoding_setting}=cp1252 (Windows) or {self.encoding_setting}=utf-16"
        )
