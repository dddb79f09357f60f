"""The behaviour that the pipeline relies on in every model. Each check raises `AssertionError` on a violation."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from recmodels.data.histories import UNKNOWN, Histories
from recmodels.data.log import Log
from recmodels.errors import InputError
from recmodels.evaluation.search_space import build_distributions
from recmodels.models.registry import format_model_name, get_model_class
from recmodels.models.storage import load_model, save_model
from recmodels.numerics.top_k import NO_ITEM
from recmodels.options import format_unknown_name, merge_tables
from recmodels.ranking.filters import ItemFilter
from recmodels.ranking.model import FitResult, Model
from recmodels.ranking.reranking import RerankedScores
from recmodels.ranking.retrieval import rank_items
from recmodels.testing.clustered_log import (
    CLUSTER_COUNT,
    ITEMS_PER_CLUSTER,
    build_clustered_log,
    fit_model_class,
)

ITEM_COUNT = CLUSTER_COUNT * ITEMS_PER_CLUSTER
MIN_CLUSTER_SHARE = 0.85
MINIMAL_LOGS = (["a x"], ["a x", "a y", "b x", "b y"], ["a x", "b y", "c z", "c x"])


class ModelContract:
    """The checks of `model`, a name or a class, with the overrides `settings`. They share one fit."""

    def __init__(self, model: str | type[Model[Any]], settings: Mapping[str, Any] | None = None) -> None:
        self.name, self.overrides = format_model_name(model), settings or {}
        self.model_class = get_model_class(self.name, is_trusted=True)

    def run_check(self, name: str) -> None:
        """Run the check `name`, which is one of `CHECKS`."""
        _CHECK_FUNCTIONS[name](self)

    def fit_model(
        self, overrides: Mapping[str, Any] | None = None, log: Log | None = None
    ) -> tuple[Model[Any], FitResult]:
        """Fit on `log` without validation or, by default, on the clustered log with its validation set."""
        settings = self.model_class.Settings.from_overrides(
            self.name, merge_tables(self.overrides, overrides or {})
        )
        members = {name: ModelContract(name).fit_model(log=log)[0] for name in settings.get_member_names()}
        return fit_model_class(self.model_class, settings, members, log)

    @cached_property
    def default_fit(self) -> tuple[Model[Any], FitResult]:
        return self.fit_model()

    @property
    def model(self) -> Model[Any]:
        return self.default_fit[0]

    @property
    def histories(self) -> Histories:
        return build_clustered_log()[1].histories


def check_model(
    model: str | type[Model[Any]], settings: Mapping[str, Any] | None = None, skip: Collection[str] = ()
) -> None:
    """Run all `CHECKS` except those in `skip`, and raise one `AssertionError` that names each failed check."""
    for name in set(skip) - set(CHECKS):
        raise InputError(f"skip: {format_unknown_name('check', name, CHECKS)}")
    contract = ModelContract(model, settings)
    contract.default_fit  # noqa: B018 - an error in `fit` is raised once, not by every check
    failures = {}
    for name in (name for name in CHECKS if name not in skip):
        try:
            contract.run_check(name)
        except Exception as error:
            failures[name] = error
    if failures:
        lines = [
            f"{name} ({_CHECK_FUNCTIONS[name].__doc__})\n  {type(error).__name__}: {error}"
            for name, error in failures.items()
        ]
        raise AssertionError("\n".join([f"{contract.name} fails these checks:", *lines])) from next(
            iter(failures.values())
        )


@torch.no_grad()
def _score_all_items(model: Model[Any], histories: Histories) -> Tensor:
    return model.build_scores(histories).to_dense()


def _assert_condition(condition: object, message: str) -> None:
    """Unlike `assert`, it also runs under `python -O`."""
    if not condition:
        raise AssertionError(message)


def _require_cluster_items(model: Model[Any], histories: Histories, users: Any) -> None:
    lists, _ = rank_items(model, replace(histories, users=users), 5)
    share = np.mean(lists // ITEMS_PER_CLUSTER == (histories.users % CLUSTER_COUNT)[:, None])
    _assert_condition(
        share > MIN_CLUSTER_SHARE, f"{share:.0%} of the top 5 are, expected over {MIN_CLUSTER_SHARE:.0%}"
    )


def _check_learning(contract: ModelContract) -> None:
    """A trained user's top items are in the user's cluster."""
    _require_cluster_items(contract.model, contract.histories, contract.histories.users)


def _check_fold_in(contract: ModelContract) -> None:
    """An unknown user's top items are in the cluster of the history."""
    _require_cluster_items(contract.model, contract.histories, np.full(len(contract.histories), UNKNOWN))


def _check_candidate_scores(contract: ModelContract) -> None:
    """`score` equals the dense scores, except in a reranker, whose scores depend on its candidates."""
    model, histories = contract.model, contract.histories
    if isinstance(model.build_scores(histories), RerankedScores):
        return
    for count in (1, 30, 200):
        candidates = torch.randint(
            ITEM_COUNT, (len(histories), count), generator=torch.Generator().manual_seed(0)
        )
        expected = _score_all_items(model, histories).gather(1, candidates)
        torch.testing.assert_close(model.score(histories, candidates), expected)


