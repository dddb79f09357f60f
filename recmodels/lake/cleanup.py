"""Retention settings and garbage collection for the lake."""

import glob
from collections.abc import Callable
from pathlib import Path

from pydantic import Field

from recmodels.errors import InputError
from recmodels.lake.artifacts import TOP_LEVEL_NAMES
from recmodels.lake.files import (
    get_directory_bytes,
    hash_json,
    hold_lock,
    read_sealed_json,
    remove_atomically,
)
from recmodels.lake.journal import Journal
from recmodels.lake.layout import (
    KEY_PATTERN,
    RUN_ID_PATTERN,
    TEMPORARY_NAME_PATTERN,
    list_artifacts,
    list_checkpoints,
    list_entries,
    list_key_files,
)
from recmodels.lake.releases import Dataset
from recmodels.options import Options

QUERY_RUN_ID = "query"
"""The run id of queries, whose artifacts clean-up does not retain."""


class KeepSettings(Options):
    releases: int = Field(default=7, ge=1)
    """The number of newest releases that clean-up retains. The live release is always retained."""
    reports: int = Field(default=90, ge=1)
    """The number of newest reports that clean-up retains, in addition to those of the retained releases."""
    flow_run_days: float = Field(default=90, ge=1)
    """The age at which a run deletes the finished flow runs of recmodels from the Prefect server."""
    runs: int = Field(default=1, ge=1)
    """The number of newest runs whose artifacts clean-up retains, in addition to the run of the live release."""


def clean_lake(lake: Path, get_retention: Callable[[Dataset], KeepSettings]) -> tuple[int, int]:
    """Delete what `get_retention(dataset)` does not retain, and return the bytes of `lake` before and after.

    Blocks until no run holds the lake's lock.
    """
    if not (lake / "lock").is_file() or not (lake / "uses").is_dir():
        raise InputError(
            f"{lake}: no lake at this path (`lock` or `uses/` is missing); specify one with `lake`"
        )
    with hold_lock(lake / "lock"):
        size_before = _get_lake_bytes(lake)
        known_keys = _read_known_keys(lake)
        for path in _list_stale_paths(lake, known_keys):
            remove_atomically(path)
        for dataset in Dataset.list_with_data(lake):
            _prune_dataset(dataset, get_retention(dataset))
        _sweep_cache(lake, known_keys, _read_journaled_keys(lake, RUN_ID_PATTERN))
        return size_before, _get_lake_bytes(lake)


def purge_cache(dataset: Dataset) -> int:
    """Delete the temporary files, and the artifacts and checkpoints that not only other datasets use.

    Returns the number of deleted artifacts. The caller holds the lake's exclusive lock.
    """
    lake = dataset.lake
    known_keys, own_journals = _read_known_keys(lake), f"uses/{glob.escape(dataset.name)}/"
    own_keys = _read_journaled_keys(lake, f"{RUN_ID_PATTERN}|{QUERY_RUN_ID}", own_journals)
    # A killed call of the Python API leaves its tables in the lake's root.
    for path in (*_list_stale_paths(lake, known_keys), *list_entries(lake, TEMPORARY_NAME_PATTERN)):
        remove_atomically(path)
    return _sweep_cache(lake, known_keys, _read_journaled_keys(lake, RUN_ID_PATTERN) - own_keys)


def _get_lake_bytes(lake: Path) -> int:
    return sum(get_directory_bytes(lake / name) for name in TOP_LEVEL_NAMES)


def _read_journaled_keys(lake: Path, name_pattern: str, directory_glob: str = "uses/*/") -> set[str]:
    """Return the cache keys in the journals whose file name matches `name_pattern`."""
    paths = [
        path for directory in lake.glob(directory_glob) for path in list_entries(directory, name_pattern)
    ]
    return {key for path in paths if path.is_file() for key in Journal(path).read_keys()}


def _read_known_keys(lake: Path) -> set[str]:
    """Return the cache keys in sealed key files and journals. Files named after other keys are user files."""
    journaled_keys = _read_journaled_keys(lake, f"{RUN_ID_PATTERN}|{QUERY_RUN_ID}")
    return journaled_keys | {path.stem for path in list_key_files(lake)}


def _list_stale_paths(lake: Path, known_keys: set[str]) -> list[Path]:
    """Return the temporary directories, lock files of `known_keys` and query journals in `lake`."""
    patterns = (
        *TOP_LEVEL_NAMES,
        "reports/*",
        "reports/*/metrics",
        "uses/*",
        "datasets/*",
        "datasets/*/releases",
    )
    directories = [directory for pattern in patterns for directory in lake.glob(pattern)]
    temporary_paths = [
        path for directory in directories for path in list_entries(directory, TEMPORARY_NAME_PATTERN)
    ]
    query_journals = [
        path for path in lake.glob(f"uses/*/{QUERY_RUN_ID}") if path.is_file() and Journal(path).read_keys()
    ]
    locks = [path for path in list_entries(lake / "locks", KEY_PATTERN) if path.name in known_keys]
    return [*temporary_paths, *locks, *query_journals]


def _prune_dataset(dataset: Dataset, retention: KeepSettings) -> None:
    """Delete the releases, reports and journals of `dataset` that exceed `retention`."""
    with hold_lock(dataset.lock):
        releases, live = dataset.list_releases(), dataset.get_live_release()
        # Derived releases must not evict the trained releases that a rollback needs.
        trained_releases = [release for release in releases if release.source == release]
        retained = {*releases[-retention.releases :], *trained_releases[-retention.releases :]}
        retained |= {
            release for release in (live, live and live.source, dataset.find_intact_release()) if release
        }
        for release in releases:
            if release not in retained:
                remove_atomically(release.directory)
    released_runs = {release.manifest.get("run") for release in retained}
    for report in dataset.list_reports()[: -retention.reports]:
        if report.stem not in released_runs:
            report.unlink()
    metrics_files = list_entries(
        dataset.reports / "metrics", rf"{RUN_ID_PATTERN}\.(json|(metrics|settings)\.csv)"
    )
    for record in [path for path in metrics_files if path.suffix == ".json"][: -retention.reports]:
        for path in metrics_files:
            if path.name.startswith(record.stem) and record.stem not in released_runs:
                path.unlink()
    for journal in list_entries(dataset.journals, RUN_ID_PATTERN)[: -retention.runs]:
        if not live or journal.name != live.manifest.get("run"):
            journal.unlink()


def _sweep_cache(lake: Path, known_keys: set[str], used_keys: set[str]) -> int:
    """Delete the key files and checkpoints outside `used_keys`, then count and delete the unreferenced artifacts."""
    key_files = [
        path for path in list_entries(lake / "keys", rf"{KEY_PATTERN}\.json") if path.stem in known_keys
    ]
    for file in (*key_files, *list_checkpoints(lake)):
        if file.name.partition(".")[0] not in used_keys:
            file.unlink()
    referenced_digests = {hash_json(read_sealed_json(key).get("checksums")) for key in list_key_files(lake)}
    unreferenced = [
        directory for directory in list_artifacts(lake) if directory.name not in referenced_digests
    ]
    for directory in unreferenced:
        remove_atomically(directory)
    return len(unreferenced)
