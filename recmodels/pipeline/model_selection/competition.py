"""The fits of a default run, which share its budget by successive halving (Jamieson and Talwalkar, AISTATS 2016).

Every network trains briefly. The better half on validation then share the remaining work, and the blend selects
its members among all fits.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from recmodels.lake.artifacts import Artifact
from recmodels.pipeline.fits.plan import ModelSpec, flatten_specs
from recmodels.pipeline.fits.train import FittedModel
from recmodels.pipeline.model_selection import fitting, work
from recmodels.pipeline.model_selection.budget import Budget
from recmodels.pipeline.model_selection.fitting import FitLimits, IngestedData
from recmodels.pipeline.model_selection.progress import announce_fits
from recmodels.pipeline.model_selection.recheck import (
    RECHECK_INTERVAL,
    RecheckState,
    select_inherited_settings,
)
from recmodels.pipeline.run import Run
from recmodels.pipeline.stages import Stage, is_included

FIRST_ROUND_SHARE, SECOND_ROUND_SHARE = 0.2, 0.65
"""Shares of `Budget.fit_work`. The rest is for the refits."""
SECOND_ROUND_LABEL, EXTENSION_LABEL = " (round 2)", " (round 3)"
MIN_LEAD = 1.25
"""A network with this multiple of every other's validation NDCG decides the quality alone, and gets a third round."""
EXTENSION_SHARE, MAX_EXTENSION_WORK, MIN_EXTENSION_EPOCHS = 6, 240, 10
CLOSED_FORM_SHARE = 0.1
"""A member whose single fit exceeds this share is skipped."""
MIN_SKIPPED_WORK = 5
MIN_CONTINUED_WORK = 5
"""A first round with less work is repeated in the second, which can then also select settings such as `l2`."""


def extrapolate_ndcg(curve: Sequence[Mapping[str, float]]) -> float:
    """The best validation NDCG of `curve`, plus its rise in the second half, which credits a slow start."""
    best_ndcg = max((row["ndcg"] for row in curve), default=0)
    early_ndcg = [row["ndcg"] for row in curve if 2 * row["epoch"] <= curve[-1]["epoch"]]
    return 2 * best_ndcg - max(early_ndcg, default=best_ndcg)


