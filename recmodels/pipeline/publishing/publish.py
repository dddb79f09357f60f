"""Writing a release candidate as a release, or as the output of a dry run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from recmodels.lake.files import create_temporary_directory, hold_lock
from recmodels.lake.published import save_published_settings
from recmodels.lake.releases import Release
from recmodels.pipeline.outputs.output import stage_outputs
from recmodels.pipeline.outputs.sinks import write_dry_run_sinks
from recmodels.pipeline.recommendation.candidate import ReleaseCandidate
from recmodels.pipeline.run import Run
from recmodels.serving.recommender import Recommender
from recmodels.sinks.files import write_lists
from recmodels.sinks.record import SinkRecord


@dataclass(frozen=True)
class PublishResult:
    release: Release
    cached: bool = False


def publish_candidate(
    run: Run,
    candidate: ReleaseCandidate,
    manifest: dict[str, Any],
    write_report: Callable[[Release], object],
    expected_pointer: dict[str, str],
) -> PublishResult:
    """Make `candidate` live. `expected_pointer` is the dataset's pointer at the time of the gate's checks."""

    def write_files(directory: Path) -> None:
        candidate.write_release(directory)
        write_report(Release(directory))

    release = run.dataset.publish_release(
        write_files, manifest, expected_pointer, partial(_stage_run_outputs, run)
    )
    save_published_settings(run.dataset, run.settings.to_table(), release)
    return PublishResult(release)


def keep_live_release(run: Run) -> PublishResult:
    """Rewrite outdated outputs and save the run's settings, without moving the live pointer."""
    dataset, settings = run.dataset, run.settings
    with hold_lock(dataset.lock):
        live = dataset.get_live_release()
        assert live
        with _stage_run_outputs(run, live):
            save_published_settings(dataset, settings.to_table(), None if dataset.is_rolled_back() else live)
    return PublishResult(live, cached=True)


@contextmanager
def _stage_run_outputs(run: Run, release: Release) -> Iterator[None]:
    """Stage the run's output files, and record its sinks for `update_sinks` once `release` is live."""
    with stage_outputs(
        run.dataset, release, run.settings.scenario_by_output, run.settings.configured_outputs
    ):
        yield
        SinkRecord.read(run.dataset).activate_targets(run.settings.sink_targets)


def write_dry_run(run: Run, candidate: ReleaseCandidate) -> None:
    with create_temporary_directory(run.lake.root / "artifacts") as directory:
        temporary_release = Release(directory / "dry-run")
        candidate.write_release(temporary_release.directory)
        recommender = Recommender(temporary_release.directory)
        for path, name in run.settings.scenario_by_output.items():
            write_lists(recommender.lists(name), path, [temporary_release.lists])
        write_dry_run_sinks(run.settings, recommender, temporary_release)
