"""How a run ended, in the words that its page, the history page and the Prefect UI share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from recmodels.gate import Check, Verdict

Status = Literal[
    "published", "forced", "blocked", "dry run", "unchanged", "failed", "stopped", "unfinished", "rolled back"
]
HEADLINES: dict[Status, str] = {
    "published": "Published: the new lists are live",
    "forced": "Forced: the new lists are live, although the gate objected",
    "blocked": "Blocked: the new lists did not go live",
    "dry run": "Dry run: nothing was published",
    "unchanged": "Unchanged: there was nothing to publish",
    "failed": "Failed: the run ended with an error",
    "stopped": "Stopped early: nothing was published",
    "unfinished": "Unfinished: the run is in progress, or was killed",
}
REMEDIES = {
    "Live release": "Restore the lake's releases from a backup.",
    "Filters": "Correct the category's name in the settings, or restore the category in the catalogue.",
    "Catalogue |Stock|Column '|Filled lists": (
        "Compare the catalogue with its previous export, and restore the missing rows, columns or stock."
    ),
    "Quality against |Coverage|Finite scores|Candidates": (
        "Undo any recent change of the settings, and compare the models in the leaderboard."
    ),
    "": "Compare the log with its previous export, and restore the missing or changed files, columns or ids.",
}
"""The next step for a blocking check, by the first pattern that occurs in its name."""
TUNED_STEP = "To reject the settings that `tune` proposed, delete `tuned.json` in the dataset's directory."
FORCE_STEP = "If the change is intended, run again with `force` to publish these lists."
ROLLBACK_STEP = "If these lists are wrong, `rollback` makes the previous release live again."


@dataclass(frozen=True)
class ReleaseSummary:
    name: str
    number: int
    model: str = ""
    """Empty, as is `run`, if the manifest is corrupt."""
    run: str = ""
    """The id of the run that trained the model."""
    source_number: int | None = None
    """The release from which a stock refresh derived this one."""
    has_previous: bool = False


@dataclass(frozen=True, kw_only=True)
class RunOutcome:
    dataset: str
    run: str
    status: Status
    live: ReleaseSummary | None = None
    """The release that was live when the run ended."""
    verdict: Verdict | None = None
    error: str = ""
    notes: Sequence[str] = ()
    has_tuned_settings: bool = False
    """Whether the run is the first to use the settings that `tune` proposed."""

    @property
    def headline(self) -> str:
        return HEADLINES[self.status]

    @property
    def blocking_checks(self) -> list[Check]:
        return self.select_checks("blocked")

    def select_checks(self, outcome: str) -> list[Check]:
        checks = self.verdict["checks"] if self.verdict else []
        return [check for check in checks if check["outcome"] == outcome]

    def list_next_steps(self) -> list[str]:
        """Return sentences without user text, in which backticks delimit the names of parameters and commands."""
        match self.status:
            case "blocked":
                remedies = dict.fromkeys(find_remedy(check["name"]) for check in self.blocking_checks)
                return [*remedies, *([TUNED_STEP] if self.has_tuned_settings else []), FORCE_STEP]
            case "failed":
                return ["Correct the cause, and run again. The finished stages are reused."]
            case "unfinished":
                return ["Reload this page. If the run is over, check the memory limit, and run again."]
            case "forced" if self.live and self.live.has_previous:
                return [ROLLBACK_STEP]
        return []


def describe_live_release(live: ReleaseSummary | None, run_id: str | None = None) -> str:
    """Say which release is live, on the page of the run `run_id`."""
    if live is None:
        return "No release is live."
    if not live.model:
        return f"The live release is number {live.number}, but its manifest is corrupt."
    origin = "by this run" if live.run == run_id else f"on {format_time(live.name.partition('-')[2])}"
    stock = f" It is release {live.source_number} with newer stock." if live.source_number else ""
    return f"The live release is number {live.number} ({live.model}), published {origin}.{stock}"


def find_remedy(check_name: str) -> str:
    return next(remedy for pattern, remedy in REMEDIES.items() if re.search(pattern, check_name))


def format_time(time: str) -> str:
    """Format `time`, a run id or another ISO 8601 time in UTC, to the minute."""
    return f"{datetime.fromisoformat(time):%Y-%m-%d %H:%M} UTC"
