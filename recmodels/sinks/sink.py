"""The interface of a sink: a table, a set of keys or an object that holds one scenario's lists."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    import polars as pl

MARKER_PATTERN = "recmodels_[0-9a-f]{16}_[0-9a-f]{8}"
"""A marker shows that recmodels created a sink. It has the id of the dataset, and a hash of the scenario's name."""


@dataclass(frozen=True)
class SinkState:
    marker: str | None
    """None if recmodels did not create the sink."""
    release: str | None = None
    """The release whose lists the sink holds, if that is known."""


@dataclass(frozen=True)
class SinkContent:
    lists: "pl.DataFrame"
    """Sorted by the key, which is the first column, and by `rank`."""
    marker: str
    sources: Sequence[Path] = ()
    """The files whose permissions limit those of a new local file."""

    @property
    def key_column(self) -> str:
        return self.lists.columns[0]


@dataclass(frozen=True)
class Sink(ABC):
    """The caller checks ownership, retries and records. Each method opens its own connection."""

    url: str
    """Redacted; see `recmodels.locations.secrets`."""
    name: str = ""

    name_setting: ClassVar[str | None] = None
    """The field of `SinkAddress` that gives `name`, unless the URL alone locates the sink."""

    def __str__(self) -> str:
        return f"{self.name_setting} {self.name} in {self.url}" if self.name_setting else self.url

    def check_address(self) -> None:  # noqa: B027
        """Raise `InputError` if the address is invalid, without connecting."""

    @abstractmethod
    def read_state(self) -> SinkState | None:
        """Return None if the sink does not exist."""

    @abstractmethod
    def replace_lists(self, content: SinkContent, state: SinkState | None) -> None:
        """Switch readers to `content` atomically, or change nothing. `state` is the result of `read_state`."""


def find_marker(text: str | None) -> str | None:
    match = re.search(MARKER_PATTERN, text or "")
    return match[0] if match else None
