"""Restricting a lake to the accounts that can read its input files."""

from collections.abc import Callable, Sequence
from pathlib import Path

from recmodels.lake.access import ACCESS_MARKER, Readers
from recmodels.lake.artifacts import TOP_LEVEL_NAMES
from recmodels.lake.layout import (
    RECORD_NAME_PATTERN,
    list_artifacts,
    list_checkpoints,
    list_entries,
    list_key_files,
)
from recmodels.lake.releases import Dataset


def restrict_lake(dataset: Dataset, input_files: Sequence[Path]) -> None:
    """Restrict the existing and future lake entries of `dataset` to the readers of `input_files`.

    User files in the same directories keep their modes.
    """
    lake = dataset.lake
    readers = Readers.from_files(input_files, lake)
    if readers.everyone:
        return
    lake.mkdir(parents=True, exist_ok=True)
    if _has_dedicated_lake(dataset):
        readers.restrict_path(lake)
    listings: dict[Path, Callable[[], list[Path]]] = {
        lake / "artifacts": lambda: list_artifacts(lake),
        lake / "keys": lambda: list_key_files(lake),
        lake / "checkpoints": lambda: list_checkpoints(lake),
        dataset.reports: dataset.list_reports,
        dataset.directory: lambda: list_entries(dataset.directory, RECORD_NAME_PATTERN),
        dataset.directory / "releases": lambda: [release.directory for release in dataset.list_releases()],
    }
    for directory, list_own_entries in listings.items():
        marker = directory / ACCESS_MARKER
        if not marker.exists():
            directory.mkdir(parents=True, exist_ok=True)
            marker.touch()
            marker.chmod(0o644)
        permitted_readers = Readers.from_files([*input_files, marker], directory)
        if permitted_readers != Readers.from_files([marker], directory):
            # The marker is restricted last, so that the next run completes an interrupted pass.
            for path in (*list_own_entries(), marker):
                permitted_readers.restrict_tree(path)


def _has_dedicated_lake(dataset: Dataset) -> bool:
    """Return whether the lake directory holds only `dataset` and is not the working directory."""
    names = {path.name for path in dataset.lake.iterdir()} - {".gitkeep"}
    is_shared = any(other != dataset for other in Dataset.list_all(dataset.lake))
    return names <= set(TOP_LEVEL_NAMES) and not is_shared and not dataset.lake.samefile(Path.cwd())
