"""The stage calls that check a run's sinks before it starts, and update them when it ends."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from recmodels.errors import RecmodelsError
from recmodels.pipeline.operations.erasure import hold_erased_lake
from recmodels.pipeline.outputs.sinks import SinkError, check_sinks, describe_sinks, update_sinks
from recmodels.pipeline.run import Run
from recmodels.pipeline.stages import Stage
from recmodels.sinks.record import SinkRecord


@contextmanager
def update_sinks_on_exit(run: Run, until: Stage, force: bool) -> Iterator[list[str]]:
    """Wrap a run that stops after `until`. The yielded list receives the summary lines on exit."""
    settings, lines = run.settings, list[str]()
    if until != "publish":
        yield lines
        return
    if settings.sink_targets:
        run.call_stage("check_sinks", _check_run_sinks, force)
    try:
        yield lines
    except (RecmodelsError, OSError):
        # A failed run may have refreshed the stock. Its own error takes precedence, and a sink's is logged.
        if settings.publish and SinkRecord.read(run.dataset).active_targets:
            with suppress(SinkError):
                run.call_stage("update_sinks", _update_run_sinks, False)
        raise
    if not settings.publish:
        lines += describe_sinks(settings.sink_targets)
    elif settings.sink_targets:
        lines += run.call_stage("update_sinks", _update_run_sinks, force)


def _check_run_sinks(run: Run, force: bool) -> None:
    check_sinks(run.settings, run.dataset, force)


def _update_run_sinks(run: Run, force: bool) -> list[str]:
    with hold_erased_lake(run.dataset):
        return update_sinks(run.dataset, force)
