"""Synchronization of the output files with the live release's lists."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

import polars as pl

from recmodels.errors import InputError
from recmodels.lake.files import commit_path
from recmodels.lake.outputs import OutputRecord
from recmodels.lake.releases import Dataset, Release, parse_release_number
from recmodels.scenarios.spec import MAIN
from recmodels.serving.bundle import read_specs
from recmodels.serving.recommender import Recommender
from recmodels.settings import Settings
from recmodels.sinks.destinations import check_not_published, is_foreign_output
from recmodels.sinks.files import read_release_name, stage_lists


def check_ownership(settings: Settings, dataset: Dataset, force: bool) -> None:
    """Raise `InputError` if the run would overwrite published lists that its gate does not compare with."""
    for output in settings.scenario_by_output:
        if not settings.publish:
            check_not_published(output, settings.lake)
        if not force and is_foreign_output(output, dataset):
            raise InputError(
                f"{output}: this file contains release {read_release_name(output)} of another dataset, so the gate "
                f"of '{dataset.name}' in {dataset.lake} cannot compare with it. Select that dataset with `name` "
                "and `lake`, write elsewhere (or nowhere, with output=none), or set `force` to replace it"
            )


def select_restored_outputs(dataset: Dataset, configured: Sequence[Path], target: Release) -> dict[Path, str]:
    """Return the scenario of each output to rewrite when a rollback or a stock refresh makes `target` live."""
    record, live = OutputRecord.read(dataset), dataset.get_live_release() or target

    def has_replaced_release(path: Path) -> bool:
        name = read_release_name(path)
        is_replaced = name and parse_release_number(name) >= min(live.number, target.number + 1)
        return bool(is_replaced) and (record.checksums[path] is None or record.is_unmodified(path))

    paths = [*filter(has_replaced_release, record.checksums), *record.regular_paths, *configured]
    scenarios = dict.fromkeys(paths, MAIN) | dict(record.scenarios)
    unique_paths = {path.resolve(): path for path in [*paths, *record.scenarios]}.values()
    return {path: scenarios[path] for path in unique_paths if not is_foreign_output(path, dataset)}


@contextmanager
def stage_outputs(
    dataset: Dataset, release: Release, outputs: Mapping[Path, str], configured: Sequence[Path] | None = None
) -> Iterator[None]:
    """Write each scenario's lists to a temporary file for its path in `outputs`, and rename the files on exit.

    The caller holds the dataset's lock. If `configured` is given, it updates the record of regular outputs.
    """
    record = OutputRecord.read(dataset)
    regular, scenarios = record.regular_paths, record.scenarios
    if configured is not None:
        scenarios = {path: name for path, name in outputs.items() if name != MAIN}
        regular = record.select_regular_paths(configured, [path for path in outputs if path not in scenarios])
    outdated = [
        path
        for path, name in outputs.items()
        if read_release_name(path) != release.name
        or not record.is_unmodified(path)
        or record.scenarios.get(path, MAIN) != name
    ]
    with ExitStack() as stack:
        temporary_paths, recommender = {}, cache(partial(Recommender, release.directory))
        for path in outdated:
            lists = read_scenario_lists(dataset, recommender(), outputs[path])
            temporary_paths[path] = stack.enter_context(stage_lists(lists, path, [release.lists]))
        yield
        for path, temporary_path in temporary_paths.items():
            try:
                commit_path(temporary_path, path.resolve())
            except OSError as error:
                raise OSError(
                    error.errno,
                    f"release {release.name} is live, but {path} still contains older lists ({error.strerror}). "
                    "Fix the cause and run again to update it",
                ) from None
    if outputs or record.scenarios:
        record.save(list(outputs), regular, scenarios)


def read_scenario_lists(dataset: Dataset, recommender: Recommender, name: str) -> pl.DataFrame:
    """Return the lists of the scenario `name`, or only their columns if the release predates that scenario."""
    if name in recommender.scenarios:
        return recommender.lists(name)
    releases = (release for release in reversed(dataset.list_releases()) if release.is_intact())
    source = next((release for release in releases if name in read_specs(release.directory)), None)
    return (Recommender(source.directory).lists(name) if source else recommender.lists()).clear()
