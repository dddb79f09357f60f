"""A small log with known item clusters, and model fits on it that bypass the lake."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from recmodels.data.edges import EdgeSettings
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log
from recmodels.data.split import SplitSettings, split_log
from recmodels.embeddings.item_edges import build_item_edges
from recmodels.embeddings.line import train_line
from recmodels.embeddings.substructures import embed_substructures
from recmodels.embeddings.svd import compute_svd
from recmodels.embeddings.text import vectorize_items
from recmodels.ranking.model import FitContext, FitResult, Model
from recmodels.ranking.settings import ModelSettings

CLUSTER_COUNT, ITEMS_PER_CLUSTER = 5, 24


@cache
def build_clustered_log() -> tuple[Log, HoldoutSet]:
    """The train log and its validation set. Each user has 12 items of one cluster, skewed to low indices."""
    rng, rows = np.random.default_rng(0), []
    weights = 1 / np.sqrt(np.arange(1, ITEMS_PER_CLUSTER + 1))
    for user in range(200):
        for step, item in enumerate(
            rng.choice(ITEMS_PER_CLUSTER, 12, replace=False, p=weights / weights.sum())
        ):
            time = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=user % 7 + step)
            rows.append((f"u{user:03}", f"i{user % CLUSTER_COUNT}-{item:02}", time, 5.0 if item % 2 else 1.0))
    frame = pl.DataFrame(rows, ["user_id", "item_id", "time", "rating"], orient="row")
    split = split_log(Log.from_frame(frame), SplitSettings(kind="per-user", test=0, validation=0.25), seed=0)
    return split.train, HoldoutSet.from_logs(split.train, split.validation, split.train.ids)


def build_titles(item_ids: pl.Series) -> pl.DataFrame:
    """A catalogue in which an id's second character is its cluster. Its title has 3 of the cluster's 6 words."""
    rng = np.random.default_rng(0)
    titles = [
        " ".join(f"word{item_id[1:2]}{index}" for index in rng.choice(6, 3, replace=False)) + " gift"
        for item_id in item_ids
    ]
    return pl.DataFrame({"item_id": item_ids, "title": titles})


def build_context(settings: ModelSettings, log: Log, **fields: Any) -> FitContext:
    """A `FitContext` with `fields`, and the features that `settings` need."""
    feature_settings: dict[str, Any] = settings.get_feature_settings()
    train = log.to_histories()
    features = {
        "edges": {column.name: column.to_numpy() for column in build_item_edges(log, EdgeSettings())[0]}
    }
    if "line" in feature_settings:
        features["line"] = train_line(features["edges"], train.item_count, feature_settings["line"], 0)
    if "svd" in feature_settings:
        features["svd"] = compute_svd(train, feature_settings["svd"], 0)
    if "substructures" in feature_settings:
        features["substructures"] = embed_substructures(features["svd"], feature_settings["substructures"], 0)
    if "text" in feature_settings:
        vectors = vectorize_items(build_titles(log.ids.items), log.ids.items)
        features["text"] = {key: getattr(vectors, key) for key in ("data", "indices", "indptr", "shape")}
    return FitContext(train, features, **fields)


def fit_model_class(
    model_class: type[Model[Any]],
    settings: ModelSettings,
    members: Mapping[str, Model[Any]],
    log: Log | None = None,
    /,
    **fields: Any,
) -> tuple[Model[Any], FitResult]:
    """The model and its `FitResult`. The default `log` is the clustered one, with its validation set."""
    train, holdout = build_clustered_log()
    if not log and "validation" not in fields:
        fields["validation"], fields["comparison"] = holdout.split_in_half() if members else (holdout, None)
    result = model_class.fit(settings, build_context(settings, log or train, **{"members": members} | fields))
    fitted_settings = settings.model_copy(update=result.selected_settings)
    return model_class(fitted_settings, result.state, members=members), result
