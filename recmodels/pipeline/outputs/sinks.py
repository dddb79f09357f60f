"""Synchronization of the sinks with the live release.

A sink cannot join the transaction of the live pointer. Every command that may have moved the pointer therefore
ends by updating each sink that differs from it, which also catches up with any earlier failure.
"""

import logging
import time
from collections.abc import Callable, Sequence
from functools import cache, partial

from recmodels.errors import InputError, RecmodelsError
from recmodels.lake.erased import ErasedUsers
from recmodels.lake.files import hash_json, hold_lock
from recmodels.lake.releases import Dataset, Release, parse_release_number
from recmodels.locations.urls import STORE_SCHEMES, get_scheme, is_url
from recmodels.pipeline.outputs.output import read_scenario_lists
from recmodels.scenarios.spec import MAIN
from recmodels.serving.recommender import Recommender
from recmodels.settings import Settings
from recmodels.sinks.record import SinkRecord, SinkTarget
from recmodels.sinks.registry import create_sink
from recmodels.sinks.sink import Sink, SinkContent, SinkState
from recmodels.sources.objects import is_matched_by_url

RETRY_DELAYS_SECONDS: Sequence[float] = (1, 5, 30)
DRY_RUN_OWNER = "0" * 16
"""The owner of a sink that a dry run wrote, which any run may replace."""

logger = logging.getLogger("recmodels")


class SinkError(RecmodelsError):
    """A sink could not be updated to the live release."""


class ForeignSinkError(InputError):
    """A sink exists, and belongs to someone else."""


def check_sinks(settings: Settings, dataset: Dataset, force: bool) -> None:
    """Raise `InputError` if a sink of the run is invalid or foreign. One that is unreachable is only logged."""
    sinks = [_create_sink(target) for target in settings.sink_targets]
    owner = SinkRecord.read(dataset).owner if settings.publish else DRY_RUN_OWNER
    for index, sink in enumerate(sinks):
        sink.check_address()
        if get_scheme(sink.url) in STORE_SCHEMES:
            for source in filter(is_url, settings.sources):
                if is_matched_by_url(sink.url, source):
                    raise InputError(
                        f"{sink}: the source {source} would read this output; write it elsewhere"
                    )
        if sink in sinks[:index]:
            raise InputError(f"{sink}: two outputs name it")
    for sink in sinks:
        try:
            state = sink.read_state()
        except (RecmodelsError, OSError) as error:
            logger.warning("The output %s cannot be read now: %s", sink, _describe_error(sink.url, error))
        else:
            _check_owner(sink, state, owner, force and settings.publish)


def update_sinks(dataset: Dataset, force: bool = False, include_former: bool = False) -> list[str]:
    """Write the live lists to each outdated sink, with retries, and return the summary lines.

    `force` takes over another dataset's sinks. `include_former` also updates sinks that are no longer configured,
    if they hold a rolled-back release or erased users. Raises `SinkError` after all attempts at all sinks.
    """
    record = SinkRecord.read(dataset)
    targets = [*record.versions] if include_former else record.active_targets
    lines: dict[SinkTarget, str | None] = {}
    failures: dict[SinkTarget, Exception] = {}
    for delay_seconds in (0, *RETRY_DELAYS_SECONDS):
        if not targets:
            break
        time.sleep(delay_seconds)
        with hold_lock(dataset.lock):
            if (live := dataset.get_live_release()) is None:
                return []
            record, load_recommender = SinkRecord.read(dataset), cache(partial(_load_intact_release, live))
            for target in targets:
                try:
                    lines[target] = _update_sink(record, target, live, load_recommender, force)
                    failures.pop(target, None)
                except (RecmodelsError, OSError) as error:
                    if target in record.active_targets:
                        failures[target] = error
                        logger.warning("An output was not updated: %s", _describe_failure(target, error))
                    else:
                        lines[target] = f"A former output was not updated: {_describe_failure(target, error)}"
        targets = [target for target, error in failures.items() if not isinstance(error, ForeignSinkError)]
    if failures:
        causes = "".join(f"\n  - {_describe_failure(target, error)}" for target, error in failures.items())
        raise SinkError(
            f"release {live and live.name} is live, but these outputs still hold older lists:{causes}\n"
            "The next run updates them."
        )
    return [line for line in lines.values() if line]


