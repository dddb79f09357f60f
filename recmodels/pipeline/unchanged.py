"""The shortcut for a run in which nothing has changed: it reads the cache, and computes nothing."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn, TextIO, TypeVar

from recmodels.errors import RecmodelsError
from recmodels.lake.journal import Journal
from recmodels.lake.layout import RUN_ID_PATTERN, list_entries
from recmodels.lake.published import read_published_settings, remove_locations
from recmodels.lake.releases import Dataset
from recmodels.locations.urls import is_url
from recmodels.pipeline.executor import Executor, StageCall
from recmodels.pipeline.run import logger
from recmodels.settings import Settings

R = TypeVar("R")

LARGE_INPUT_BYTES = 50_000_000
"""The total size of the input files above which it is too slow to verify their checksums twice."""


class _FullRunRequiredError(BaseException):
    """Not an `Exception`, to which `run_pipeline` would respond with a failure page and a stock refresh."""


class _CachedOnlyExecutor(Executor):
    """Aborts the run at a cache miss, at the gate, or when a stage call fails."""

    is_speculative = True

    def execute_call(self, call: StageCall[R]) -> R:
        journal = call.arguments[0].journal
        if call.label == "gate":  # only a new release or a dry run is checked
            self.prepare_build(journal)
        try:
            return call.call_function()
        except (RecmodelsError, OSError):  # the full run retries the call, and reports the error
            self.prepare_build(journal)

    def prepare_build(self, journal: Journal) -> NoReturn:
        # Clean-up would count the journal as one of the `keep.runs` newest runs.
        journal.path.unlink(missing_ok=True)
        raise _FullRunRequiredError


def run_if_unchanged(settings: Settings, log: TextIO) -> str | None:
    """Return the summary of `run_pipeline(settings)` if it keeps the live release and computes nothing.

    Such a run checks `stale_days`, repairs the outputs and writes its messages to `log`. Otherwise return None,
    and leave neither a journal nor a message.
    """
    if not _may_be_unchanged(settings):
        return None
    from recmodels.pipeline.graph import run_pipeline  # a slow import, which would delay a first run's server

    with _defer_messages(log) as messages:
        try:
            return run_pipeline(settings, executor=_CachedOnlyExecutor()).summary
        except _FullRunRequiredError:
            messages.truncate(0)
            return None


def _may_be_unchanged(settings: Settings) -> bool:
    """Whether the shortcut is worth trying, judged without reading the input files."""
    if not settings.publish or not settings.sources:
        return False
    if any(map(is_url, (*settings.sources, settings.test, *settings.data.table_locations.values()))):
        return False
    dataset = Dataset(settings.lake, settings.dataset)
    journals = list_entries(dataset.journals, RUN_ID_PATTERN)
    if not journals or dataset.get_live_release() is None:
        return False
    try:
        file_stats = [file.stat() for file in settings.list_input_files()]
        last_run_time = journals[-1].stat().st_mtime
    except (RecmodelsError, OSError):
        return False
    if sum(stat.st_size for stat in file_stats) <= LARGE_INPUT_BYTES:
        return True
    is_unmodified = all(stat.st_mtime <= last_run_time for stat in file_stats)
    return is_unmodified and remove_locations(settings.to_table()) == read_published_settings(dataset)


@contextmanager
def _defer_messages(log: TextIO) -> Iterator[io.StringIO]:
    """Yield a buffer that collects the library's INFO messages, and write its content to `log` on exit."""
    messages, level = io.StringIO(), logger.level
    handler = logging.StreamHandler(messages)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield messages
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)
        log.write(messages.getvalue())
