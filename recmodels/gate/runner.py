"""The gate's entry points: the checks of a full run, and those of a catalogue refresh."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from recmodels.data.log import Log
from recmodels.data.settings import DataSettings
from recmodels.evaluation.results import Result
from recmodels.gate.catalogue import check_catalogue, check_filters
from recmodels.gate.data import check_data
from recmodels.gate.lists import check_coverage, check_filled_lists, check_finite_scores
from recmodels.gate.live import LiveRelease
from recmodels.gate.quality import check_evaluation, check_quality, check_quality_against_baseline
from recmodels.gate.scenarios import ScenarioProposal, check_scenario
from recmodels.gate.settings import GateSettings
from recmodels.gate.verdict import Verdict, build_verdict
from recmodels.scenarios.settings import ListSettings


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """The lists that a run would publish, with their input data and evaluation results."""

    events: Log
    """All classified events."""
    log: Log
    """The positives in `events`, on which the winner was refitted."""
    catalogue: pl.DataFrame
    lists: pl.DataFrame
    data: DataSettings
    filters: ListSettings
    winner: str
    results: Sequence[Result]
    """Evaluation results. They include `winner` and `trending`, unless no model was evaluated."""
    incumbent: Result | None = None
    """Result of the live release's model and settings on this run's split; None if the settings are unchanged."""
    scenarios: Sequence[ScenarioProposal] = ()
    """The scenarios besides the main one."""


def run_gate(proposal: Proposal, live: LiveRelease | None, settings: GateSettings) -> Verdict:
    """Run all checks on `proposal` and return a JSON-serializable verdict. `live` is None for a first release."""
    log, lists, catalogue, data = proposal.log, proposal.lists, proposal.catalogue, proposal.data
    results_by_name = {result.name: result for result in proposal.results}
    winner = results_by_name.get(proposal.winner)
    all_filters = [proposal.filters, *(scenario.spec.lists for scenario in proposal.scenarios)]
    checks = [
        *check_data(log, proposal.events, live, data, settings),
        *(check_catalogue(catalogue, log.ids.items, lists, live, data, settings) if live else ()),
        *check_filters(catalogue, all_filters, live),
        check_filled_lists(lists, log, live, settings, proposal.filters.active_days),
        check_finite_scores(lists),
        check_coverage(lists, winner, live, settings),
        check_evaluation(winner, log, live),
    ]
    if proposal.winner != "trending":
        trending = results_by_name.get("trending")
        checks.append(
            check_quality_against_baseline("Quality against trending", winner, trending, live, settings)
        )
    if proposal.incumbent:
        name = "Quality against the live settings"
        checks.append(check_quality(name, winner, proposal.incumbent, settings, accepted_ratio=1))
    for scenario in proposal.scenarios:
        checks += check_scenario(scenario, live, settings)
    return build_verdict(checks)


def run_catalogue_gate(
    catalogue: pl.DataFrame, lists: pl.DataFrame, live: LiveRelease, settings: GateSettings
) -> Verdict:
    """Check a newer `catalogue` and the `lists` that the live model generates with it."""
    checks = [
        *check_catalogue(catalogue, live.log.ids.items, lists, live, DataSettings(), settings),
        check_filled_lists(lists, live.log, live, settings, live.filters.active_days),
        check_finite_scores(lists),
        check_coverage(lists, None, live, settings),
    ]
    return build_verdict(checks)
