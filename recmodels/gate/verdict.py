"""Check results and the gate's verdict, as JSON-serializable dictionaries."""

from collections.abc import Iterable
from typing import Any, Literal, NotRequired, TypedDict, get_args

from recmodels.errors import RecmodelsError

Outcome = Literal["blocked", "reported", "passed", "skipped"]
"""By descending severity. `reported` is a warning: the check detected a regression that does not block publishing."""


class Check(TypedDict):
    name: str
    outcome: Outcome
    detail: str
    state: NotRequired[dict[str, Any]]
    """Values that the same check reads in the next run, if this run is published."""


class Verdict(TypedDict):
    passed: bool
    checks: list[Check]


class GateBlockedError(RecmodelsError):
    """The gate rejected the run's release candidate."""


def build_check(name: str, outcome: Outcome, detail: str, **state: Any) -> Check:
    return {"name": name, "outcome": outcome, "detail": detail, "state": state}


def build_verdict(checks: Iterable[Check]) -> Verdict:
    checks = list(checks)
    return {"passed": all(check["outcome"] != "blocked" for check in checks), "checks": checks}


def sort_checks(verdict: Verdict) -> list[Check]:
    """Return the checks of `verdict` by descending severity."""
    return sorted(verdict["checks"], key=lambda check: get_args(Outcome).index(check["outcome"]))


def format_block_reasons(verdict: Verdict) -> str:
    """Return one `name: detail` line per blocked check in `verdict`."""
    blocked_checks = [check for check in verdict["checks"] if check["outcome"] == "blocked"]
    return "\n".join(f"{check['name']}: {check['detail']}" for check in blocked_checks)
