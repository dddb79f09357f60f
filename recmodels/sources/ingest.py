"""Ingestion in two steps: each source is parsed independently, then the results are merged into one log.

The readers are imported lazily, which shortens the startup of a fully cached run.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import TYPE_CHECKING, Any

from recmodels.data.settings import DataSettings, ParseSettings
from recmodels.locations.secrets import redact_url
from recmodels.sources.discovery import find_log_sources, find_table_source
from recmodels.sources.source import FileOptions, Source, TableOpener

if TYPE_CHECKING:
    from recmodels.data.log import Log


def parse_source(source: Source, settings: ParseSettings, output_directory: Path) -> None:
    """Parse the events of `source` into the empty `output_directory`."""
    options = FileOptions(settings.encoding, "data.encoding", settings.layout, settings.sheet)
    with source.open_reader(options) as open_tables:
        save_parsed_tables(source.name, open_tables, settings, output_directory)


def save_parsed_tables(
    name: str, open_tables: TableOpener, settings: ParseSettings, output_directory: Path
) -> None:
    """Save a `ParsedTable` for each table of the source `name` in `output_directory`."""
    from recmodels.sources.reading.parse import parse_tables

    for index, table in enumerate(parse_tables(open_tables, settings)):
        table.save(output_directory / f"table-{index:03}")
    (output_directory / "source.txt").write_bytes(os.fsencode(name))


def parse_entity_source(key: str, source: Source, settings: DataSettings, output_directory: Path) -> None:
    """Parse `source` into the empty `output_directory` as the table `key`, one of `TABLE_KEYS`."""
    from recmodels.sources.catalogue import read_catalogue_table
    from recmodels.sources.users import read_users_table

    read_table = {"catalogue": read_catalogue_table, "users": read_users_table}[key]
    read_table(source, settings).save(output_directory, key)


def merge_parsed_files(
    parsed_directories: Sequence[Path],
    settings: DataSettings,
    output_directory: Path,
    entity_directories: Mapping[str, Path] | None = None,
) -> dict[str, Any]:
    """Write `log/`, `catalogue/`, `users/` and `rejected/` into `output_directory`, and return the ingestion facts.

    `entity_directories` holds the results of `parse_entity_source` by key.
    """
    from recmodels.sources.entities import EntityTable
    from recmodels.sources.merge import merge_parsed_tables

    entity_tables = {key: EntityTable.load(path, key) for key, path in (entity_directories or {}).items()}
    return merge_parsed_tables(parsed_directories, entity_tables, settings, output_directory)


def read_log(sources: Sequence[str | Path], settings: DataSettings = DataSettings()) -> "Log":  # noqa: B008
    """Read the log from `sources`: file paths, directories, globs and URLs."""
    from recmodels.data.log import Log

    with TemporaryDirectory() as temporary_directory:
        ingest_sources(sources, settings, Path(temporary_directory))
        return Log.load(Path(temporary_directory) / "log")


def ingest_sources(
    sources: Sequence[str | Path], settings: DataSettings, output_directory: Path
) -> dict[str, Any]:
    """Parse and merge `sources` into `output_directory` without caching, and return the ingestion facts."""
    with TemporaryDirectory() as parent:
        parsed_directories, entity_directories = [], {}
        for source in find_log_sources([redact_url(str(location)) for location in sources], settings):
            parsed_directories.append(Path(mkdtemp(dir=parent)))
            parse_source(source, settings.to_parse_settings(), parsed_directories[-1])
        for key in settings.table_locations:
            entity_directories[key] = Path(mkdtemp(dir=parent))
            parse_entity_source(key, find_table_source(key, settings), settings, entity_directories[key])
        return merge_parsed_files(parsed_directories, settings, output_directory, entity_directories)
