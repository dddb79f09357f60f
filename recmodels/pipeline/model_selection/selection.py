"""The stages from `train` to `evaluate`, which end with the model to publish."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from recmodels.evaluation.leaderboard import Row
from recmodels.evaluation.results import Result
from recmodels.evaluation.selection import select_winner
from recmodels.lake.artifacts import Artifact
from recmodels.pipeline.fits.plan import ModelSpec, flatten_specs
from recmodels.pipeline.fits.train import FittedModel
from recmodels.pipeline.model_selection import fitting
from recmodels.pipeline.model_selection.budget import Budget
from recmodels.pipeline.model_selection.competition import Competition
from recmodels.pipeline.model_selection.fitting import FitLimits, IngestedData
from recmodels.pipeline.model_selection.progress import announce_fits
from recmodels.pipeline.model_selection.recheck import RecheckState
from recmodels.pipeline.model_selection.work import LogSize
from recmodels.pipeline.run import Run
from recmodels.pipeline.stages import Stage, is_included

REQUIRED_SPLITS = {"sasrec": ("time", "session", "per-user", "last"), "temporal-ranker": ("time", "session")}
"""The members that predict later events, with the kinds of split that hold such events out."""


@dataclass(frozen=True)
class ModelSelection:
    """The models that were compared, and the selected one. `fits` is empty if the split has no holdout."""

    ingested: IngestedData
    split: Artifact
    contenders: Sequence[ModelSpec]
    winner: ModelSpec
    fits: Sequence[FittedModel] = ()
    results: Sequence[Result] = ()
    result_artifacts: Sequence[Artifact] = ()
    budget: Budget | None = None
    """None, as are `limits` and `recheck_state`, if the user named the models."""
    limits: FitLimits | None = None
    recheck_state: RecheckState | None = None
    notes: Sequence[tuple[str, str]] = ()
    """The subject and the text of each note on the budget."""

    @property
    def earlier_rows(self) -> Sequence[Row]:
        return self.recheck_state.rows if self.recheck_state and not self.recheck_state.is_recheck else ()

    @property
    def evaluation_users(self) -> int | None:
        return self.budget.evaluation_users if self.budget else None


def select_model(
    run: Run,
    ingested: IngestedData,
    split: Artifact,
    trending: ModelSpec,
    contenders: list[ModelSpec],
    until: Stage,
) -> ModelSelection:
    """Fit and evaluate `contenders`, their members and `trending`, and select the best contender."""
    selection = ModelSelection(ingested, split, contenders, trending)
    if not split.facts["evaluable"]:
        # A model with members needs validation events to fit its reranker.
        eligible = [spec for spec in contenders if run.settings.models and not spec.members]
        winner = eligible[0] if eligible else trending
        return replace(selection, winner=winner, results=[Result(winner.name, run.settings.k)])
    contenders = _select_applicable(run, split, contenders)
    selection = replace(selection, contenders=contenders)
    specs = list({spec.name: spec for spec in flatten_specs([*contenders, trending])}.values())
    size = LogSize.from_artifact(run, split / "train")
    if run.settings.models:
        announce_fits(run, size, specs, {})
        previous_fits = fitting.read_previous_fits(run, "evaluation")
        selection = replace(
            selection, fits=fitting.fit_models(run, ingested, split, specs, previous_fits, until)
        )
    else:
        selection = _fit_within_budget(run, selection, Budget.from_size(run, size), specs, until)
    if not is_included("evaluate", until):
        return selection
    artifacts = fitting.evaluate_fits(run, split, selection.fits, selection.evaluation_users)
    results = [Result.load(artifact.directory) for artifact in artifacts]
    winner_name = select_winner(results, [spec.name for spec in contenders])
    winner = next(fitted.spec for fitted in selection.fits if fitted.spec.name == winner_name)
    recheck_state = selection.recheck_state and selection.recheck_state.record_outcome(
        selection.fits, results, winner
    )
    return replace(
        selection, winner=winner, results=results, result_artifacts=artifacts, recheck_state=recheck_state
    )


def _select_applicable(run: Run, split: Artifact, contenders: list[ModelSpec]) -> list[ModelSpec]:
    """Return `contenders` without the default members that `split` does not suit. A named model stays."""
    named = {*run.settings.models, *run.settings.by_model.get("blend", {}).get("members", ())}
    unsuited = {name for name, kinds in REQUIRED_SPLITS.items() if split.facts["kind"] not in kinds} - named
    names = {spec.name for spec in flatten_specs(contenders)} - unsuited
    return [spec.select_members(names) for spec in contenders if spec.name in names]


def _fit_within_budget(
    run: Run, selection: ModelSelection, budget: Budget, specs: list[ModelSpec], until: Stage
) -> ModelSelection:
    recheck_state = RecheckState.from_live_release(run, selection.split, specs)
    competition = Competition(run, selection.ingested, selection.split, budget, recheck_state)
    fits = competition.fit_contenders(specs, until)
    summary = (
        f"The run planned {budget.minutes:.2g} minutes of work (`budget_minutes`). Fits used at most "
        f"{budget.selection_users:,} users of each validation half, "
        f"and evaluation {budget.evaluation_users:,} per part."
    )
    notes = [("budget", summary), *competition.notes]
    return replace(
        selection,
        fits=fits,
        budget=budget,
        limits=competition.limits,
        recheck_state=recheck_state,
        notes=notes,
    )
