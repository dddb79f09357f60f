"""Expansion of paths, directories and globs to data files."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import filterfalse
from pathlib import Path

from recmodels.errors import InputError
from recmodels.locations.urls import is_url

TABLE_METADATA_DIRECTORIES = {"_delta_log": "Delta", "metadata": "Iceberg", ".hoodie": "Hudi"}
"""The table formats whose directories also hold deleted and replaced rows, by their metadata directory."""
_TABLE_METADATA_PATTERN = re.compile(
    r"(?P<root>.*)/(?P<directory>_delta_log|\.hoodie|metadata(?=/[^/]*\.metadata\.json))/"
)
_DOCUMENTATION_STEMS = ("readme", "license", "licence")
_DATA_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".gz")
_IGNORED_SUFFIXES = (
    ".md",
    ".pdf",
    ".html",
    ".toml",
    ".yaml",
    ".yml",
    ".py",
    ".ipynb",
    ".crc",
    ".ini",
    ".db",
    ".tmp",
)


def find_files(sources: Sequence[str], table_paths: Sequence[Path] = ()) -> list[Path]:
    """Expand the paths, directories and globs in `sources` to sorted, distinct absolute file paths.

    URLs are skipped. The catalogue and the users table, `table_paths`, are excluded unless no other file remains.
    """
    if not sources:
        raise InputError("sources is empty; specify a file, a directory, a glob or a URL")
    files_by_target: dict[Path, Path] = {}
    for source in filterfalse(is_url, sources):
        try:
            files = sorted(_expand_source(Path(source).expanduser()))
        except (PermissionError, FileNotFoundError, NotADirectoryError) as error:
            raise InputError(f"{error.filename}: {error.strerror}") from None
        if not files:
            cause = (
                "the directory contains no data files"
                if Path(source).is_dir()
                else "no such file or directory"
            )
            raise InputError(f"{source}: {cause}")
        for file in files:
            if not os.access(file, os.R_OK):
                raise InputError(f"{file}: read permission denied")
            # A symlink keeps its own name, which determines the format and the partition.
            files_by_target.setdefault(file.resolve(), file.parent.resolve() / file.name)
    check_not_in_table(files_by_target)
    # A single file, such as a workbook, may contain both the log and the catalogue.
    for path in table_paths:
        if len(files_by_target) > 1:
            files_by_target.pop(path.expanduser().resolve(), None)
    return sorted(files_by_target.values())


def check_not_in_table(files: Collection[Path]) -> None:
    """Raise `InputError` if one of the resolved `files` is inside a table of `TABLE_METADATA_DIRECTORIES`."""
    directories = {
        parent for directory in {file.parent for file in files} for parent in (directory, *directory.parents)
    }
    metadata_paths = (
        path
        for directory in directories
        for name in TABLE_METADATA_DIRECTORIES
        for path in glob.iglob(f"{glob.escape(str(directory / name))}/*")  # noqa: PTH207
    )
    check_no_table_metadata(metadata_paths, map(str, files))


def check_no_table_metadata(listed_paths: Iterable[str], data_paths: Iterable[str]) -> None:
    """Raise `InputError` if `listed_paths` include the metadata of a table that contains one of `data_paths`."""
    matches = filter(None, map(_TABLE_METADATA_PATTERN.match, listed_paths))
    formats = {f"{match['root']}/": TABLE_METADATA_DIRECTORIES[match["directory"]] for match in matches}
    for path in data_paths if formats else ():
        for root in filter(path.startswith, formats):
            raise InputError(
                f"{root}: {formats[root]} tables are not supported, and their files cannot be read one by one "
                "because they include deleted and replaced rows. Export the table to Parquet, or query it "
                "through a duckdb:// source"
            )


def _expand_source(source: Path) -> Iterator[Path]:
    if source.is_file():
        yield source
        return
    matches = source.iterdir() if source.is_dir() else map(Path, glob.glob(str(source), recursive=True))  # noqa: PTH207
    for path in matches:
        if path.exists() and not is_ignored_name(path.name, path.is_file()):
            yield from _expand_source(path)


def is_ignored_name(name: str, is_file: bool) -> bool:
    """Return whether `name` is that of a hidden file, a job marker (`_SUCCESS`), a lock file or documentation."""
    name = name.lower()
    is_job_marker = name.startswith("_") and "=" not in name and not name.endswith(_DATA_SUFFIXES)
    is_documentation = name.partition(".")[0] in _DOCUMENTATION_STEMS or (
        is_file and name.endswith(_IGNORED_SUFFIXES)
    )
    return name.startswith((".", "~$")) or is_job_marker or is_documentation
