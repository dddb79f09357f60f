"""Fitting one model: on the train part for evaluation, or on all events for a release."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from recmodels.data.histories import Arrays
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Ids, Log
from recmodels.embeddings.text import vectorize_texts
from recmodels.lake.arrays import CheckpointFile, save_arrays
from recmodels.lake.artifacts import Artifact, Recipe
from recmodels.models.storage import load_model, save_model
from recmodels.numerics.memory import translate_gpu_memory_errors
from recmodels.pipeline.fits.features import ARRAYS_FILE, TEXT_FILE, load_arrays
from recmodels.pipeline.fits.plan import ModelSpec
from recmodels.pipeline.fits.warm_start import FitRecord, WarmStart, hash_lineage
from recmodels.pipeline.ingestion.ingest import read_catalogue
from recmodels.pipeline.run import Run, logger
from recmodels.settings import Settings

if TYPE_CHECKING:
    from recmodels.ranking.model import Model

REFIT_DIRECTORY = "refit"
WORK_LIMITS = ("pair_budget", "warm_epochs", "min_gains")
"""The `FitInputs.selected_settings` that apply to one fit, and are not passed on to later ones."""


@dataclass(frozen=True)
class FittedModel:
    """A fit's artifact, whose facts are `chosen`, `curve`, `notes`, `feature_weights`, `truncated` and `start`."""

    spec: ModelSpec
    artifact: Artifact
    log: Artifact
    catalogue: Artifact
    members: tuple["FittedModel", ...] = ()
    features: Mapping[str, Artifact] = field(default_factory=dict)

    @property
    def cached(self) -> bool:
        return self.artifact.cached

    @property
    def refit_state(self) -> Artifact | None:
        artifact = self.artifact / REFIT_DIRECTORY
        return artifact if artifact.checksums else None

    def collect_fits(self) -> dict[str, "FittedModel"]:
        """Return this fit and, recursively, the fits of its members, by model name."""
        fits = {self.spec.name: self}
        for member in self.members:
            fits |= member.collect_fits()
        return fits

    def collect_artifacts(self, prefix: str) -> dict[str, Artifact]:
        """Return the artifacts of `collect_fits` as recipe parents, keyed by "`prefix`:model name"."""
        return {f"{prefix}:{name}": fitted.artifact for name, fitted in self.collect_fits().items()}

    def load_model(self, device: str) -> "Model[Any]":
        members = {member.spec.name: member.load_model(device) for member in self.members}
        return load_model(self.artifact.directory, device, members)

    def to_record(self, settings: Settings) -> FitRecord:
        return {
            "fit": self.artifact.key,
            "log": self.log.key,
            "data": self.log.digest,
            "lineage": hash_lineage(settings, self.spec),
            "start": self.artifact.facts["start"],
        }


@dataclass(frozen=True)
class FitInputs:
    log: Artifact
    features: Mapping[str, Artifact] = field(default_factory=dict)
    members: tuple[FittedModel, ...] = ()
    validation: Artifact | None = None
    """None in a refit."""
    max_users: int | None = None
    """The maximum number of users that the fit takes from each half of `validation`."""
    selected_settings: Mapping[str, Any] = field(default_factory=dict)
    """Overrides of the spec's settings: a budget's limits, and the values that an earlier fit selected."""
    refit_state: Artifact | None = None
    """In a refit, the `FitResult.refit_state` of the evaluation fit."""
    warm_starts: Sequence[FitRecord] | None = None
    """The earlier fits to initialize from, in order of preference. None disables them."""
    initial_fit: FittedModel | None = None
    """A fit of this run to continue from, if none of `warm_starts` is usable."""
    holdouts: Sequence[Artifact] = ()
    """Held-out logs. An earlier fit that was trained on any of their events is not used as a warm start."""