@dataclass
class Competition:
    run: Run
    ingested: IngestedData
    split: Artifact
    budget: Budget
    recheck_state: RecheckState
    notes: list[tuple[str, str]] = field(default_factory=list)
    """For the report: a model's name, and what the budget skipped."""
    limits: FitLimits = field(init=False)
    """The limits of each model's latest fit."""

    def __post_init__(self) -> None:
        self.limits = FitLimits(self.budget.selection_users)

    def fit_contenders(self, contenders: Sequence[ModelSpec], until: Stage) -> list[FittedModel]:
        """Fit the `contenders` that are due and within the budget. A blend's fit has only its selected members."""
        specs = self._select_affordable(self.recheck_state.select_specs(contenders))
        single_models = [spec for spec in specs if not spec.members]
        networks = [spec for spec in single_models if work.is_network(spec)]
        self.limits.settings |= {name: dict(values) for name, values in self.recheck_state.settings.items()}
        units = self._allocate_work(networks, FIRST_ROUND_SHARE, weights=[1] * len(networks))
        later_share = 1 - FIRST_ROUND_SHARE - (0 if self.recheck_state.is_recheck else SECOND_ROUND_SHARE)
        announce_fits(
            self.run, self.budget.size, specs, units, {"later fits": later_share * self.budget.fit_work}
        )
        fits = self._fit_specs(single_models, until, {})
        if not is_included("train", until):
            return []
        if self.recheck_state.is_recheck:
            fits |= self._run_second_round(specs, networks, fits)
            fits |= self._extend_leader(specs, fits)
            self.limits.settings |= {
                spec.name: self.budget.limit_blend(spec, fits) for spec in specs if spec.members
            }
        fits = self._fit_specs(specs, until, fits)
        self._describe_selection(contenders, fits)
        return list(fits.values())

    def _select_affordable(self, specs: list[ModelSpec]) -> list[ModelSpec]:
        """`specs` without the closed-form members that are too costly. A blend keeps at least one member."""
        names = {spec.name for spec in specs}
        max_work = max(CLOSED_FORM_SHARE * self.budget.fit_work, MIN_SKIPPED_WORK)
        for blend in (spec for spec in specs if spec.members and self.recheck_state.is_recheck):
            for spec in blend.members:
                is_costly = work.estimate_closed_form(spec, self.budget.size) > max_work
                if is_costly and "cutoffs" in spec.settings:
                    self.limits.settings[spec.name] = self.budget.limit_cutoffs(spec, max_work)
                    continue
                is_required = work.is_network(spec) or spec.members or spec.name in ("popular", "trending")
                if is_costly and not is_required and len(blend.select_members(names).members) > 1:
                    names.discard(spec.name)
                    self.notes.append((spec.name, "Not fitted: it needs too much of `budget_minutes`."))
        return [spec.select_members(names) for spec in specs if spec.name in names]

    def _run_second_round(
        self, specs: list[ModelSpec], networks: list[ModelSpec], fits: dict[str, FittedModel]
    ) -> dict[str, FittedModel]:
        """Train on the better half of `networks`, except those that have converged."""
        facts = {spec.name: fits[spec.name].artifact.facts for spec in networks}
        ranked = sorted(networks, key=lambda spec: -extrapolate_ndcg(facts[spec.name]["curve"]))
        survivor_count = math.ceil(len(ranked) / 2)
        for spec in ranked[survivor_count:]:
            if facts[spec.name]["truncated"]:
                self.notes.append(
                    (spec.name, "Not trained further: it was in the worse half after the first round.")
                )
        survivors = [spec for spec in ranked[:survivor_count] if facts[spec.name]["truncated"]]
        units = self._allocate_work(
            survivors, SECOND_ROUND_SHARE, weights=[2.0**-rank for rank in range(len(survivors))]
        )
        later_units = {f"train {name}{SECOND_ROUND_LABEL}": value for name, value in units.items()}
        later_units["later fits"] = (1 - FIRST_ROUND_SHARE - SECOND_ROUND_SHARE) * self.budget.fit_work
        announce_fits(self.run, self.budget.size, specs, {}, later_units)
        if FIRST_ROUND_SHARE * self.budget.fit_work >= MIN_CONTINUED_WORK * len(networks):
            for spec in survivors:
                if spec.supports_warm_start:
                    self._continue_from(fits[spec.name])
        return self._fit_specs(survivors, "train", {}, SECOND_ROUND_LABEL)

    def _extend_leader(self, specs: list[ModelSpec], fits: dict[str, FittedModel]) -> dict[str, FittedModel]:
        """Train on a network that is far ahead of the others and still improving, if the default budget applies."""
        networks = [spec for spec in specs if work.is_network(spec)]
        facts = {spec.name: fits[spec.name].artifact.facts for spec in networks}
        ndcg = {name: max((row["ndcg"] for row in facts[name]["curve"]), default=0) for name in facts}
        # After a cut-off date, a lead shows only that a network's curve includes trend, which the blend has anyway.
        is_forecast = self.split.facts["kind"] in ("time", "session")
        if len(networks) < 2 or is_forecast or self.run.settings.budget_minutes is not None:
            return {}
        leader, runner_up, *_ = sorted(networks, key=lambda spec: -ndcg[spec.name])
        curve, epoch_work = facts[leader.name]["curve"], self.budget.estimate_epoch(leader)
        is_improving = facts[leader.name]["truncated"] and curve[-1]["ndcg"] == ndcg[leader.name]
        is_ahead = ndcg[leader.name] > MIN_LEAD * ndcg[runner_up.name] > 0
        if not (is_improving and is_ahead and leader.supports_warm_start):
            return {}
        units = min(EXTENSION_SHARE * self.budget.fit_work, MAX_EXTENSION_WORK)
        if units < MIN_EXTENSION_EPOCHS * epoch_work:
            return {}
        self.limits.settings[leader.name] |= self.budget.limit_network(leader, units)
        self._continue_from(fits[leader.name])
        announce_fits(self.run, self.budget.size, specs, {}, {f"train {leader.name}{EXTENSION_LABEL}": units})
        self.notes.append(
            (
                leader.name,
                f"Trained for up to {units / 60:.2g} more minutes: it was far ahead, and improving.",
            )
        )
        return self._fit_specs([leader], "train", {}, EXTENSION_LABEL)

    def _continue_from(self, fitted: FittedModel) -> None:
        """Make the next fit of this model start from `fitted`."""
        name = fitted.spec.name
        self.limits.initial_fits[name] = fitted
        # Selecting the other settings again would rank the validation users many more times.
        self.limits.settings[name] |= select_inherited_settings(fitted)
        self.limits.settings[name]["warm_epochs"] = fitted.spec.settings["epochs"]

    def _allocate_work(
        self, networks: list[ModelSpec], share: float, weights: Sequence[float]
    ) -> dict[str, float]:
        """Limit `networks` to a `share` of the work, split by `weights`, and return the work of each."""
        units_by_name = {}
        for spec, weight in zip(networks, weights, strict=True):
            units = max(
                share * self.budget.fit_work * weight / sum(weights), self.budget.estimate_epoch(spec)
            )
            self.limits.settings.setdefault(spec.name, {}).update(self.budget.limit_network(spec, units))
            units_by_name[spec.name] = units
        return units_by_name

    def _fit_specs(
        self, specs: list[ModelSpec], until: Stage, known_fits: dict[str, FittedModel], label_suffix: str = ""
    ) -> dict[str, FittedModel]:
        previous_fits = fitting.read_previous_fits(self.run, "evaluation")
        fits = fitting.fit_models(
            self.run,
            self.ingested,
            self.split,
            specs,
            previous_fits,
            until,
            self.limits,
            known_fits,
            label_suffix,
        )
        return {fitted.spec.name: fitted for fitted in fits}

    def _describe_selection(self, contenders: Sequence[ModelSpec], fits: dict[str, FittedModel]) -> None:
        if not self.recheck_state.is_recheck:
            note = f"Not fitted: the next recheck is in {RECHECK_INTERVAL - self.recheck_state.age} releases."
            self.notes += [(spec.name, note) for spec in contenders if spec.name not in fits]
            return
        for blend in (spec for spec in contenders if spec.members):
            selected_names = {spec.name for spec in flatten_specs([fits[blend.name].spec])}
            note = f"Not a member of {blend.name}: on validation it adds too little to the selected members."
            self.notes += [
                (spec.name, note) for spec in blend.members if spec.name in fits.keys() - selected_names
            ]
