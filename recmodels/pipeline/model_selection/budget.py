"""The conversion of `budget_minutes` to limits on each fit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from recmodels.pipeline.fits.plan import ModelSpec
from recmodels.pipeline.fits.train import FittedModel
from recmodels.pipeline.model_selection import work
from recmodels.pipeline.model_selection.work import LogSize
from recmodels.pipeline.run import Run

MIN_FIT_SHARE = 0.1
"""The share of the budget that fits get even if the other stages use all of it."""
MIN_CUTOFF_SHARE = 0.25
WIDE_NODE_COUNT, WIDE_DIMENSIONS = 250_000, 64
"""With more users and items than this, vectors have at most these dimensions, which bounds the memory."""
SUBGRAPH_USERS = 50_000
"""With more users, a budget affords too few steps on the full graph."""
SHORT_HISTORY = 30
"""With shorter histories on average, a transformer gains nothing from a second layer."""
SAMPLED_SCORES, MIN_SAMPLED_USERS, MIN_EVALUATED_USERS = 60_000_000, 1000, 3000
MIN_GAIN, GAIN_PER_BUDGET, GAIN_PER_UNIT = 0.0002, 0.02, 0.0003
"""The loss, in nats per target, that a member must save: if free, for all of `fit_work`, and for each unit of work."""
REFIT_SHARE, MIN_CONTINUED_WORK = 1 / 3, 1.5
"""A refit continues for this share of the selected epochs, unless repeating them all costs less than this."""

Limits = dict[str, Any]
"""Settings that override those of a model's spec."""


@dataclass(frozen=True)
class Budget:
    size: LogSize
    """The size of the train part."""
    minutes: float
    fit_work: float
    """The work that is available to the members' fits and refits."""
    overrides: Mapping[str, Mapping[str, Any]]
    """The user's and the tuned settings by model, which no limit replaces."""

    @classmethod
    def from_size(cls, run: Run, size: LogSize) -> Self:
        overrides = run.settings.merge_tuned(run.dataset.read_record("tuned"))
        fixed_work = sum(work.estimate_fixed_stages(size).values())
        if (minutes := run.settings.budget_minutes) is None:
            fit_work = work.get_default_fit_work(size)
            return cls(size, (fixed_work + fit_work) / 60, fit_work, overrides)
        return cls(size, minutes, max(60 * minutes - fixed_work, MIN_FIT_SHARE * 60 * minutes), overrides)

    @property
    def selection_users(self) -> int:
        """The maximum number of users that a fit takes from each half of validation."""
        return max(SAMPLED_SCORES // self.size.item_count, MIN_SAMPLED_USERS)

    @property
    def evaluation_users(self) -> int:
        """The maximum number of users on which a model is evaluated, in validation and in test."""
        return max(2 * self.selection_users, MIN_EVALUATED_USERS)

    def estimate_epoch(self, spec: ModelSpec) -> float:
        return work.estimate_epoch(replace(spec, settings=spec.settings | self._limit_size(spec)), self.size)

    def limit_network(self, spec: ModelSpec, units: float) -> Limits:
        """The limits under which the network `spec` trains for `units` of work, and at least one epoch."""
        pair_budget = max(1, round(units / self.estimate_epoch(spec))) * self.size.pair_count
        limits = {"pair_budget": min(pair_budget, spec.settings["pair_budget"])}
        if "epochs" in self.overrides.get(spec.name, {}):
            limits = {}
        return self._limit_size(spec) | self._remove_overridden(spec, limits)

    def limit_cutoffs(self, spec: ModelSpec, units: float) -> Limits:
        """The limits under which `spec`, which trains on past cut-offs, needs about `units` of work."""
        share = max(units / work.estimate_closed_form(spec, self.size), MIN_CUTOFF_SHARE)
        return self._remove_overridden(
            spec, {key: math.ceil(share * spec.settings[key]) for key in ("cutoffs", "users")}
        )

    def limit_blend(self, spec: ModelSpec, fits: Mapping[str, FittedModel]) -> Limits:
        """The limits under which the blend `spec` keeps only the members that are worth their refit and ranking."""
        min_gains = {}
        for member in spec.members:
            units = work.estimate_ranking(member, self.size) + self.estimate_refit(
                member, fits.get(member.name)
            )
            min_gains[member.name] = round(
                MIN_GAIN + units * (GAIN_PER_BUDGET / self.fit_work + GAIN_PER_UNIT), 6
            )
        return self._remove_overridden(spec, {"min_gains": min_gains})

    def estimate_refit(self, spec: ModelSpec, evaluation_fit: FittedModel | None) -> float:
        if not (evaluation_fit and work.is_network(spec)):
            return work.estimate_closed_form(spec, self.size)
        epochs = evaluation_fit.artifact.facts["chosen"]["epochs"]
        stage_work = work.estimate_fixed_stages(self.size)
        feature_work = sum(stage_work[name] for name in spec.feature_stages if name != "line")
        return feature_work + (self.count_refit_epochs(spec, epochs) or epochs) * self.estimate_epoch(spec)

    def count_refit_epochs(self, spec: ModelSpec, selected_epochs: int) -> int | None:
        """The epochs for which a refit continues from the evaluation fit; None if it repeats `selected_epochs`."""
        if selected_epochs * self.estimate_epoch(spec) < MIN_CONTINUED_WORK:
            return None
        return math.ceil(REFIT_SHARE * selected_epochs)

    def _limit_size(self, spec: ModelSpec) -> Limits:
        limits = {}
        is_wide = self.size.user_count + self.size.item_count > WIDE_NODE_COUNT
        if is_wide and spec.settings.get("dimensions", 0) > WIDE_DIMENSIONS:
            limits["dimensions"] = WIDE_DIMENSIONS
        if self.size.user_count > SUBGRAPH_USERS and "subgraph_users" in spec.settings:
            limits["subgraph_users"] = SUBGRAPH_USERS
        if "epoch_events" in spec.settings and self.size.pair_count < SHORT_HISTORY * self.size.user_count:
            limits["layers"] = 1
        return self._remove_overridden(spec, limits)

    def _remove_overridden(self, spec: ModelSpec, limits: Limits) -> Limits:
        overrides = self.overrides.get(spec.name, {})
        is_paper = overrides.get("preset") == "paper"
        return {key: value for key, value in limits.items() if key not in overrides and not is_paper}
