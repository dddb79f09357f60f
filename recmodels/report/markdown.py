"""The outcome, the gate's checks and the leaderboard as Markdown, for the Prefect UI."""

import re
from collections.abc import Iterable, Sequence

from recmodels.evaluation.leaderboard import Row, build_leaderboard_table, format_leaderboard_note
from recmodels.evaluation.results import Result
from recmodels.gate import Verdict, sort_checks
from recmodels.report.outcome import RunOutcome, describe_live_release


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with the characters escaped that are markup inside a paragraph or a cell."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def format_outcome_markdown(outcome: RunOutcome) -> str:
    """The error of a failed run is omitted: it may quote the log's rows, and erasure cannot reach an artifact."""
    blocks = [f"## {outcome.headline}", escape_markdown(describe_live_release(outcome.live, outcome.run))]
    blocks += map(escape_markdown, outcome.notes)
    causes = [f"{check['name']}: {check['detail']}" for check in outcome.blocking_checks]
    causes += ["See the run's log or its report."] if outcome.error else []
    for title, lines in (
        ("Cause", list(map(escape_markdown, causes))),
        ("Next step", outcome.list_next_steps()),
    ):
        if lines:
            blocks += [f"### {title}", "\n".join(f"- {line}" for line in lines)]
    return "\n\n".join(blocks)


def format_gate_markdown(verdict: Verdict) -> str:
    rows = []
    for check in sort_checks(verdict):
        outcome = "**blocked**" if check["outcome"] == "blocked" else check["outcome"]
        rows.append([outcome, escape_markdown(check["name"]), escape_markdown(check["detail"])])
    return _format_table([["outcome", "check", "detail"], [":--"] * 3, *rows])


def format_leaderboard_markdown(
    results: Sequence[Result], winner: str, earlier_rows: Sequence[Row] = (), unit: str = "users"
) -> str:
    header, rows = build_leaderboard_table(results, earlier_rows)
    alignments = [":--", *["--:"] * (len(header) - 1)]
    marked_rows = [
        [("**{}** (winner)" if name == winner else "{}").format(escape_markdown(name)), *cells]
        for name, *cells in rows
    ]
    return f"{_format_table([header, alignments, *marked_rows])}\n\n{format_leaderboard_note(results, unit)}"


def _format_table(rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