def write_dry_run_sinks(settings: Settings, recommender: Recommender, release: Release) -> None:
    for target in settings.sink_targets:
        sink, scenario = _create_sink(target), target[1]
        state = sink.read_state()
        _check_owner(sink, state, DRY_RUN_OWNER, force=False)
        marker = _format_marker(DRY_RUN_OWNER, scenario)
        sink.replace_lists(SinkContent(recommender.lists(scenario), marker, [release.lists]), state)


def describe_sinks(targets: Sequence[SinkTarget]) -> list[str]:
    return [f"Lists: {_create_sink(target)}" for target in targets]


def _update_sink(
    record: SinkRecord,
    target: SinkTarget,
    live: Release,
    load_recommender: Callable[[], Recommender],
    force: bool,
) -> str | None:
    """Make the sink `target` hold the lists of `live`. Returns its summary line, or None if it is left alone."""
    version, written_version = (
        [live.name, ErasedUsers.read(record.dataset).digest],
        record.versions.get(target),
    )
    is_active, scenario = target in record.active_targets, target[1]
    if not is_active and written_version:
        is_rolled_back = parse_release_number(written_version[0]) > live.source.number
        if not is_rolled_back and written_version[1] == version[1]:
            return None
    sink, marker = _create_sink(target), _format_marker(record.owner, scenario)
    state = sink.read_state()
    if not is_active and not (state and state.marker == marker):
        return None
    _check_owner(sink, state, record.owner, force)
    if written_version != version or state != SinkState(marker, live.name):
        record.versions[target] = None  # unknown, if the process is killed during the write
        record.save()
        lists = read_scenario_lists(record.dataset, load_recommender(), scenario)
        sink.replace_lists(SinkContent(lists, marker, [live.lists]), state)
        record.versions[target] = version
        record.save()
    return f"Lists: {sink}"


def _load_intact_release(release: Release) -> Recommender:
    if not release.is_intact():
        raise InputError(f"{release.directory} is corrupt")
    return Recommender(release.directory)


def _create_sink(target: SinkTarget) -> Sink:
    address, scenario = target
    suffix = "" if scenario == MAIN else f"_{scenario.replace('-', '_')}"
    return create_sink(address, f"recommendations{suffix}")


def _format_marker(owner: str, scenario: str) -> str:
    return f"recmodels_{owner}_{hash_json(scenario)[:8]}"


def _check_owner(sink: Sink, state: SinkState | None, owner: str, force: bool) -> None:
    if state is None:
        return
    if state.marker is None:
        raise ForeignSinkError(
            f"{sink}: it exists, and recmodels did not create it. Name another, or delete it"
        )
    if not force and state.marker.split("_")[1] not in (owner, DRY_RUN_OWNER):
        if owner == DRY_RUN_OWNER:
            raise ForeignSinkError(f"{sink}: a dataset publishes to it, so a dry run may not replace it")
        raise ForeignSinkError(
            f"{sink}: it holds the lists of another dataset or lake, so the gate cannot compare with them. "
            "Select that dataset with `name` and `lake`, write elsewhere, or set `force` to replace it"
        )


def _describe_failure(target: SinkTarget, error: Exception) -> str:
    try:
        name = str(_create_sink(target))
    except InputError:  # the secret that holds the URL is missing
        name = target[0].url
    return f"{name}: {_describe_error(target[0].url, error).removeprefix(f'{name}: ')}"


def _describe_error(url: str, error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).removeprefix(f"{url}: ")
