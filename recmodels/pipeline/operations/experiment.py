"""`recmodels experiment`: the arms of a dataset's experiment, compared on the events since it started."""

from collections.abc import Sequence

import polars as pl

from recmodels.data.log import Log
from recmodels.errors import InputError
from recmodels.experiments.analysis import ExperimentResult, analyze_experiment, list_intervals
from recmodels.experiments.outcomes import Activity, list_first_times
from recmodels.experiments.settings import ExperimentSettings
from recmodels.experiments.text import format_time
from recmodels.experiments.timeline import Timeline
from recmodels.lake.releases import Dataset, find_live_directory
from recmodels.options import format_unknown_name
from recmodels.pipeline.operations.status import read_current_log
from recmodels.serving.recommender import Recommender
from recmodels.settings import Settings


def measure_experiment(
    dataset: Dataset, name: str | None = None, overrides: Sequence[str] = (), sources: Sequence[str] = ()
) -> tuple[ExperimentResult, list[str]]:
    """Return the result of the latest version of the experiment `name` (default: the latest one), and notes.

    The events are those of `sources`, or else of the published ones, under the published settings and `overrides`.
    """
    timeline = Timeline.from_dataset(dataset)
    experiment = _select_experiment(timeline, name, dataset)
    intervals = list_intervals(timeline, experiment)
    if not intervals:
        raise InputError(
            f"experiment '{experiment.name}': each of its releases was rolled back, so no events count"
        )
    settings = Settings.from_published(dataset, overrides, sources=list(sources))
    # A window such as `since = "-90d"` would drop the start of a long experiment.
    log = read_current_log(
        dataset, settings.model_copy(update={"data": settings.data.model_copy(update={"since": None})})
    )
    release = Recommender(find_live_directory(dataset.lake, dataset.name))
    if log.reference_time is None or not release.bundle.log.has_time:
        raise InputError("an experiment's result requires a log with a time column: set data.time")
    if experiment.metric == "revenue" and "revenue" not in log.events.columns:
        raise InputError("experiment.metric is 'revenue', but the events have no prices: set data.price")
    listed_counts = None
    if release.experiment and release.experiment.digest == experiment.digest:
        listed_counts = dict(release.lists().unique("user_id")["arm"].value_counts().rows())
    activity = Activity.from_log(log, list_first_times(release.bundle.log))
    log_end = log.events.select(pl.col("time").to_physical().max()).item()
    result = analyze_experiment(experiment, intervals, activity, log_end, listed_counts)
    return result, _list_notes(timeline, result, log, is_live=listed_counts is not None)


def _select_experiment(timeline: Timeline, name: str | None, dataset: Dataset) -> ExperimentSettings:
    experiments = timeline.list_experiments()
    if not experiments:
        raise InputError(
            f"dataset '{dataset.name}' has published no experiment: add [experiment] to its config, and run"
        )
    for experiment in experiments:
        if name in (None, experiment.name):
            return experiment
    raise InputError(format_unknown_name("experiment", str(name), (other.name for other in experiments)))


def _list_notes(timeline: Timeline, result: ExperimentResult, log: Log, is_live: bool) -> list[str]:
    experiment, digest = result.experiment, result.experiment.digest
    periods = [period for period in timeline.periods if period.digest == digest]
    rollback_count = sum(period.is_rolled_back for period in periods)
    version_count = sum(other.name == experiment.name for other in timeline.list_experiments())
    change_times = [period.start for period in periods if period.control != periods[0].control]
    log_start = log.events.select(pl.col("time").to_physical().min()).item()
    notes = [] if is_live else ["The live release does not have this experiment."]
    if version_count > 1:
        notes.append(
            "The arms, shares or salt have changed. Events under the other definitions do not count."
        )
    if rollback_count:
        notes.append(
            f"Events do not count for {rollback_count} of {len(periods)} releases, which were rolled back."
        )
    if change_times:
        notes.append(
            f"The current settings changed at {format_time(change_times[0])}. The result covers both versions."
        )
    if log_start > result.start:
        notes.append(
            f"The events start at {format_time(log_start)}. Any earlier ones are missing from the result."
        )
    return notes
