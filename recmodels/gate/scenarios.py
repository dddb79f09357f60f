"""Checks of the scenarios besides the main one. They ignore the rules, under which a list may validly be empty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from recmodels.evaluation.results import Result
from recmodels.gate.lists import check_finite_scores
from recmodels.gate.live import LiveRelease
from recmodels.gate.quality import check_quality_against_baseline
from recmodels.gate.settings import GateSettings
from recmodels.gate.verdict import Check, Outcome, build_check
from recmodels.scenarios.spec import ScenarioSpec


@dataclass(frozen=True)
class ScenarioProposal:
    name: str
    spec: ScenarioSpec
    lists: pl.DataFrame
    candidates: Mapping[str, float]
    """The result of `Lister.measure_candidates`."""
    results: Sequence[Result]
    """Those of the scenario's scorer and of its baseline; empty if the split has no holdout."""
    is_baseline: bool


def check_scenario(
    proposal: ScenarioProposal, live: LiveRelease | None, settings: GateSettings
) -> list[Check]:
    """Return the checks of `proposal`, whose names start with the scenario's name."""
    prefix = f"{proposal.name}: "
    checks = [
        _check_filled_lists(f"{prefix}Filled lists", proposal),
        check_finite_scores(proposal.lists, f"{prefix}Finite scores"),
        _check_candidates(f"{prefix}Candidates", proposal, live, settings),
    ]
    name = f"{prefix}Quality against the baseline"
    if proposal.is_baseline:
        return [*checks, build_check(name, "skipped", "the baseline won on validation, so it is published")]
    scorer, baseline = proposal.results or (None, None)
    # A scenario that the live release lacks is judged like a first release.
    known_live = live if live and live.find_check(name) else None
    return [*checks, check_quality_against_baseline(name, scorer, baseline, known_live, settings)]


def _check_filled_lists(name: str, proposal: ScenarioProposal) -> Check:
    key_column = proposal.spec.traits.key_column
    filled_count = proposal.lists[key_column].n_unique()
    detail = f"{filled_count:,} of {proposal.candidates['key_count']:,} values of {key_column} have a list"
    return build_check(name, "passed" if filled_count else "reported", detail)


def _check_candidates(
    name: str, proposal: ScenarioProposal, live: LiveRelease | None, settings: GateSettings
) -> Check:
    """Block if the keys, the share of them with candidates, or the distinct candidates have collapsed."""
    spec, current = proposal.spec, proposal.candidates
    identity = [spec.type, spec.k, spec.lists.keep_seen, proposal.is_baseline]
    previous = live.get_state(name) if live else {}
    detail = _describe_candidates(current)
    outcome: Outcome = "skipped"
    if previous.get("identity", [None])[:-1] == identity[:-1]:
        detail += f"; in the live release, {_describe_candidates(previous)}"
        # The baseline and the scorer differ in coverage, and either can win on any day.
        keys = ["key_count", "filled_share", *(["coverage"] if previous["identity"] == identity else [])]
        outcome = "passed"
        if any(current[key] < settings.collapse * previous[key] for key in keys):
            outcome = "reported" if spec.traits.lists_new_items else "blocked"
    return build_check(name, outcome, detail, identity=identity, **current)


def _describe_candidates(statistics: Mapping[str, float]) -> str:
    return (
        f"{statistics['filled_share']:.0%} of {statistics['key_count']:,} keys have candidates, "
        f"and sampled lists hold {statistics['coverage']:,} distinct ones"
    )
