"""The config that `recmodels init` writes."""

from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from recmodels.errors import InputError
from recmodels.lake.releases import DEFAULT_LAKE
from recmodels.locations.secrets import MASK
from recmodels.locations.urls import is_url
from recmodels.pipeline.starter.findings import Findings
from recmodels.pipeline.starter.toml_text import Entry, escape_text, format_document, list_entries
from recmodels.settings import PATH_KEYS, Settings
from recmodels.sources.reading.parsed_table import NO_USER

DEFAULT_OUTPUT = "lists.csv"
PASSWORD_VARIABLE = "RECMODELS_PASSWORD"
HEADING = "Written by `recmodels init`. `recmodels settings` describes every key."
COMMENTS = {
    "sources": "The log. Paths are relative to this file.",
    "output": "The personalized list of each user.",
    "data.basket": "The events of one order.",
    "data.session": "A row without a user belongs to its session. To store a list for each value, set it as `user`.",
    "data.price": "The unit price, for the revenue in A/B tests.",
    "data.quantity": "A negative quantity is a return, which cancels its purchase.",
    "data.target_events": "The event types to predict. The others only train.",
    "data.catalogue": "Titles, categories and availability.",
    "data.users": "User attributes, for list rules.",
}


def write_starter_config(path: Path, settings: Settings, force: bool = False) -> str:
    """Write the explicit values of `settings` and those detected in its sources to `path`, and return a summary.

    An existing file is replaced only with `force`.
    """
    if not force and (path.exists() or path.is_symlink()):
        raise InputError(f"{path}: the file exists; choose another `config`, or replace it with `force`")
    directory = path.absolute().parent
    if not directory.is_dir():
        raise InputError(f"{path}: the directory {directory} does not exist")
    table = settings.to_table()
    table = {"sources": [], "output": str(directory / DEFAULT_OUTPUT)} | table
    if settings.lake == DEFAULT_LAKE.absolute():
        del table["lake"]
    Settings.load(base=table).check_files()

    findings = Findings.from_settings(settings)
    table["data"] = findings.data_values | table.get("data", {})
    entries = [*list_entries(table), *_list_suggestions(findings, table)]
    text = format_document(HEADING, (_prepare_entry(entry, directory) for entry in entries))
    text += "".join(
        f"\n# The type {support.type} needs {support.requirement}."
        for support in findings.scenarios
        if not support.is_supported
    )
    with path.open("w" if force else "x", encoding="utf-8") as file:
        file.write(text.rstrip() + "\n")
    lines = [*findings.list_summary_lines(), f"Wrote {path}."]
    if table["output"] and Path(table["output"]).exists():
        lines.append(f"A run will replace {table['output']}; to keep that file, change `output`.")
    if PASSWORD_VARIABLE in text:
        lines.append(f"It holds no password: set the environment variable {PASSWORD_VARIABLE} before a run.")
    return "\n".join(map(escape_text, lines))


def _list_suggestions(findings: Findings, table: dict[str, Any]) -> Iterator[Entry]:
    """Yield the commented-out entries and the supported scenarios, except where `table` has its own."""
    data, anonymous_count = table["data"], findings.facts["dropped"].get(NO_USER)
    if anonymous_count and "basket" in data and "session" not in data:
        comment = (
            f"{anonymous_count:,} rows have no user. To train on them too, make each such order a session."
        )
        yield Entry(("data", "session"), data["basket"], (comment,), is_enabled=False)
    if findings.fee_titles and "deny" not in table.get("lists", {}):
        items = (
            f"  {item}: {title}" if title else f"  {item}" for item, title in findings.fee_titles.items()
        )
        comments = (
            "These items look like fees rather than products. Check them, and uncomment the line.",
            *items,
        )
        yield Entry(("lists", "deny"), list(findings.fee_titles), comments, is_enabled=False)
    for support in findings.scenarios:
        if support.is_supported and support.type not in table.get("scenarios", {}):
            yield Entry(("scenarios", support.type, "type"), support.type, (f"{support.purpose}.",))
            if (output := table["output"]) and not is_url(output):
                path = Path(output).with_stem(f"{Path(output).stem}-{support.type}")
                yield Entry(("scenarios", support.type, "output"), str(path))


def _prepare_entry(entry: Entry, directory: Path) -> Entry:
    """Return `entry` with its standard comment, and with its locations as a config in `directory` holds them."""
    key = ".".join(entry.path)
    is_path = any(fnmatchcase(key, pattern) for pattern in PATH_KEYS)

    def convert_value(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(convert_value, value))
        if is_url(value):
            return value.replace(MASK, f"${{{PASSWORD_VARIABLE}}}")
        if is_path and value and Path(value).is_relative_to(directory):
            return str(Path(value).relative_to(directory))
        return value

    comments = entry.comments or ((COMMENTS[key],) if key in COMMENTS else ())
    return replace(entry, value=convert_value(entry.value), comments=comments)
