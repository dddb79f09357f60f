"""Classification of locations. A location is a local path, a URL, or a secret reference that holds a URL."""

import os
import re
from pathlib import Path

from recmodels.errors import InputError
from recmodels.locations.secrets import REFERENCE_PATTERN, SCHEME, redact_url, reveal_url

DATABASE_SCHEMES = ("postgresql", "mysql", "sqlite", "duckdb")
FILE_DATABASE_SCHEMES = ("sqlite", "duckdb")
STORE_SCHEMES = ("s3", "gs", "az")

_SCHEME_ALIASES = {"postgres": "postgresql", "mariadb": "mysql", "s3a": "s3", "gcs": "gs", "rediss": "redis"}

_MALFORMED_URL_PATTERN = re.compile(r"(?i)://|^[\w+]+:/?[^/]*:[^/]*@|[\s;](password|pwd)=")


def is_url(location: object) -> bool:
    """Return whether `location` is a string that is a URL or a single secret reference. No secret is read."""
    return isinstance(location, str) and bool(
        re.match(SCHEME, location) or REFERENCE_PATTERN.fullmatch(location)
    )


def get_scheme(url: str) -> str:
    """Return the canonical scheme of `url`, without a driver suffix such as `+psycopg`."""
    match = re.match(SCHEME, reveal_url(url) if REFERENCE_PATTERN.fullmatch(url) else url)
    if not match:
        raise InputError(f"{url}: the value is not a URL such as postgresql://user:password@host/database")
    scheme = match[0].removesuffix("://").partition("+")[0].lower()
    return _SCHEME_ALIASES.get(scheme, scheme)


def resolve_location(location: str | Path, directory: Path) -> str:
    """Return `location` as settings store it: redacted, and with a local path made absolute from `directory`."""
    if not is_url(location):
        if _MALFORMED_URL_PATTERN.search(str(location)):
            raise InputError(
                "a location is neither a path nor a URL such as postgresql://user:password@host/database; "
                "it is not shown, since it may contain a password"
            )
        return os.path.normpath(directory / Path(location).expanduser())
    scheme, separator, path = str(location).partition(":///")
    if separator and scheme in FILE_DATABASE_SCHEMES and not REFERENCE_PATTERN.match(path):
        return f"{scheme}:///{resolve_location(path, directory)}"
    return redact_url(str(location))


def get_database_path(url: str) -> Path:
    """Return the file of `sqlite:///relative/path` or `sqlite:////absolute/path`, and likewise for DuckDB."""
    _, separator, path = reveal_url(url).partition(":///")
    if not separator or not path:
        scheme = get_scheme(url)
        raise InputError(f"{url}: expected {scheme}:///relative/path or {scheme}:////absolute/path")
    return Path(path)
