"""`recmodels forget`: erasing users from a dataset's releases, cache, reports and outputs.

The salted hashes are saved first, and marked as pending. Every later step works from them and is idempotent, so
whichever command next locks the lake can complete an interrupted erasure.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from recmodels.errors import InputError
from recmodels.lake.access import copy_permissions
from recmodels.lake.artifacts import Lake
from recmodels.lake.cleanup import purge_cache
from recmodels.lake.erased import ErasedUsers
from recmodels.lake.files import hold_lock, remove_atomically, replace_atomically, translate_os_errors
from recmodels.lake.outputs import OutputRecord
from recmodels.lake.published import read_published_settings
from recmodels.lake.releases import Dataset, Release
from recmodels.lake.rewriting import finish_rewrites, rewrite_release
from recmodels.pipeline.outputs.sinks import SinkError, update_sinks
from recmodels.report.erasure import redact_page
from recmodels.serving.erasure import write_erased_files
from recmodels.settings import Settings
from recmodels.sinks.destinations import is_foreign_output
from recmodels.sinks.erasure import remove_erased_rows, remove_staged_copies
from recmodels.sinks.files import read_release_name

CONCURRENT_RELEASES = 2
"""Each holds its log and one model in memory."""


def forget_users(settings: Settings, user_ids: Sequence[str], all_datasets: bool = False) -> str:
    """Erase `user_ids` from the dataset that `settings` name, or from all in the lake, and return a summary."""
    stored_datasets = Dataset.list_with_data(settings.lake)
    datasets = stored_datasets
    if not (all_datasets and stored_datasets):
        datasets = [Dataset.select_by_name(stored_datasets, settings.lake, settings.named_dataset)]
    lines = []
    with hold_lock(settings.lake / "lock"):
        for dataset in datasets:
            _check_live_release(dataset)
        for dataset in datasets:
            ErasedUsers.read(dataset).add_ids(user_ids).save(dataset)
        for dataset in datasets:
            lines += _describe_ids(dataset, user_ids)
            lines += _complete_erasure(dataset, settings if settings.named_dataset == dataset.name else None)
    failures = []
    for dataset in datasets:
        try:
            with hold_erased_lake(dataset):
                lines += update_sinks(dataset, include_former=True)
        except SinkError as error:
            failures.append(f"the erasure is incomplete: {error}")
    if other_names := [dataset.name for dataset in stored_datasets if dataset not in datasets]:
        lines.append(f"Not changed: the lake's other datasets ({', '.join(other_names)}).")
    summary = "\n".join([*failures, *lines, _describe_unreached(datasets)])
    if failures:
        raise SinkError(summary)
    return summary


def hold_erased_lake(dataset: Dataset) -> AbstractContextManager[None]:
    """Hold the lake's shared lock, after completing an interrupted erasure of `dataset`."""
    return _hold_after_erasures(dataset.lake, lambda: [dataset])


def hold_entire_erased_lake(lake: Path) -> AbstractContextManager[None]:
    """Like `hold_erased_lake`, for all datasets. Under a plain shared lock, a nested run could not complete one."""

    def list_datasets() -> list[Dataset]:
        paths = lake.glob("datasets/*/erased.json")
        return [Dataset(lake, path.parent.name) for path in paths if os.access(path, os.R_OK)]

    return _hold_after_erasures(lake, list_datasets)


@contextmanager
def _hold_after_erasures(lake: Path, list_datasets: Callable[[], list[Dataset]]) -> Iterator[None]:
    while True:
        with Lake(lake).hold_shared_lock():
            if not any(ErasedUsers.read(dataset).is_pending for dataset in list_datasets()):
                yield
                return
        with hold_lock(lake / "lock"):
            for dataset in list_datasets():
                _complete_erasure(dataset, None)


def _check_live_release(dataset: Dataset) -> None:
    live = dataset.get_live_release()
    if live and live.directory.exists() and not live.is_intact():
        raise InputError(
            f"{live.directory} is corrupt, so it cannot be rewritten: "
            "replace it with `recmodels rollback` or `recmodels run` first"
        )


