"""Expansion of the locations in the settings to sources: files, objects and database tables."""

from collections.abc import Sequence
from pathlib import Path

from recmodels.data.paths import check_not_in_table, find_files
from recmodels.data.settings import TABLE_KEYS, DataSettings
from recmodels.errors import InputError
from recmodels.locations.urls import DATABASE_SCHEMES, STORE_SCHEMES, get_scheme, is_url
from recmodels.sources.objects import list_objects
from recmodels.sources.source import FileSource, Source
from recmodels.sources.sql.source import DatabaseSource


def find_log_sources(locations: Sequence[str], settings: DataSettings) -> list[Source]:
    """Return the distinct sources in `locations`. A directory or a prefix may also hold the tables of `TABLE_KEYS`."""
    sources: list[Source] = [FileSource(path) for path in find_files(locations, settings.table_paths)]
    table_urls = [getattr(settings, key) for key in TABLE_KEYS]
    for url in filter(is_url, locations):
        matches = _expand_url(url, settings, "")
        sources += [source for source in matches if source.name not in table_urls] or matches
    return list({source.name: source for source in sources}.values())


def find_table_source(key: str, settings: DataSettings) -> Source:
    """Return the source in the setting `key`, one of `TABLE_KEYS`."""
    location = getattr(settings, key)
    if isinstance(location, Path):
        check_not_in_table([location.expanduser().resolve()])
        return FileSource(location.expanduser())
    sources = _expand_url(location, settings, f"{key}_")
    if len(sources) > 1:
        raise InputError(f"{location}: data.{key} must be one object, but {len(sources):,} match")
    return sources[0]


def _expand_url(url: str, settings: DataSettings, key_prefix: str) -> Sequence[Source]:
    scheme = get_scheme(url)
    if scheme in STORE_SCHEMES:
        return list_objects(url)
    if scheme in DATABASE_SCHEMES:
        table, query = (getattr(settings, key_prefix + name) for name in ("table", "query"))
        return [DatabaseSource(url, table, query, key_prefix)]
    schemes = ", ".join(f"{name}://" for name in (*DATABASE_SCHEMES, *STORE_SCHEMES))
    raise InputError(f"{url}: cannot read from {scheme}://; the supported schemes are {schemes}")
