"""Checks that an output path does not overwrite an input, a lake file or another dataset's output."""

from collections.abc import Iterable
from pathlib import Path

from recmodels.data.paths import find_files
from recmodels.data.settings import TABLE_KEYS
from recmodels.errors import InputError
from recmodels.lake.artifacts import Lake
from recmodels.lake.outputs import OutputRecord, contains_path
from recmodels.lake.published import read_published_settings
from recmodels.lake.releases import Dataset
from recmodels.sinks.files import read_release_name


def check_not_input(output: Path, input_patterns: Iterable[str], lake: Path) -> None:
    """Raise `InputError` if `output` matches `input_patterns`, a published input, or a file of `lake`."""
    target, patterns = output.resolve(), list(input_patterns)
    if target.is_file() and read_release_name(output) is None:
        patterns += list_published_inputs(lake)
    if any(_is_matched_by_pattern(target, pattern) for pattern in patterns):
        raise InputError(f"{output}: the output path matches an input file or pattern; write it elsewhere")
    # With `lake = "."`, a file directly in `reports/` or `artifacts/` may be the user's own.
    if Lake(lake).is_managed_path(target.parent.parent):
        raise InputError(
            f"{output}: the output path is in a directory managed by the lake {lake}; write it elsewhere"
        )


def list_published_inputs(lake: Path) -> list[str]:
    """Return the input paths and globs in the published settings of all datasets in `lake`."""
    patterns: list[str] = []
    for dataset in Dataset.list_readable(lake):
        published = read_published_settings(dataset)
        table_paths = [published.get("data", {}).get(key) for key in TABLE_KEYS]
        patterns += filter(None, [*published.get("sources", ()), published.get("test"), *table_paths])
    return patterns


def check_not_published(output: Path, lake: Path) -> None:
    """Raise `InputError` if a dataset in `lake` publishes to `output`. Applies to dry runs and queries."""
    for dataset in Dataset.list_readable(lake):
        record = OutputRecord.read(dataset)
        if output in record or contains_path(record.originals, output):
            raise InputError(
                f"{output}: dataset '{dataset.name}' publishes to this file, so only a publish or a rollback "
                "may replace it; write it elsewhere"
            )


def is_foreign_output(output: Path, dataset: Dataset) -> bool:
    """Return whether `output` holds lists published by a dataset other than `dataset`."""
    record, release_name = OutputRecord.read(dataset), read_release_name(output)
    if release_name is None:
        return False
    if contains_path(record.originals, output):
        return True
    release_names = [release.name for release in dataset.list_releases()]
    return release_name not in release_names and not record.is_unmodified(output)


def _is_matched_by_pattern(target: Path, pattern: str) -> bool:
    """Return whether `pattern` (a file, directory or glob) matches `target`, which need not exist."""
    resolved = Path(pattern).resolve()
    for path in (target, *target.parents):
        if path == resolved or (len(path.parts) == len(resolved.parts) and path.match(str(resolved))):
            return True
    try:
        return target.exists() and contains_path(find_files([pattern]), target)  # through a symlink
    except InputError:
        return False
