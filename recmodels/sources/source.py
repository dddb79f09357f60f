"""The interface of everything that rows are read from, and its implementation for local files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from recmodels.errors import InputError
from recmodels.sources.reading.snapshot import hash_prefix

if TYPE_CHECKING:
    from recmodels.sources.reading.columns import ColumnRole
    from recmodels.sources.reading.table import Table

TableOpener = Callable[[Sequence["ColumnRole"]], list["Table"]]
"""Returns the tables of a source. The column roles help to find the header of a text file."""


@dataclass(frozen=True)
class FileOptions:
    encoding: str
    encoding_setting: str
    """The key of the setting that specifies `encoding`, for error messages."""
    layout: str = "table"
    sheet: str | None = None


class Source(ABC):
    is_cacheable: ClassVar[bool] = True
    """Whether an equal fingerprint implies equal rows. Otherwise every run reads the source."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The path or the redacted URL, for messages."""

    @abstractmethod
    def compute_fingerprint(self) -> list[str]:
        """Return the part of a cache key that identifies this source."""

    @abstractmethod
    def open_reader(self, options: FileOptions) -> AbstractContextManager[TableOpener]:
        """Yield the opener of the tables, which are readable inside the block. Read errors name the source."""


@dataclass(frozen=True)
class FileSource(Source):
    path: Path
    size: int | None = None
    """The number of bytes to read from a text file that may be growing; None reads the entire file."""

    @property
    def name(self) -> str:
        return str(self.path)

    def compute_fingerprint(self) -> list[str]:
        """Return the path, which can encode partition values, and the hash of the first `size` bytes."""
        try:
            return [self.name, hash_prefix(self.path, self.size)]
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise InputError(f"{self.path}: {error.strerror}") from None

    @contextmanager
    def open_reader(self, options: FileOptions) -> Iterator[TableOpener]:
        # The readers are imported lazily, which shortens the startup of a fully cached run.
        from recmodels.sources.reading.formats import open_tables, translate_read_errors
        from recmodels.sources.reading.text_file import TextFile

        text_file = TextFile(self.path, options.encoding, options.encoding_setting, self.size)
        with translate_read_errors(self.path):
            yield lambda roles: open_tables(text_file, roles, options.layout, options.sheet)
