"""Selection of hyperparameters on the validation set."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from recmodels.data.histories import Array
from recmodels.data.holdout import HoldoutSet
from recmodels.ranking.filters import ItemFilter
from recmodels.ranking.metrics import compute_metrics, compute_user_metrics, find_hits
from recmodels.ranking.model import FitContext, FitResult, Model, S
from recmodels.ranking.retrieval import rank_items

K = 20
VALIDATION_USERS = 3000


def validate_model(model: Model[Any], holdout: HoldoutSet) -> dict[str, float]:
    """The ranking metrics of `model` on `holdout`, at cutoff `K`."""
    return compute_metrics(_rank_holdout(model, holdout), holdout, [K])[K]


def _rank_holdout(model: Model[Any], holdout: HoldoutSet) -> Array:
    return rank_items(model, holdout.histories, K, ItemFilter(holdout.keep_seen))[0]


def select_setting(
    model: type[Model[S]],
    settings: S,
    context: FitContext,
    name: str,
    values: Iterable[Any],
    fit: Callable[[Any], FitResult],
    margin: float = 0,
) -> FitResult:
    """Call `fit` with the setting `name` or, if it is None, with each of `values`, and apply `select_fit`.

    Without a validation set, only the first of `values` is fitted.
    """
    if getattr(settings, name) is not None:
        return fit(getattr(settings, name))
    fits = (
        replace(result, selected_settings=result.selected_settings | {name: value})
        for value in values
        for result in [fit(value)]
    )
    if not context.validation:
        return next(fits)
    return select_fit(model, settings, context.validation, fits, context.device, margin)


def select_fit(
    model: type[Model[S]],
    settings: S,
    validation: HoldoutSet,
    fits: Iterable[FitResult],
    device: str,
    margin: float = 0,
) -> FitResult:
    """The fit with the highest validation NDCG. A later fit must be higher by `margin` standard errors."""
    sample = validation.sample(VALIDATION_USERS)

    def compute_user_ndcg(result: FitResult) -> Array:
        fitted_model = model(settings.model_copy(update=result.selected_settings), result.state, device)
        hits = find_hits(sample.targets, _rank_holdout(fitted_model, sample))
        return compute_user_metrics(hits, sample.target_counts, K)["ndcg"]

    remaining_fits = iter(fits)
    best_result, best_ndcg = next(remaining_fits), None
    first_settings, validated_keys = best_result.selected_settings, set[str]()
    for result in remaining_fits:
        validated_keys |= {
            key for key, value in result.selected_settings.items() if value != first_settings.get(key)
        }
        best_ndcg = (
            compute_user_ndcg(best_result) if best_ndcg is None else best_ndcg
        )  # a sole fit is not ranked
        ndcg = compute_user_ndcg(result)
        gains = ndcg - best_ndcg
        if gains.mean() > 1e-12 + margin * gains.std() / len(gains) ** 0.5:
            best_result, best_ndcg = result, ndcg
    return replace(best_result, validated_keys=tuple(sorted({*best_result.validated_keys, *validated_keys})))
