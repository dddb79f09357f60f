"""Objects in S3, Google Cloud Storage or Azure as sources: listed by URL, and cached by ETag."""

import errno
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from recmodels.data.paths import TABLE_METADATA_DIRECTORIES, check_no_table_metadata, is_ignored_name
from recmodels.errors import InputError
from recmodels.lake.files import hash_json
from recmodels.locations.drivers import translate_driver_errors
from recmodels.locations.secrets import REFERENCE_PATTERN, reveal_url, scrub_secrets
from recmodels.locations.stores import open_store
from recmodels.locations.urls import get_scheme
from recmodels.sources.source import FileOptions, FileSource, Source, TableOpener


@dataclass(frozen=True)
class ObjectSource(Source):
    url: str
    path: str = field(repr=False)
    """`bucket/key`, which may contain the value of a secret reference."""
    etag: str
    size: int
    file_system: Any = field(compare=False, repr=False)

    @property
    def name(self) -> str:
        return self.url

    def compute_fingerprint(self) -> list[str]:
        return [self.url, hash_json([self.path, self.etag, self.size])]

    @contextmanager
    def open_reader(self, options: FileOptions) -> Iterator[TableOpener]:
        # Raw rows stay out of the lake, where erasing a user could not filter them.
        with TemporaryDirectory(prefix="recmodels-") as directory:
            *parents, file_name = self.path.split("/")
            local_path = Path(directory, *(parent for parent in parents if "=" in parent), file_name)
            self._download_object(local_path)

            def restore_url(text: str) -> str:
                return text.replace(str(local_path), self.url)

            try:
                with FileSource(local_path).open_reader(options) as open_tables:
                    yield lambda roles: [
                        replace(table, name=restore_url(table.name)) for table in open_tables(roles)
                    ]
            except InputError as error:
                raise InputError(restore_url(str(error))) from None

    def _download_object(self, local_path: Path) -> None:
        """Download the listed version, or raise a transient `OSError` (EAGAIN) if it was replaced or deleted."""
        local_path.parent.mkdir(parents=True, exist_ok=True)
        with translate_driver_errors(self.url), suppress(FileNotFoundError):
            self.file_system.get_file(self.path, str(local_path))
            etag = _get_etag(self.file_system.info(self.path))
            if (etag, local_path.stat().st_size) == (self.etag, self.size):
                return
        raise OSError(errno.EAGAIN, f"{self.url} changed while it was being read")


def list_objects(url: str) -> list[ObjectSource]:
    """Return the data files that `url` names, sorted: one object, those under a prefix, or those of a glob."""

    def format_url(path: str) -> str:
        text = f"{get_scheme(url)}://{path}"
        return scrub_secrets(text) if REFERENCE_PATTERN.search(url) else text

    with open_store(url) as (file_system, pattern):
        root = _find_glob_root(pattern)
        if not root:
            raise InputError(f"{url}: expected the name of a bucket, without wildcards")
        details = {}
        with suppress(FileNotFoundError):
            details = file_system.find(root, detail=True)
        paths = sorted(path for path in details if _is_matched_by_pattern(path, pattern))
        check_no_table_metadata(
            map(format_url, [*details, *_list_parent_metadata(file_system, root)]), map(format_url, paths)
        )
    if not paths:
        raise InputError(f"{url}: no such object, and no data files under this prefix")
    return [
        ObjectSource(format_url(path), path, _get_etag(details[path]), details[path]["size"], file_system)
        for path in paths
    ]


def is_matched_by_url(object_url: str, source_url: str) -> bool:
    """Return whether the source `source_url` would read `object_url`, which need not exist."""
    path, pattern = (reveal_url(url).partition("://")[2] for url in (object_url, source_url))
    return get_scheme(object_url) == get_scheme(source_url) and _is_matched_by_pattern(path, pattern)


def _find_glob_root(pattern: str) -> str:
    """Return the leading components of `pattern` that have no wildcard."""
    return re.sub(r"(?s)[^/]*[*?\[].*", "", pattern).rstrip("/")


def _is_matched_by_pattern(path: str, pattern: str) -> bool:
    """Return whether `pattern` equals `path`, or matches it or a parent and `path` is a data file."""
    from fsspec.utils import glob_translate

    if path.endswith("/"):  # the empty object that marks a directory
        return False
    if path == pattern:
        return True
    *directories, file_name = path.removeprefix(_find_glob_root(pattern) + "/").split("/")
    if is_ignored_name(file_name, is_file=True) or any(
        is_ignored_name(name, is_file=False) for name in directories
    ):
        return False
    expression = glob_translate(pattern.rstrip("/"))
    return any(re.match(expression, str(parent)) for parent in (path, *PurePosixPath(path).parents))


def _list_parent_metadata(file_system: Any, root: str) -> list[str]:
    """List the metadata directories of a table that `root` may be part of, where the credentials permit it."""
    paths = []
    for parent in PurePosixPath(root).parents[:-1]:
        for name in TABLE_METADATA_DIRECTORIES:
            with suppress(FileNotFoundError, PermissionError):
                paths += file_system.ls(f"{parent}/{name}", detail=False)
    return paths


def _get_etag(details: Mapping[str, Any]) -> str:
    return str(details.get("ETag") or details["etag"]).strip('"')
