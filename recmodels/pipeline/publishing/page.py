"""The page that every run writes: first when it starts, and again with its outcome."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from recmodels.errors import InputError, RecmodelsError
from recmodels.gate import GateBlockedError
from recmodels.lake.artifacts import Lake
from recmodels.lake.erased import ErasedUsers
from recmodels.lake.releases import Release
from recmodels.locations.secrets import scrub_secrets
from recmodels.pipeline.publishing.history import (
    HISTORY_PAGE,
    summarize_live_release,
    update_history,
    write_page,
)
from recmodels.pipeline.run import Run, logger
from recmodels.report import Report, RunOutcome, render_page, render_report
from recmodels.report.erasure import redact_page
from recmodels.report.history import HistoryEntry, RunMetrics, collect_run_metrics
from recmodels.report.markdown import format_outcome_markdown
from recmodels.report.outcome import ReleaseSummary


class RunPage:
    """Collects the outcome and the report of `run` while its stages execute."""

    def __init__(self, run: Run) -> None:
        self.path = run.dataset.reports / f"{run.id}.html"
        self.outcome = RunOutcome(dataset=run.dataset.name, run=run.id, status="unfinished")
        self._dataset, self._start_time = run.dataset, time.monotonic()
        self._report_html = ""
        self._metrics: RunMetrics | None = None

    def update_outcome(self, **fields: Any) -> None:
        self.outcome = replace(self.outcome, **fields)

    def add_report(self, report: Report) -> None:
        self._report_html, self._metrics = render_report(report), collect_run_metrics(report)

    def write_release_copy(self, release: Release, model: str) -> None:
        """Write the page that `release` stores. It has no links, because a release is self-contained."""
        has_previous = self._dataset.get_live_release() is not None
        summary = ReleaseSummary(release.name, release.number, model, self.outcome.run, None, has_previous)
        write_page(release.report, render_page(replace(self.outcome, live=summary), self._report_html))

    def save(self) -> None:
        """Write the page and its history entry. A failure is only logged, so that it hides no outcome."""
        try:
            with Lake(self._dataset.lake).hold_shared_lock():
                self.update_outcome(live=summarize_live_release(self._dataset))
                write_page(self.path, self._render_redacted_page())
                update_history(self._dataset, self._build_history_entry())
        except (RecmodelsError, OSError) as error:
            logger.warning("The report %s was not written: %s", self.path, error)

    def _render_redacted_page(self) -> str:
        """An error may quote an erased user's row, and an erasure may have run since the report was added."""
        html = render_page(self.outcome, self._report_html, self._list_links())
        with suppress(InputError):  # with a corrupt record of erasures, the run fails before it reads the log
            if erased_users := ErasedUsers.read(self._dataset):
                return redact_page(html, erased_users)
        return html

    def _list_links(self) -> dict[str, str]:
        links, live = {"History": HISTORY_PAGE}, self.outcome.live
        if live and live.run != self.outcome.run and self.path.with_stem(live.run or "-").exists():
            links[f"Report of release {live.number}"] = f"{live.run}.html"
        return links

    def _build_history_entry(self) -> HistoryEntry:
        outcome = self.outcome
        release_number = outcome.live.number if outcome.live else None
        entry: HistoryEntry = {"run": outcome.run, "status": outcome.status, "release": release_number}
        if outcome.status != "unfinished":
            entry["seconds"] = round(time.monotonic() - self._start_time, 1)
        if self._metrics:
            entry["metrics"] = self._metrics
            entry["blocking_checks"] = [check["name"] for check in outcome.blocking_checks]
        return entry


@contextmanager
def record_outcome(run: Run) -> Iterator[RunPage]:
    """Save the run's page on entry, which is what a killed run leaves, and again on exit."""
    page = RunPage(run)

    def save_outcome() -> None:
        page.save()
        run.executor.show_markdown("outcome", page.outcome.headline, format_outcome_markdown(page.outcome))

    if not run.executor.is_speculative:
        page.save()
        run.executor.show_report(page.path)
    try:
        yield page
    except GateBlockedError:
        page.update_outcome(status="blocked", notes=list(map(scrub_secrets, page.outcome.notes)))
        save_outcome()
        raise
    except Exception as error:
        is_expected = isinstance(error, RecmodelsError | OSError)
        message = str(error) if is_expected else f"{type(error).__name__}: {error}"
        page.update_outcome(status="failed", error=scrub_secrets(message), notes=())
        save_outcome()
        logger.info("Report: %s", page.path)
        raise
    save_outcome()
