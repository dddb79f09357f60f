"""`recmodels.compare`: the stages from `ingest` to `evaluate`, for several seeds and cutoffs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import polars as pl

from recmodels.api.session import Events, ModelReference, PathLike, Session, open_session
from recmodels.errors import InputError
from recmodels.evaluation.comparison import compare_results
from recmodels.evaluation.results import Result
from recmodels.models.registry import format_model_name
from recmodels.options import format_unknown_name, merge_tables
from recmodels.pipeline.model_selection.fitting import evaluate_fits
from recmodels.settings import Settings

Variants = Mapping[str, tuple[ModelReference, Mapping[str, Any]]]
"""A model and its own settings, by the label of its row."""


def compare(
    events: Events,
    models: "ModelReference | Sequence[ModelReference] | Variants | None" = None,
    *,
    k: int | Iterable[int] = (5, 10, 20),
    seeds: int | Iterable[int] = 5,
    baseline: "ModelReference | None" = None,
    lake: PathLike | None = None,
    config: PathLike | None = None,
    **settings: Any,
) -> pl.DataFrame:
    """Return the leaderboard of `models` on held-out `events`, with one row for each model and cutoff.

    Args:
        events: As in `fit`.
        models: Names or classes, or `{label: (model, settings)}`. The default is that of `recmodels run`.
        k: The cutoffs.
        seeds: The number of seeds, counted from the setting `seed`, or the seeds themselves.
        baseline: The row with which the p-values compare. By default, the best one on validation.
        lake: As in `fit`.
        config: As in `fit`.
        settings: As in `fit`.
    """
    cutoffs = sorted({Settings.parse({"k": value}).k for value in (k if isinstance(k, Iterable) else [k])})
    variants = _parse_variants(models) if isinstance(models, Mapping) else {}
    references = [models] if isinstance(models, str | type) else [] if variants else list(models or ())
    arguments = {"warm_start": False} | settings  # a warm start would give every seed the same initial state
    with open_session(events, references, lake, config, arguments) as session:
        first_seed = session.settings.seed
        seed_values = range(first_seed, first_seed + int(seeds)) if isinstance(seeds, Integral) else seeds
        assert isinstance(seed_values, Iterable)
        seed_values = list(dict.fromkeys(Settings.parse({"seed": seed}).seed for seed in seed_values))
        if not cutoffs or not seed_values:
            raise InputError(f"k and seeds: expected at least one of each, got k={k!r} and seeds={seeds!r}")
        baseline_name = format_model_name(baseline) if baseline else None
        results: list[Result] = []
        for seed in seed_values:
            results += _evaluate_variants(session, variants, cutoffs, seed)
            if baseline_name and baseline_name not in (names := {result.name for result in results}):
                raise InputError(f"baseline: {format_unknown_name('model', baseline_name, names)}")
    return compare_results(results, baseline_name)


def _parse_variants(models: Mapping[str, Any]) -> dict[str, tuple[str, Mapping[str, Any]]]:
    for label, variant in models.items():
        if not (isinstance(variant, tuple | list) and len(variant) == 2 and isinstance(variant[1], Mapping)):
            raise InputError(f"models['{label}']: expected (model, settings), got {variant!r}")
    return {label: (format_model_name(model), values) for label, (model, values) in models.items()}


def _evaluate_variants(
    session: Session, variants: Mapping[str, tuple[str, Mapping[str, Any]]], cutoffs: Sequence[int], seed: int
) -> Iterator[Result]:
    """Yield the results of each of `variants` under its label or, without variants, of the session's models."""
    if not variants:
        yield from _evaluate_models(session, cutoffs, seed=seed)
    for label, (name, values) in variants.items():
        by_model = merge_tables(session.settings.by_model, {name: values})
        results = _evaluate_models(session, cutoffs, seed=seed, models=(name,), by_model=by_model)
        yield from (replace(result, name=label) for result in results if result.name == name)


def _evaluate_models(session: Session, cutoffs: Sequence[int], **changes: Any) -> Iterator[Result]:
    outcome = session.run_pipeline("evaluate", k=cutoffs[-1], scenarios={}, **changes)
    run, selection = outcome.run, outcome.selection
    assert run and selection
    if not selection.fits:
        raise InputError("events: the log has too few events or days to hold out events of returning users")
    yield from selection.results
    for k in cutoffs[:-1]:  # a result holds each user's metrics at one cutoff only
        run_at_k = replace(run, settings=run.settings.model_copy(update={"k": k}))
        artifacts = evaluate_fits(run_at_k, selection.split, selection.fits, selection.evaluation_users)
        yield from (Result.load(artifact.directory) for artifact in artifacts)