def _complete_erasure(dataset: Dataset, settings: Settings | None) -> list[str]:
    """Apply a pending erasure, and return its summary lines. The caller holds the lake's exclusive lock."""
    erased = ErasedUsers.read(dataset)
    if not erased.is_pending:
        return ["They were already erased."]
    with hold_lock(dataset.lock), translate_os_errors():
        finish_rewrites(dataset)
        artifact_count = purge_cache(dataset)  # first, because it frees disk space for the rewrites
        with ThreadPoolExecutor(CONCURRENT_RELEASES) as pool:
            releases, lines = dataset.list_releases(), []
            for release, is_intact in zip(releases, pool.map(Release.is_intact, releases), strict=True):
                if not is_intact:  # its rows cannot be told apart, and a new seal would hide the corruption
                    remove_atomically(release.directory)
                    lines.append(f"Deleted release {release.name}, which was corrupt.")
            release_count = sum(
                pool.map(partial(_erase_release, erased=erased), dataset.list_releases()[::-1])
            )
        finish_rewrites(dataset)
        report_count = sum(_redact_report(path, path, erased) for path in dataset.list_reports())
        file_count = _erase_output_files(
            dataset, list(settings.scenario_by_output) if settings else [], erased
        )
        replace(erased, is_pending=False).save(dataset)
    counts = f"releases: {release_count}, reports: {report_count}, output files: {file_count}"
    return [f"Rewrote {counts}. Deleted cached artifacts: {artifact_count}.", *lines]


def _erase_release(release: Release, erased: ErasedUsers) -> bool:
    def write_changes(directory: Path) -> dict[str, Any]:
        write_erased_files(release.directory, erased, directory)
        if release.report.exists():
            _redact_report(release.report, Release(directory).report, erased)
        return _scale_gate_baselines(release, directory)

    return rewrite_release(release, write_changes)


def _scale_gate_baselines(release: Release, changes_directory: Path) -> dict[str, Any]:
    """Return the manifest of `release`, with the counts that the next gate compares scaled to the remaining users."""
    manifest, users_file = release.manifest, Path("log/users.parquet")
    if (changes_directory / users_file).exists():
        before, after = (
            len(pl.read_parquet(directory / users_file, glob=False))
            for directory in (release.directory, changes_directory)
        )
        for check in manifest.get("gate", {}).get("checks", ()):
            state = check.get("state", {})
            if "key_count" in state:
                state |= {key: state[key] * after // before for key in ("key_count", "coverage")}
    return manifest


def _redact_report(source: Path, target: Path, erased: ErasedUsers) -> bool:
    """Write `source` without the `erased` users to `target` if it names one, and return whether it does."""
    page = source.read_text("utf-8", "replace")
    redacted = redact_page(page, erased)
    if redacted != page:
        with replace_atomically(target) as temporary_path:
            temporary_path.touch()
            copy_permissions(source, temporary_path)
            temporary_path.write_text(redacted, "utf-8")
    return redacted != page


def _erase_output_files(dataset: Dataset, configured: Sequence[Path], erased: ErasedUsers) -> int:
    """Filter each file that `dataset` published to, whichever release it holds. Returns the number that changed."""
    record = OutputRecord.read(dataset)
    paths = {path.resolve(): path for path in [*configured, *record.checksums]}.values()
    for path in paths:
        remove_staged_copies(path)
    own_paths = [path for path in paths if read_release_name(path) and not is_foreign_output(path, dataset)]
    unmodified_paths = [path for path in own_paths if path in record.checksums and record.is_unmodified(path)]
    changed_paths = [path for path in own_paths if remove_erased_rows(path, erased)]
    if unmodified_paths:
        record.save(unmodified_paths, record.regular_paths, record.scenarios)
    return len(changed_paths)


def _describe_ids(dataset: Dataset, user_ids: Sequence[str]) -> list[str]:
    """Count the `user_ids` that the live release has, so that a mistyped id is noticed."""
    requested = ErasedUsers().add_ids(user_ids)
    line = f"Dataset {dataset.name}: users to erase: {len(requested):,}"
    if (live := dataset.get_live_release()) and live.directory.exists():
        paths = [live.lists, live.directory / "log/users.parquet"]
        tables = [pl.scan_parquet(path, glob=False).select("user_id") for path in paths]
        known_ids = pl.concat(tables).unique().collect().to_series()
        line += f", of which the live release held {requested.match_ids(known_ids).sum():,}"
    return [f"{line}."]


def _describe_unreached(datasets: Sequence[Dataset]) -> str:
    sources: list[str] = []
    for published in map(read_published_settings, datasets):
        tables = [published.get("test"), published.get("data", {}).get("users")]
        sources += filter(None, [*published.get("sources", ()), *tables])
    source_names = ", ".join(dict.fromkeys(sources))
    return (
        "Later runs drop these users' rows. Erase them yourself from:\n"
        f"  - the sources{f' ({source_names})' if sources else ''}\n"
        "  - Prefect's own logs and database\n"
        "  - files from dry runs and queries, copies of the lists, and backups"
    )
