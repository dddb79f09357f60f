"""Scheduling of the stages from `ingest` to `recommend`, shared by runs, tuning and the papers' experiments."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from recmodels.data.settings import SOURCE_ONLY_KEYS
from recmodels.lake.artifacts import Artifact
from recmodels.pipeline.fits.lists import evaluate_fit
from recmodels.pipeline.fits.plan import ModelSpec, flatten_specs
from recmodels.pipeline.fits.scheduler import FitScheduler
from recmodels.pipeline.fits.train import FitInputs, FittedModel
from recmodels.pipeline.fits.warm_start import FitRecord, select_warm_starts
from recmodels.pipeline.ingestion.ingest import check_target_events, ingest_sources
from recmodels.pipeline.ingestion.split import build_split, select_refit_events
from recmodels.pipeline.model_selection.budget import Budget, Limits
from recmodels.pipeline.model_selection.progress import announce_refits
from recmodels.pipeline.model_selection.work import LogSize
from recmodels.pipeline.run import Run
from recmodels.pipeline.stages import Stage


@dataclass(frozen=True)
class IngestedData:
    source: Artifact
    """The ingested sources, with the subdirectories `log`, `catalogue`, `users` and `rejected`."""
    test_set: Artifact | None
    """The ingested `test` file, if that setting is set."""


@dataclass
class FitLimits:
    """What a budget changes in the evaluation fits. The default changes nothing."""

    max_users: int | None = None
    """The maximum number of users that a fit takes from each half of validation."""
    settings: dict[str, Limits] = field(default_factory=dict)
    """Overrides by model name."""
    initial_fits: dict[str, FittedModel] = field(default_factory=dict)
    """The fits to continue from, by model name."""

    def select_work_limits(self) -> "FitLimits":
        """Return only the limits on users and on `pair_budget`, which suit the same models with other settings."""
        settings = {
            name: {"pair_budget": values["pair_budget"]}
            for name, values in self.settings.items()
            if "pair_budget" in values
        }
        return FitLimits(self.max_users, settings)


def ingest_data(run: Run) -> IngestedData:
    settings = run.settings
    source = run.call_stage("ingest", ingest_sources, settings.sources, settings.data, settings.test)
    check_target_events(source, settings.data)
    if not settings.test:
        return IngestedData(source, None)
    test_settings = settings.data.model_copy(update=dict.fromkeys(SOURCE_ONLY_KEYS))
    return IngestedData(
        source, run.call_stage("ingest test", ingest_sources, [settings.test], test_settings, None)
    )


def split_data(run: Run, ingested: IngestedData) -> Artifact:
    """Return the split, with the subdirectories `train`, `validation` and `test`."""
    test_log = ingested.test_set / "log" if ingested.test_set else None
    return run.call_stage("split", build_split, ingested.source / "log", test_log)


def read_previous_fits(run: Run, chain_name: str) -> dict[str, FitRecord] | None:
    """Return the live release's "evaluation" or "refit" fits by model name, or None if warm starts are off."""
    if not run.settings.warm_start or run.settings.test:
        return None
    live = run.dataset.get_live_release()
    return live.manifest.get("chains", {}).get(chain_name, {}) if live else {}


def fit_models(
    run: Run,
    ingested: IngestedData,
    split: Artifact,
    specs: Sequence[ModelSpec],
    previous_fits: dict[str, FitRecord] | None = None,
    until: Stage = "train",
    limits: FitLimits | None = None,
    known_fits: Mapping[str, FittedModel] | None = None,
    label_suffix: str = "",
) -> list[FittedModel]:
    """Fit each of `specs` on the train part, warm-starting from `previous_fits` where supported.

    The models named in `known_fits` are not fitted again. Returns an empty list if `until` is a feature stage.
    """
    log, validation, test = split / "train", split / "validation", split / "test"
    fit_limits = limits or FitLimits()

    def build_inputs(spec: ModelSpec) -> FitInputs:
        inputs = FitInputs(
            log,
            validation=validation,
            max_users=fit_limits.max_users,
            selected_settings=dict(fit_limits.settings.get(spec.name, {})),
            initial_fit=fit_limits.initial_fits.get(spec.name),
        )
        if previous_fits is None or not spec.supports_warm_start or inputs.initial_fit:
            return inputs
        warm_starts = select_warm_starts(run.settings, spec, log, previous_fits.get(spec.name))
        return replace(inputs, warm_starts=warm_starts, holdouts=(validation, test))

    scheduler = FitScheduler(run, ingested.source / "catalogue", log, build_inputs, label_suffix=label_suffix)
    scheduler.fits |= {fitted.spec.key: fitted for fitted in (known_fits or {}).values()}
    return scheduler.fit_specs(specs, until)


def evaluate_fits(
    run: Run, split: Artifact, fits: Sequence[FittedModel], max_users: int | None = None
) -> list[Artifact]:
    """Return an artifact for each of `fits`, which `Result.load` reads. Each part is sampled to `max_users`."""
    calls = [(f"evaluate {fitted.spec.name}", (fitted, split, max_users)) for fitted in fits]
    return run.map_stage(evaluate_fit, calls)


def refit_models(
    run: Run,
    ingested: IngestedData,
    specs: Sequence[ModelSpec],
    evaluation_fits: Iterable[FittedModel],
    previous_fits: dict[str, FitRecord] | None = None,
    budget: Budget | None = None,
) -> list[FittedModel]:
    """Fit each of `specs` on all events, with the selected settings and refit state of its evaluation fit.

    With a `budget`, a network continues from its evaluation fit for a part of the selected epochs.
    """
    log = run.call_stage("split (all events)", select_refit_events, ingested.source / "log") / "train"
    fits_by_name = {fitted.spec.name: fitted for fitted in evaluation_fits}

    def build_inputs(spec: ModelSpec) -> FitInputs:
        if spec.name not in fits_by_name:
            return FitInputs(log)
        evaluation_fit = fits_by_name[spec.name]
        facts = evaluation_fit.artifact.facts
        inputs = FitInputs(log, selected_settings=facts["chosen"], refit_state=evaluation_fit.refit_state)
        if (
            budget
            and spec.supports_warm_start
            and (epochs := budget.count_refit_epochs(spec, facts["chosen"]["epochs"]))
        ):
            selected_settings = facts["chosen"] | {"warm_epochs": epochs}
            inputs = replace(inputs, selected_settings=selected_settings, initial_fit=evaluation_fit)
        if facts["start"]:  # the epochs were selected after a warm start, so the refit needs one too
            inputs = replace(inputs, initial_fit=evaluation_fit)
            if previous_fits is not None:
                warm_starts = select_warm_starts(run.settings, spec, log, previous_fits.get(spec.name))
                inputs = replace(inputs, warm_starts=warm_starts)
        return inputs

    all_specs = flatten_specs(specs)
    units = {
        spec.name: budget.estimate_refit(spec, fits_by_name.get(spec.name)) for spec in all_specs if budget
    }
    announce_refits(run, LogSize.from_artifact(run, log), all_specs, units)
    scheduler = FitScheduler(run, ingested.source / "catalogue", log, build_inputs, is_refit=True)
    return scheduler.fit_specs(specs, "train")
