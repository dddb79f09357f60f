"""A dataset's record of its runs, and the history page that shows it."""

from datetime import UTC, datetime
from pathlib import Path

from recmodels.lake.files import hold_lock, replace_atomically
from recmodels.lake.releases import Dataset
from recmodels.report.history import HistoryEntry, render_history
from recmodels.report.outcome import ReleaseSummary

HISTORY_PAGE = "history.html"
MAX_HISTORY_ENTRIES = 1000


def update_history(dataset: Dataset, entry: HistoryEntry | None = None) -> None:
    """Add `entry` or replace that of the same run, and rewrite the history page for the current reports."""
    with hold_lock(dataset.lock):
        entries_by_run = {stored["run"]: stored for stored in dataset.read_record("history").get("runs", ())}
        entries_by_run |= {entry["run"]: entry} if entry else {}
        entries = [entries_by_run[run] for run in sorted(entries_by_run)[-MAX_HISTORY_ENTRIES:]]
        if entry:
            dataset.write_record("history", {"runs": entries})
        if entries:
            linked_runs = {path.stem for path in dataset.list_reports()}
            html = render_history(dataset.name, entries, summarize_live_release(dataset), linked_runs)
            write_page(dataset.reports / HISTORY_PAGE, html)


def record_rollback(dataset: Dataset) -> None:
    live, run_id = dataset.get_live_release(), f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"
    update_history(
        dataset, {"run": run_id, "status": "rolled back", "release": live.number if live else None}
    )


def summarize_live_release(dataset: Dataset) -> ReleaseSummary | None:
    if (live := dataset.get_live_release()) is None:
        return None
    manifest = live.manifest
    return ReleaseSummary(
        live.name,
        live.number,
        model=manifest.get("model", ""),
        run=manifest.get("run", ""),
        source_number=live.source.number if "derived_from" in manifest else None,
        has_previous=bool(manifest.get("previous")),
    )


def write_page(path: Path, html: str) -> None:
    with replace_atomically(path) as temporary_path:
        # A file name that is not UTF-8 holds lone surrogates.
        temporary_path.write_text(html, "utf-8", errors="backslashreplace")
