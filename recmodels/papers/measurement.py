"""Measurement of one experiment variant: fit on train, refit on train and validation, evaluate on test."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from recmodels.data.log import Log
from recmodels.data.settings import TABLE_KEYS
from recmodels.errors import InputError
from recmodels.evaluation.evaluator import evaluate_model
from recmodels.lake.artifacts import Artifact, Recipe
from recmodels.options import merge_tables
from recmodels.papers.experiments import LIST_LENGTHS, Variant
from recmodels.papers.results import Measurement
from recmodels.pipeline.fits.plan import ModelSpec, plan_models
from recmodels.pipeline.fits.train import FittedModel
from recmodels.pipeline.model_selection import fitting
from recmodels.pipeline.model_selection.fitting import IngestedData
from recmodels.pipeline.run import Run


def plan_variant(run: Run, ingested: IngestedData, variant: Variant, uses_paper_preset: bool) -> ModelSpec:
    """Resolve `variant` over the run's settings and, with `uses_paper_preset`, over its model's published ones."""
    name, catalogue = variant.model, ingested.source / "catalogue"
    presets = {}
    if uses_paper_preset:
        default, published = (
            plan_models(run, [name], {name: {"preset": preset}}, catalogue)[0].settings | {"preset": None}
            for preset in ("default", "paper")
        )
        presets = {name: {"preset": "paper"}} if published != default else {}
    overrides = merge_tables(merge_tables(presets, run.settings.by_model), {name: variant.settings})
    return plan_models(run, [name], overrides, catalogue)[0]


def measure_spec(
    run: Run, ingested: IngestedData, spec: ModelSpec, share: float | None, seed: int, k: int
) -> Measurement:
    """Fit, refit and evaluate `spec` for one `seed`. `share` is that of `Variant`."""
    split_settings = run.settings.split
    if share:
        kind = "per-user" if split_settings.kind == "per-user" else "random"
        split_settings = split_settings.model_copy(update={"kind": kind, "test": round(1 - share, 6)})
    run = replace(run, settings=run.settings.model_copy(update={"seed": seed, "split": split_settings}))
    split, refit_source = split_for_experiment(run, ingested)
    (fit,) = fitting.fit_models(run, ingested, split, [spec])
    validation = run.call_stage("measure validation", evaluate_on_holdout, fit, split / "validation", k)
    (refit,) = fitting.refit_models(
        run, replace(ingested, source=refit_source), [fit.spec], fit.collect_fits().values()
    )
    test = run.call_stage("measure", evaluate_on_holdout, refit, split / "test", k)
    facts, curve = fit.artifact.facts, fit.artifact.facts["curve"]
    return Measurement(
        seed=seed,
        selected_settings=facts["chosen"],
        validation=validation.facts["metrics"],
        test=test.facts["metrics"],
        rmse=test.facts["rmse"],
        seconds=sum(artifact.seconds for artifact in (*refit.features.values(), refit.artifact, test)),
        curve=curve,
        reached_limit=facts["truncated"] or bool(curve and curve[-1]["epoch"] == spec.settings.get("epochs")),
    )


def split_for_experiment(run: Run, ingested: IngestedData) -> tuple[Artifact, Artifact]:
    """Return the split and the result of `build_refit_source`."""
    split = fitting.split_data(run, ingested)
    if not split.facts["evaluable"]:
        raise InputError(
            f"{', '.join(run.settings.sources)}: the log has too few users or events for a holdout set "
            f"with split.kind={run.settings.split.kind}"
        )
    return split, run.call_stage("before_test", build_refit_source, ingested.source, split)


def build_refit_source(run: Run, source: Artifact, split: Artifact) -> Artifact:
    """Return a copy of the ingested `source` without the test events. Its facts count all three parts."""

    def build_artifact(output_directory: Path) -> dict[str, Any]:
        train, validation, test = (
            Log.load(split.directory / name) for name in ("train", "validation", "test")
        )
        refit_log = train.concat(validation)
        refit_log.save(output_directory / "log")
        for name in TABLE_KEYS:
            shutil.copytree(source.directory / name, output_directory / name)
        histories = refit_log.concat(test).to_histories()
        return {"users": len(histories), "items": histories.item_count, "pairs": len(histories.items)}

    parents = {"split": split} | {name: source / name for name in TABLE_KEYS}
    return run.get_or_build_artifact(Recipe("split", "before test", parents), build_artifact)


def evaluate_on_holdout(run: Run, fitted: FittedModel, holdout: Artifact, k: int) -> Artifact:
    """Return an artifact whose facts are `metrics` by list length and `rmse`, on the log `holdout`."""
    keep_seen, name = run.settings.lists.keep_seen, fitted.spec.name

    def build_artifact(output_directory: Path) -> dict[str, Any]:
        train, future = Log.load(fitted.log.directory), Log.load(holdout.directory)
        empty_log = Log(future.ids, future.events.clear())
        model = fitted.load_model(run.device)
        result = evaluate_model(name, model, train, empty_log, future, k, keep_seen, LIST_LENGTHS)
        if result.test is None:
            raise InputError(
                f"{', '.join(run.settings.sources)}: no training user has an unseen item in the test set"
            )
        return {"metrics": result.test.metrics, "rmse": result.test.rmse}

    parents = {"holdout": holdout, "log": fitted.log} | fitted.collect_artifacts("model")
    return run.get_or_build_artifact(
        Recipe("evaluate", ["measure", name, k, keep_seen, run.device], parents), build_artifact
    )