def train_model(run: Run, spec: ModelSpec, inputs: FitInputs, catalogue: Artifact) -> FittedModel:
    recipe = _build_recipe(run, spec, inputs)

    def build_artifact(output_directory: Path) -> dict[str, Any]:
        from recmodels.ranking.model import FitContext

        model_class, log = spec.load_class(run), Log.load(inputs.log.directory)
        settings = model_class.Settings.parse({**spec.settings, **inputs.selected_settings}, spec.name)
        warm_start = _find_warm_start(run, inputs)
        warm_settings = warm_start.fit.facts["chosen"] if warm_start else {}
        validation, comparison = None, None
        if inputs.validation:
            validation_log = Log.load(inputs.validation.directory)
            holdout = HoldoutSet.from_logs(log, validation_log, log.ids, _keeps_seen(run, spec))
            holdout = holdout or HoldoutSet.from_logs(log, validation_log, log.ids, keep_seen=True)
            validation, comparison = (
                half.sample(inputs.max_users or len(half)) for half in holdout.split_in_half()
            )
        checkpoint_name = f"{recipe.key}.{warm_start.fit.digest if warm_start else 'cold'}.safetensors"
        checkpoint = CheckpointFile(run.lake.root / "checkpoints" / checkpoint_name)
        logger.info("Fitting %s on %s events%s", spec.name, f"{len(log):,}", ", warm" if warm_start else "")
        context = FitContext(
            train=log.to_histories(),
            features={
                name: _load_features(name, artifact, log.ids) for name, artifact in inputs.features.items()
            },
            validation=validation,
            comparison=comparison,
            load_events=log.list_events,
            members={member.spec.name: member.load_model(run.device) for member in inputs.members},
            refit_state=load_arrays(inputs.refit_state) if inputs.refit_state else {},
            warm_state=warm_start.load_state(log.ids) if warm_start else None,
            warm_settings=warm_settings,
            horizon_days=run.settings.horizon_days,
            seed=run.settings.seed,
            device=run.device,
            checkpoint=checkpoint,
            report_progress=run.executor.create_progress_callback(f"Fitting {spec.name}"),
        )
        with translate_gpu_memory_errors(spec.name):
            fit = model_class.fit(settings, context)
        fitted_settings = settings.model_copy(update=fit.selected_settings)
        save_model(output_directory, spec.name, fitted_settings, fit.state, spec.plugin)
        if fit.refit_state:
            (output_directory / REFIT_DIRECTORY).mkdir()
            save_arrays(output_directory / REFIT_DIRECTORY / ARRAYS_FILE, fit.refit_state)
        checkpoint.path.unlink(missing_ok=True)
        return {
            "chosen": {
                key: value
                for key, value in {**inputs.selected_settings, **fit.selected_settings}.items()
                if key not in WORK_LIMITS
            },
            "validated": fit.validated_keys,
            "truncated": fit.is_truncated,
            "curve": fit.curve,
            "notes": fit.notes,
            "feature_weights": fit.feature_weights,
            "start": warm_start.fit_record | {"start": None} if warm_start else None,
        }

    artifact = run.get_or_build_artifact(recipe, build_artifact)
    if start_record := artifact.facts["start"]:
        # Clean-up must keep the warm start, because a forced rerun initializes from it again.
        for key in (start_record["fit"], start_record["log"]):
            run.journal.record_key(key)
    if "members" in artifact.facts["chosen"]:
        spec = spec.select_members(artifact.facts["chosen"]["members"])
    member_names = {member.name for member in spec.members}
    members = tuple(fitted for fitted in inputs.members if fitted.spec.name in member_names)
    return FittedModel(spec, artifact, inputs.log, catalogue, members, inputs.features)


def _build_recipe(run: Run, spec: ModelSpec, inputs: FitInputs) -> Recipe:
    parents = {"log": inputs.log, **inputs.features}
    if inputs.validation:
        parents["validation"] = inputs.validation
    if inputs.refit_state:
        parents["refit_state"] = inputs.refit_state
    if inputs.initial_fit:
        parents["initial_fit"] = inputs.initial_fit.artifact
    for member in inputs.members:
        parents |= member.collect_artifacts("member")
    # The key names the dataset of the warm start, not the fit, so that an unchanged log is a cache hit.
    warm_start_dataset = None if inputs.warm_starts is None else run.dataset.name
    run_settings = [run.settings.seed, run.settings.horizon_days, run.device, _keeps_seen(run, spec)]
    model_settings = [spec.name, spec.plugin, spec.settings, inputs.selected_settings, inputs.max_users]
    settings = [*model_settings, *run_settings, warm_start_dataset]
    return Recipe("train" if inputs.validation else "recommend", settings, parents)


def _keeps_seen(run: Run, spec: ModelSpec) -> bool:
    """Whether repeats are validation targets. Scenarios share the members, so only a blend follows the setting."""
    return run.settings.lists.keep_seen and bool(spec.members)


def _find_warm_start(run: Run, inputs: FitInputs) -> WarmStart | None:
    """Return the first of `inputs.warm_starts` that is in the lake and was not trained on a holdout.

    Without one, `inputs.initial_fit` is used.
    """
    for fit_record in inputs.warm_starts or ():
        warm_start = WarmStart.from_record(run.lake, fit_record)
        if warm_start and not any(warm_start.has_trained_on(holdout) for holdout in inputs.holdouts):
            return warm_start
    fitted = inputs.initial_fit
    return WarmStart(fitted.artifact, fitted.log, fitted.to_record(run.settings)) if fitted else None


def _load_features(name: str, artifact: Artifact, ids: Ids) -> Arrays:
    """Return a feature stage's arrays, the items' TF-IDF matrix ("text"), or their category indices (-1 for none)."""
    if name == "text":
        vectors = vectorize_texts(pl.read_parquet(artifact.directory / TEXT_FILE, glob=False), ids.items)
        return {key: np.asarray(getattr(vectors, key)) for key in ("data", "indices", "indptr", "shape")}
    if name != "categories":
        return load_arrays(artifact)
    catalogue = read_catalogue(artifact)
    items = ids.items.to_frame("item_id").join(catalogue, on="item_id", how="left", maintain_order="left")
    category_indices = items["category"].rank("dense").cast(pl.Int32) - 1
    return {"item_category": category_indices.fill_null(-1).to_numpy()}
