"""Formatting of settings as commented TOML."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Entry:
    path: tuple[str, ...]
    """The names of the enclosing tables, followed by the key."""
    value: Any
    comments: tuple[str, ...] = ()
    is_enabled: bool = True
    """Whether the entry applies. Otherwise it is commented out."""


def list_entries(table: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[Entry]:
    """Yield an entry for each value in the nested `table`."""
    for key, value in table.items():
        yield from (
            list_entries(value, (*path, key)) if isinstance(value, Mapping) else [Entry((*path, key), value)]
        )


def format_document(heading: str, entries: Iterable[Entry]) -> str:
    """Return a TOML document that starts with the comment `heading`, with `entries` grouped by their table."""
    lines_by_table: dict[tuple[str, ...], list[str]] = {(): [f"# {heading}", ""]}
    for entry in entries:
        table, key = entry.path[:-1], entry.path[-1]
        lines = lines_by_table.setdefault(table, [f"[{'.'.join(map(_format_key, table))}]"])
        lines += [f"# {escape_text(comment)}" for comment in entry.comments]
        lines.append(f"{'' if entry.is_enabled else '# '}{_format_key(key)} = {format_value(entry.value)}")
    return "\n\n".join("\n".join(lines) for lines in lines_by_table.values()) + "\n"


def format_value(value: Any) -> str:
    """Return the JSON-compatible `value` as TOML on one line. None becomes the string `none`."""
    if isinstance(value, Mapping):
        pairs = (
            f"{_format_key(key)} = {format_value(inner)}" for key, inner in value.items() if inner is not None
        )
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_value, value))}]"
    return escape_text(json.dumps("none" if value is None else value, ensure_ascii=False))


def escape_text(text: str) -> str:
    """Replace each unprintable character of `text`, which could end a line or control a terminal, by a TOML escape."""
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in text)


def _format_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else format_value(key)
