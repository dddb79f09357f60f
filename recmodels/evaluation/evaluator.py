"""Evaluation of a fitted model on the validation and test parts of a split."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
import polars as pl

from recmodels.data.histories import Array
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import IS_HISTORY, Ids, Log
from recmodels.evaluation.bias import compute_popularity_bias, find_head_items
from recmodels.evaluation.results import Quality, Result
from recmodels.ranking.metrics import compute_metrics, compute_user_metrics, find_hits

if TYPE_CHECKING:
    from recmodels.ranking.filters import ItemFilter
    from recmodels.ranking.model import Model

DEFAULT_CUTOFFS = (5, 10, 20, 50)


class ListFilter(Protocol):
    """The interface of the list filters that evaluation applies."""

    def find_permitted(self, item_ids: pl.Series) -> Array: ...

    def build_item_filter(self, item_ids: pl.Series, device: str) -> "ItemFilter": ...


@dataclass(frozen=True)
class _Predictions:
    """A model's lists for the users of `holdout`; `user_ids` and `lists` have one row per user."""

    holdout: HoldoutSet
    user_ids: pl.Series
    lists: Array

    def select_users(self, user_ids: pl.Series) -> Self:
        rows = self.user_ids.is_in(user_ids.implode()).arg_true().to_numpy()
        return type(self)(self.holdout.take(rows), self.user_ids.gather(rows), self.lists[rows])


def evaluate_model(
    name: str,
    model: "Model[Any]",
    train: Log,
    validation: Log,
    test: Log,
    k: int = 20,
    keep_seen: bool = False,
    ks: Iterable[int] = DEFAULT_CUTOFFS,
    list_filter: ListFilter | None = None,
    max_users: int | None = None,
) -> Result:
    """Compute the metrics at the cutoffs `k` and `ks` of `model`, which was fitted on `train`.

    The histories for `test` include the events of `validation`. Items that `list_filter` excludes are neither
    listed nor counted as targets. A part with more than `max_users` users is sampled, equally for all models.
    """
    cutoffs = sorted({k, *ks})
    item_filter = _build_item_filter(model, train, keep_seen, list_filter)
    is_head = find_head_items(train)
    validation_targets = _select_permitted_events(validation, list_filter)
    test_targets = _select_permitted_events(test, list_filter)

    predictions: dict[str, _Predictions] = {}
    if holdout := _build_validation_holdout(train, validation_targets, keep_seen):
        predictions["validation"] = _predict_lists(
            model, holdout.sample(max_users or len(holdout)), validation_targets, cutoffs[-1], item_filter
        )
        # Fits split the unfiltered validation users, so the judged half must come from those too.
        unfiltered = HoldoutSet.from_logs(train, validation, train.ids, keep_seen) if list_filter else holdout
        _, judged_half = unfiltered.split_in_half()
        judged = predictions["validation"].select_users(validation.ids.users.gather(judged_half.user_indices))
        if judged.holdout:
            predictions["judged"] = judged
    if holdout := build_test_holdout(train, validation, test_targets, keep_seen):
        predictions["test"] = _predict_lists(
            model, holdout.sample(max_users or len(holdout)), test_targets, cutoffs[-1], item_filter
        )

    qualities = {
        part: replace(
            measure_quality(predicted.lists, predicted.holdout, predicted.user_ids, k, cutoffs, is_head),
            rmse=_compute_rmse(model, predicted.holdout),
        )
        for part, predicted in predictions.items()
    }
    return Result(name, k, **qualities)


def evaluate_earlier_fit(
    model: "Model[Any]",
    fit_log: Log,
    train: Log,
    validation: Log,
    test: Log,
    k: int,
    keep_seen: bool,
    list_filter: ListFilter | None,
    max_users: int | None,
) -> Quality | None:
    """Score `model`, fitted on `fit_log`, on the test users, histories and targets that `evaluate_model` uses."""
    targets = _select_permitted_events(test, list_filter)
    if not (holdout := build_test_holdout(train, validation, targets, keep_seen, fit_log.ids)):
        return None
    item_filter = _build_item_filter(model, fit_log, keep_seen, list_filter)
    predicted = _predict_lists(model, holdout.sample(max_users or len(holdout)), targets, k, item_filter)
    is_head = find_head_items(fit_log)
    return measure_quality(predicted.lists, predicted.holdout, predicted.user_ids, k, [k], is_head)