def _check_filtering(contract: ModelContract) -> None:
    """Under a narrow filter, `retrieve` returns exactly the permitted unseen items, by descending score."""
    model, histories, permitted = contract.model, contract.histories, torch.arange(0, ITEM_COUNT, 12)
    forbidden = torch.ones(ITEM_COUNT, dtype=torch.bool).index_fill_(0, permitted, False)
    items, scores = model.retrieve(histories, 12, ItemFilter(forbidden=forbidden))
    is_listed = items != NO_ITEM
    for row, seen in enumerate(histories.to_matrix().toarray()):
        actual = sorted(items[row, is_listed[row]].tolist())
        expected = [item for item in permitted.tolist() if not seen[item]]
        _assert_condition(actual == expected, f"row {row} has the items {actual}, expected {expected}")
    _assert_condition((scores[:, :-1] >= scores[:, 1:]).all(), "the scores are not in descending order")
    expected_scores = model.score(histories, items.clamp(min=0))
    torch.testing.assert_close(scores[is_listed], expected_scores[is_listed], atol=1e-4, rtol=1e-4)


def _check_standardization(contract: ModelContract) -> None:
    """`standardize`, which the blend calls, gives each row's z-scores over all items."""
    matrix = contract.model.build_scores(contract.histories)
    deviations, means = torch.std_mean(matrix.to_dense().double(), 1, correction=0, keepdim=True)
    expected = ((matrix.to_dense() - means) / deviations).float().where(deviations > 0, 0)
    torch.testing.assert_close(matrix.standardize().to_dense(), expected, atol=1e-4, rtol=1e-4)


def _check_storage(contract: ModelContract) -> None:
    """The settings and `FitResult.state` alone, saved without pickle, restore the same scores."""
    (model, result), histories = contract.default_fit, contract.histories
    with TemporaryDirectory() as directory:
        save_model(Path(directory), contract.name, model.settings, result.state)
        suffixes = {file.suffix for file in Path(directory).iterdir()}
        loaded = load_model(Path(directory), members=model.members)
    _assert_condition(suffixes == {".json", ".safetensors"}, f"the files have the suffixes {suffixes}")
    torch.testing.assert_close(
        _score_all_items(loaded, histories), _score_all_items(model, histories), atol=0, rtol=0
    )


def _check_determinism(contract: ModelContract) -> None:
    """Two fits with one `FitContext.seed` give the same scores."""
    first, second = (
        _score_all_items(model, contract.histories) for model in (contract.model, contract.fit_model()[0])
    )
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def _check_empty_histories(contract: ModelContract) -> None:
    """An empty history has finite scores, for a known and for an unknown user."""
    model, histories = contract.model, contract.histories.take(np.arange(3))
    for users in (histories.users, np.full(3, UNKNOWN)):
        empty = replace(histories.filter_entries(np.zeros(len(histories.items), bool)), users=users)
        for scores in (
            _score_all_items(model, empty),
            model.score(empty, torch.zeros(3, 2, dtype=torch.long)),
        ):
            _assert_condition(
                scores.isfinite().all(), f"the user indices {users} have NaN or infinite scores"
            )


def _check_row_independence(contract: ModelContract) -> None:
    """A history's scores do not depend on the other histories in the call."""
    model, histories, rows = contract.model, contract.histories, np.array([150, 3])
    expected = _score_all_items(model, histories)[rows]
    torch.testing.assert_close(_score_all_items(model, histories.take(rows)), expected, atol=1e-3, rtol=1e-3)


def _check_refit(contract: ModelContract) -> None:
    """Without validation, `FitResult.selected_settings` reproduce the fit, unless it has a `refit_state`."""
    (model, result), histories = contract.default_fit, contract.histories
    if result.refit_state:
        return
    refitted, refit_result = contract.fit_model(result.selected_settings, build_clustered_log()[0])
    _assert_condition(not refit_result.curve, "the refit has a validation curve")
    expected = _score_all_items(model, histories)
    torch.testing.assert_close(_score_all_items(refitted, histories), expected, atol=0.02, rtol=0)


def _check_minimal_logs(contract: ModelContract) -> None:
    """A log of 1 to 4 events without times gives finite scores."""
    for pairs in MINIMAL_LOGS:
        log = Log.from_frame(
            pl.DataFrame([pair.split() for pair in pairs], ["user_id", "item_id"], orient="row")
        )
        scores = _score_all_items(contract.fit_model(log=log)[0], log.to_histories())
        _assert_condition(scores.isfinite().all(), f"the log {pairs} gives NaN or infinite scores")


def _check_search_space(contract: ModelContract) -> None:
    """The paper preset, and the bounds and choices of `search_space`, are valid settings."""
    settings_class = contract.model_class.Settings
    assignments: list[tuple[str, Any]] = [("preset", "paper")]
    distribution: Any
    for key, distribution in build_distributions(settings_class).items():
        values = getattr(distribution, "choices", None) or (distribution.low, distribution.high)
        assignments += [(key, value) for value in values]
    for key, value in assignments:
        actual = getattr(settings_class.from_overrides(contract.name, {key: value}), key)
        _assert_condition(actual == value, f"{key}={value!r} is parsed as {actual!r}")


_CHECK_FUNCTIONS: dict[str, Callable[[ModelContract], None]] = {
    "learning": _check_learning,
    "fold_in": _check_fold_in,
    "candidate_scores": _check_candidate_scores,
    "filtering": _check_filtering,
    "standardization": _check_standardization,
    "storage": _check_storage,
    "determinism": _check_determinism,
    "empty_histories": _check_empty_histories,
    "row_independence": _check_row_independence,
    "refit": _check_refit,
    "minimal_logs": _check_minimal_logs,
    "search_space": _check_search_space,
}
CHECKS = tuple(_CHECK_FUNCTIONS)
