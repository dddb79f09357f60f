"""The checks that a run must pass before publishing. This package does not import torch."""

from recmodels.gate.data import check_data
from recmodels.gate.live import LiveRelease
from recmodels.gate.performance import (
    format_live_performance,
    get_expected_recall,
    measure_live_performance,
)
from recmodels.gate.runner import Proposal, run_catalogue_gate, run_gate
from recmodels.gate.scenarios import ScenarioProposal
from recmodels.gate.settings import GateSettings
from recmodels.gate.verdict import Check, GateBlockedError, Verdict, format_block_reasons, sort_checks

__all__ = [
    "Check",
    "GateBlockedError",
    "GateSettings",
    "LiveRelease",
    "Proposal",
    "ScenarioProposal",
    "Verdict",
    "check_data",
    "format_block_reasons",
    "format_live_performance",
    "get_expected_recall",
    "measure_live_performance",
    "run_catalogue_gate",
    "run_gate",
    "sort_checks",
]