def _build_item_filter(
    model: "Model[Any]", train: Log, keep_seen: bool, list_filter: ListFilter | None
) -> "ItemFilter":
    from recmodels.ranking.filters import ItemFilter

    item_filter = (
        list_filter.build_item_filter(train.ids.items, model.device) if list_filter else ItemFilter()
    )
    return replace(item_filter, keep_seen=keep_seen)


def _select_permitted_events(log: Log, list_filter: ListFilter | None) -> Log:
    if list_filter is None:
        return log
    is_permitted = list_filter.find_permitted(log.ids.items)[log.events["item"].to_numpy()]
    if IS_HISTORY in log.events.columns:  # a filter removes targets, not histories
        is_permitted |= log.events[IS_HISTORY].to_numpy()
    return log.filter_events(is_permitted)


def _build_validation_holdout(train: Log, targets: Log, keep_seen: bool) -> HoldoutSet | None:
    """Pair `targets` with histories from `train`; return None if `targets` is empty."""
    return HoldoutSet.from_logs(train, targets, train.ids, keep_seen) if len(targets) else None


def build_test_holdout(
    train: Log, validation: Log, targets: Log, keep_seen: bool, model_ids: Ids | None = None
) -> HoldoutSet | None:
    """Pair `targets` with histories from `train` and `validation`; return None if `targets` is empty."""
    if not len(targets):
        return None
    history_log, reference_time = train, train.reference_time
    if len(validation):
        history_log = train.select_users(targets.ids.users).concat(validation)
        if reference_time is not None:
            reference_time = max(reference_time, validation.reference_time or reference_time)
    holdout = HoldoutSet.from_logs(history_log, targets, model_ids or train.ids, keep_seen)
    return replace(holdout, histories=replace(holdout.histories, reference_time=reference_time))


def _predict_lists(
    model: "Model[Any]", holdout: HoldoutSet, targets: Log, length: int, item_filter: "ItemFilter"
) -> _Predictions:
    """Rank the top `length` items for each user of `holdout`, whose user indices refer to `targets`."""
    from recmodels.ranking.retrieval import rank_items

    lists, _ = rank_items(model, holdout.histories, length, item_filter)
    return _Predictions(holdout, targets.ids.users.gather(holdout.user_indices), lists)


def measure_quality(
    lists: Array, holdout: HoldoutSet, user_ids: pl.Series, k: int, cutoffs: Sequence[int], is_head: Array
) -> Quality:
    """Compute mean metrics at `cutoffs`, and per-user metrics and popularity bias at `k`."""
    user_metrics = compute_user_metrics(find_hits(holdout.targets, lists), holdout.target_counts, k)
    user_columns = {
        "user_id": user_ids,
        "history": holdout.histories.lengths,
        "ndcg": user_metrics["ndcg"],
        "recall": user_metrics["recall"],
    }
    return Quality(
        metrics=compute_metrics(lists, holdout, cutoffs),
        users=pl.DataFrame(user_columns),
        bias=compute_popularity_bias(lists[:, :k], holdout, is_head),
    )


def _compute_rmse(model: "Model[Any]", holdout: HoldoutSet) -> float | None:
    """Return the RMSE on the rated targets of `holdout`; None if there are none or `model` predicts no ratings."""
    targets = holdout.targets
    if targets.ratings is None or not (is_rated := np.isfinite(targets.ratings)).any():
        return None
    predicted_ratings = model.predict_ratings(
        holdout.histories, targets.rows[is_rated], targets.items[is_rated]
    )
    if predicted_ratings is None:
        return None
    errors = predicted_ratings - targets.ratings[is_rated]
    return float(np.sqrt(np.mean(errors**2)))
