"""The `ingest` stage."""

import errno
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from recmodels.data.catalogue import complete_catalogue
from recmodels.data.settings import NO_COLUMN, DataSettings
from recmodels.errors import InputError
from recmodels.lake.artifacts import Artifact, Recipe
from recmodels.lake.files import create_temporary_directory
from recmodels.lake.privacy import restrict_lake
from recmodels.locations.urls import FILE_DATABASE_SCHEMES, get_database_path, get_scheme, is_url
from recmodels.options import format_unknown_name
from recmodels.pipeline.ingestion.erased_users import get_or_build_without_erased_users
from recmodels.pipeline.ingestion.incremental import read_incrementally
from recmodels.pipeline.run import Run
from recmodels.sources.discovery import find_log_sources, find_table_source
from recmodels.sources.ingest import merge_parsed_files, parse_entity_source, parse_source
from recmodels.sources.reading.files import detect_format
from recmodels.sources.reading.snapshot import find_last_line_end
from recmodels.sources.source import FileSource, Source
from recmodels.sources.sql.source import DatabaseSource


def ingest_sources(
    run: Run, sources: Sequence[str], settings: DataSettings, test: str | None = None
) -> Artifact:
    """Return an artifact with the subdirectories `log`, `catalogue`, `users` and `rejected`.

    Each source is parsed and cached separately. Those of `test` are excluded, even if `sources` include them.
    """
    _restrict_lake_for_urls(
        run, [str(url) for url in (*sources, *settings.table_locations.values()) if is_url(url)]
    )
    log_sources = _select_log_sources(run, sources, settings, test)
    segments_by_name = {source.name: _parse_log_source(run, source, settings) for source in log_sources}
    segments = {
        f"{name} #{index}" if index else name: segment
        for name, artifacts in segments_by_name.items()
        for index, segment in enumerate(artifacts)
    }
    entity_tables = {key: _parse_entity_table(run, key, settings) for key in settings.table_locations}

    def build_artifact(output_directory: Path) -> dict[str, Any]:
        facts = merge_parsed_files(
            [segment.directory for segment in segments.values()],
            settings,
            output_directory,
            {key: artifact.directory for key, artifact in entity_tables.items()},
        )
        parsed_count = sum(not artifacts[-1].cached for artifacts in segments_by_name.values())
        return facts | {"files_parsed": parsed_count}

    recipe = Recipe("ingest", [settings], segments | entity_tables)
    artifact = get_or_build_without_erased_users(run, recipe, build_artifact)
    if artifact.cached and artifact.facts.get("expires", math.inf) <= time.time():
        return get_or_build_without_erased_users(replace(run, rerun=("ingest",)), recipe, build_artifact)
    return artifact


def check_target_events(source: Artifact, settings: DataSettings) -> None:
    """Raise `InputError` unless each of `settings.target_events` occurs in the ingested `source`."""
    for name in settings.target_events:
        if not (event_types := source.facts["event_types"]):
            raise InputError(
                "data.target_events: the log has no event types; set their column with data.event=COLUMN"
            )
        if name not in event_types:
            raise InputError(f"data.target_events: {format_unknown_name('event', name, event_types)}")


def read_catalogue(artifact: Artifact) -> pl.DataFrame:
    return complete_catalogue(pl.read_parquet(artifact.directory / "catalogue.parquet", glob=False))


def read_users(artifact: Artifact) -> pl.DataFrame:
    """Return `user_id`, sorted, and the string attributes; no rows unless `data.users` is set."""
    return pl.read_parquet(artifact.directory / "users.parquet", glob=False)


def _restrict_lake_for_urls(run: Run, urls: Sequence[str]) -> None:
    """Restrict the lake to the readers of each database file, and to its owner and group for a remote source."""
    paths = [get_database_path(url) for url in urls if get_scheme(url) in FILE_DATABASE_SCHEMES]
    restrict_lake(run.dataset, [path for path in paths if path.exists()])
    if len(paths) < len(urls):
        with create_temporary_directory(run.settings.lake / "locks") as directory:
            (directory / "readers").touch(mode=0o640)
            restrict_lake(run.dataset, [directory / "readers"])


def _select_log_sources(
    run: Run, locations: Sequence[str], settings: DataSettings, test: str | None
) -> list[Source]:
    """Return the sources in `locations`, except those of `test` and the files of the lake."""

    def identify_source(source: Source) -> Path | str:
        return source.path.resolve() if isinstance(source, FileSource) else source.name

    excluded = set(map(identify_source, find_log_sources([test], settings))) if test else set()
    sources = [
        source for source in find_log_sources(locations, settings) if identify_source(source) not in excluded
    ]
    selected = [
        source
        for source in sources
        if not (isinstance(source, FileSource) and run.lake.is_managed_path(source.path))
    ]
    if not selected:
        owner = f"the lake {run.settings.lake}" if sources else f"the test set {test}"
        raise InputError(f"{', '.join(locations)}: no source files; all matching files belong to {owner}")
    return selected


def _parse_log_source(run: Run, source: Source, settings: DataSettings) -> list[Artifact]:
    """Return the parsed `source`: one artifact, or one for each segment of an incremental read."""
    parse_settings = settings.to_parse_settings()

    def parse_events(source: Source) -> Artifact:
        return _get_or_parse(run, source, parse_settings, partial(parse_source, source, parse_settings))

    if isinstance(source, DatabaseSource) and settings.cursor_column and settings.cursor_column != NO_COLUMN:
        return read_incrementally(run, source, settings, settings.cursor_column)
    if not isinstance(source, FileSource) or detect_format(source.path) != "text":
        return [parse_events(source)]
    size = source.path.stat().st_size
    artifact = parse_events(replace(source, size=size))
    # In a file that is growing, a last line without a terminator is certainly incomplete.
    if source.path.stat().st_size > size:
        artifact = parse_events(replace(source, size=find_last_line_end(source.path)))
    return [artifact]


def _parse_entity_table(run: Run, key: str, settings: DataSettings) -> Artifact:
    source = find_table_source(key, settings)
    names = {name for name in DataSettings.model_fields if name.startswith(key)}
    table_settings = settings.model_dump(include=names | {"encoding", "max_unreadable"})
    return _get_or_parse(run, source, table_settings, partial(parse_entity_source, key, source, settings))


def _get_or_parse(run: Run, source: Source, settings: Any, parse: Callable[[Path], None]) -> Artifact:
    """Return the artifact that `parse` writes. If `source` changes meanwhile, raise a transient `OSError`."""
    fingerprint = source.compute_fingerprint()

    def build_artifact(output_directory: Path) -> dict[str, Any]:
        try:
            parse(output_directory)
        finally:
            if source.compute_fingerprint() != fingerprint:
                raise OSError(errno.EAGAIN, f"{source.name} changed while it was being read")
        return {}

    run = run if source.is_cacheable else replace(run, rerun=("ingest",))
    return get_or_build_without_erased_users(run, Recipe("ingest", [fingerprint, settings]), build_artifact)
