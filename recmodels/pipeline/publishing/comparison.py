"""The comparison of a release candidate with the live release, for the report. The gate does not depend on it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from recmodels.data.log import Log
from recmodels.errors import InputError
from recmodels.evaluation.evaluator import evaluate_earlier_fit
from recmodels.evaluation.results import Quality, Result
from recmodels.gate import measure_live_performance
from recmodels.lake.artifacts import Artifact, Recipe
from recmodels.lake.releases import Release
from recmodels.models.storage import SavedModel
from recmodels.pipeline.fits.lists import StaticFilters
from recmodels.pipeline.fits.warm_start import WarmStart
from recmodels.pipeline.model_selection.selection import ModelSelection
from recmodels.pipeline.publishing.gate import load_live_release
from recmodels.pipeline.recommendation.candidate import ReleaseCandidate
from recmodels.pipeline.run import Run, logger
from recmodels.report.comparison import ListChanges, LiveComparison, QualityComparison
from recmodels.scenarios.spec import MAIN
from recmodels.serving.bundle import LISTS_FILE, get_scenario_directory, read_specs

if TYPE_CHECKING:
    from recmodels.ranking.model import Model


def record_winner_fits(run: Run, selection: ModelSelection) -> dict[str, Any]:
    """Return the records of the winner's evaluation fit and of its members, which the next run scores again."""
    winners = [fitted for fitted in selection.fits if fitted.spec.name == selection.winner.name]
    fits = winners[0].collect_fits() if winners else {}
    return {name: fitted.to_record(run.settings) for name, fitted in fits.items()}


def compare_with_live(
    run: Run,
    selection: ModelSelection,
    candidate: ReleaseCandidate,
    live: Release,
    incumbent: Artifact | None,
) -> LiveComparison:
    """`incumbent` is the result of the settings of `live` on this run's split, if the gate computed it."""
    stored, live_specs = load_live_release(live), read_specs(live.directory)
    changes = {}
    for name, ranked in candidate.scenarios.items():
        if name in live_specs and live_specs[name].type == ranked.spec.type:
            path = get_scenario_directory(live.directory, name) / LISTS_FILE
            live_lists = stored.lists if name == MAIN else pl.read_parquet(path, glob=False)
            changes[name] = ListChanges.from_lists(ranked.spec, ranked.read_lists(), live_lists)
    events = Log.load((candidate.inputs.source / "log").directory)
    return LiveComparison(
        live.number,
        live.manifest["model"],
        stored.lists,
        _compare_quality(run, selection, live, incumbent),
        measure_live_performance(stored, events),
        changes,
    )


def _compare_quality(
    run: Run, selection: ModelSelection, live: Release, incumbent: Artifact | None
) -> QualityComparison | None:
    """The published models have seen the test part, so each is represented by its fit on a train part."""
    winner = next(result for result in selection.results if result.name == selection.winner.name)
    if winner.test and (live_quality := _evaluate_live_fit(run, selection, live)):
        return QualityComparison.from_qualities(winner.test, live_quality, is_refit=False)
    if incumbent:
        result = Result.load(incumbent.directory)
        quality, live_quality = winner.test or winner.judged, result.test or result.judged
        if quality and live_quality:
            return QualityComparison.from_qualities(quality, live_quality, is_refit=True)
    return None


def _evaluate_live_fit(run: Run, selection: ModelSelection, live: Release) -> Quality | None:
    """Score the evaluation fit of `live` on this run's test part. None if it is gone, or has seen that part."""
    name, records, split = live.manifest["model"], live.manifest.get("winner_fits", {}), selection.split
    if records and any(fitted.artifact.key == records[name]["fit"] for fitted in selection.fits):
        return next(result.test for result in selection.results if result.name == name)
    found = {key: WarmStart.from_record(run.lake, record) for key, record in records.items()}
    fits = {key: fit for key, fit in found.items() if fit}
    if not fits or len(fits) < len(records):
        return None
    k, keep_seen, max_users = run.settings.k, run.settings.lists.keep_seen, selection.evaluation_users
    filters = StaticFilters.from_settings(run.settings.lists, selection.ingested.source / "catalogue")

    def build_artifact(output_directory: Path) -> dict[str, Any]:
        fit, quality = fits[name], None
        # The fit's hyperparameters and reranker were learned on the validation part of its split.
        validation_fit = replace(
            fit, log=replace(fit.log, directory=fit.log.directory.with_name("validation"))
        )
        if not any(part.has_trained_on(split / "test") for part in (fit, validation_fit)):
            train, validation, test = (
                Log.load(split.directory / part) for part in ("train", "validation", "test")
            )
            model, fit_log = _load_model(name, fits, run.device), Log.load(fit.log.directory)
            quality = evaluate_earlier_fit(
                model, fit_log, train, validation, test, k, keep_seen, filters.build_filter(), max_users
            )
        Result(name, k, test=quality).save(output_directory)
        return {}

    parents = {"split": split, "log": fits[name].log} | {f"model:{key}": fit.fit for key, fit in fits.items()}
    recipe = Recipe("evaluate", ["live release", name, k, filters.cache_key, max_users, run.device], parents)
    try:
        return Result.load(run.get_or_build_artifact(recipe, build_artifact).directory).test
    except InputError as error:
        logger.warning(
            "The model of release %s cannot be loaded, so it is not compared: %s", live.name, error
        )
        return None


def _load_model(name: str, fits: Mapping[str, WarmStart], device: str) -> "Model[Any]":
    saved = SavedModel(fits[name].fit.directory)
    return saved.build_model(
        device, {member: _load_model(member, fits, device) for member in saved.member_names}
    )
