"""A dataset's erased users, stored as salted hashes, and their removal from tables and texts."""

import hashlib
import re
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import polars as pl

from recmodels.data.float_ids import restore_integers
from recmodels.errors import InputError
from recmodels.lake.files import add_seal, hash_json, read_sealed_json
from recmodels.lake.releases import Dataset

REDACTED = "'[erased]'"
QUOTE_PATTERN = re.compile(r"(?<!\w)'(.+?)'(?!\w)")


@dataclass(frozen=True)
class ErasedUsers:
    """The content of a dataset's `erased.json`. It is false if no user is erased."""

    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    hashes: frozenset[str] = frozenset()
    is_pending: bool = False
    """Whether stored files may still hold the users, because the erasure was interrupted."""

    @classmethod
    def read(cls, dataset: Dataset) -> Self:
        path = dataset.directory / "erased.json"
        if not path.exists():
            return cls()
        if not (record := read_sealed_json(path)):
            raise InputError(
                f"{path} is corrupt, so erased users could return: restore it from a backup, "
                "or delete it and run `recmodels forget` with all of their ids"
            )
        return cls(record["salt"], frozenset(record["hashes"]), record["pending"])

    def save(self, dataset: Dataset) -> None:
        record = {"salt": self.salt, "hashes": sorted(self.hashes), "pending": self.is_pending}
        dataset.write_record("erased", add_seal(record))

    def __len__(self) -> int:
        return len(self.hashes)

    @property
    def digest(self) -> str:
        return hash_json(sorted(self.hashes))

    def add_ids(self, user_ids: Iterable[str]) -> Self:
        """Return the set with `user_ids` added. It is pending if one of them is new."""
        ids = pl.Series([user_id for user_id in user_ids if user_id.strip()], dtype=pl.String)
        hashes = self.hashes.union(self._hash_ids(ids))
        return replace(self, hashes=hashes, is_pending=self.is_pending or hashes != self.hashes)

    def match_ids(self, ids: pl.Series) -> pl.Series:
        """Return whether each of the string `ids` is erased."""
        distinct_ids = ids.unique().drop_nulls()
        is_erased = pl.Series(
            [value in self.hashes for value in self._hash_ids(distinct_ids)], dtype=pl.Boolean
        )
        return ids.is_in(distinct_ids.filter(is_erased).implode()).fill_null(False)

    def select_mentions(self, texts: Iterable[str]) -> set[str]:
        """Return the `texts` that are an erased id, or have one as a word."""
        pairs = [(text, token) for text in set(texts) for token in (text, *re.split(r'[\s,;|"]+', text))]
        if not pairs:
            return set()
        tokens = pl.DataFrame(pairs, ["text", "token"], orient="row")
        return set(tokens["text"].filter(self.match_ids(tokens["token"])))

    def redact_messages(self, value: Any) -> Any:
        """Return the JSON `value` without the 'quoted' parts of its strings that mention an erased user."""
        quotes: list[str] = []
        _map_strings(value, lambda text: quotes.extend(QUOTE_PATTERN.findall(text)))
        mentions = self.select_mentions(quotes)
        redact = partial(QUOTE_PATTERN.sub, lambda match: REDACTED if match[1] in mentions else match[0])
        return _map_strings(value, redact)

    def _hash_ids(self, ids: pl.Series) -> list[str]:
        """Hash `ids` in the form that ingestion gives them, so that `17850.0` and `17850` are one user."""
        salt = bytes.fromhex(self.salt)
        return [
            hashlib.blake2b(user_id.encode(), digest_size=16, salt=salt).hexdigest()
            for user_id in restore_integers(ids.str.strip_chars()).to_list()
        ]


def _map_strings(value: Any, function: Callable[[str], object]) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(inner, function) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(inner, function) for inner in value]
    return function(value) if isinstance(value, str) else value
