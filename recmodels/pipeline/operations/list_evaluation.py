"""`recmodels evaluate`: other systems' lists beside a release and its baseline, on events that it has not seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

from recmodels.data.feedback import select_positives
from recmodels.data.histories import Array, Histories
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Ids, Log
from recmodels.data.settings import SOURCE_ONLY_KEYS, DataSettings
from recmodels.errors import InputError
from recmodels.evaluation.list_comparison import build_list_matrix, compare_lists, format_list_comparison
from recmodels.evaluation.significance import CONFIDENCE
from recmodels.lake.releases import Dataset, Release
from recmodels.ranking.retrieval import rank_items
from recmodels.scenarios.filters import CatalogueFilter
from recmodels.scenarios.spec import MAIN
from recmodels.serving.bundle import Bundle
from recmodels.serving.queries import BundleQueries
from recmodels.sources.ingest import read_log

BASELINE_LABEL = "trending (baseline)"


@dataclass(frozen=True)
class ListEvaluation:
    table: pl.DataFrame
    """The result of `compare_lists`. Its rows are the given lists, the release and the baseline."""
    notes: Sequence[str]

    def __str__(self) -> str:
        return "\n".join([format_list_comparison(self.table), "", *self.notes])


def find_release(dataset: Dataset, name: str | None) -> Release:
    """Return the intact release with the name or number `name`; by default, the live one."""
    releases = dataset.list_releases()
    matches = (
        release for release in releases if str(name).zfill(5) in (release.name, f"{release.number:05}")
    )
    if (release := next(matches, None) if name else dataset.get_live_release()) is None:
        names = ", ".join(release.name for release in releases)
        raise InputError(
            f"release: the dataset '{dataset.name}' has no release '{name or 'live'}', but {names}"
        )
    if not release.is_intact():
        raise InputError(f"{release.directory} is corrupt: choose another `release`")
    return release


def read_events(sources: Sequence[str | Path], settings: DataSettings) -> Log:
    """Read all of `sources`, even outside the period `data.since` to `data.before` of the training log."""
    return read_log(sources, settings.model_copy(update=dict.fromkeys(SOURCE_ONLY_KEYS)))


def evaluate_lists(
    lists_by_name: Mapping[str, pl.DataFrame],
    release: Release,
    events: Log,
    k: int | None = None,
    is_test_set: bool = False,
    common_users: bool = False,
) -> ListEvaluation:
    """Score each frame of `user_id`, `item_id` and `rank`, the main lists of `release`, and its trending items.

    Only the `events` after the training log count or, with `is_test_set`, those that are not in it. The users are
    those of the training log who have a target or, with `common_users`, those of them who are in every frame.
    """
    recommender = BundleQueries(release.directory, release.name, "cpu")  # of an experiment, the control arm
    log, spec = recommender.bundle.log, recommender.bundle.scenarios[MAIN].spec
    k = k or min(spec.k, *(int(lists["rank"].to_numpy().max()) for lists in lists_by_name.values()))
    future, notes = _select_unseen_events(events, log, release, is_test_set)
    known_items = pl.concat([recommender.bundle.list_known_items(), future.ids.items]).unique()
    listed_items = (lists["item_id"].unique() for lists in lists_by_name.values())
    item_ids = pl.concat([known_items, *listed_items]).unique().sort()
    holdout = HoldoutSet.from_logs(log, future, Ids(log.ids.users, item_ids), spec.lists.keep_seen)
    if not holdout:
        raise InputError(
            f"none of the {len(future):,} events that release {release.number} has not seen is a target of a user "
            f"whom it knows; their ids are like '{future.ids.users[0]}', and its ids like '{log.ids.users[0]}'"
        )
    user_ids = future.ids.users.gather(holdout.user_indices)
    for name, lists in lists_by_name.items():
        _check_ids(name, lists, user_ids, known_items)
        if common_users:
            rows = user_ids.is_in(lists["user_id"].implode()).arg_true().to_numpy()
            holdout, user_ids = holdout.take(rows), user_ids.gather(rows)

    matrices = {
        name: build_list_matrix(lists, user_ids, item_ids, k) for name, lists in lists_by_name.items()
    }
    for name, matrix in matrices.items():
        notes += _describe_handicaps(name, matrix, holdout)
    reference = f"release {release.number} ({recommender.model})"
    matrices[reference] = build_list_matrix(recommender.recommend(user_ids, k), user_ids, item_ids, k)
    trending_items = _rank_trending_items(recommender.bundle, log.select_histories(user_ids, log.ids), k)
    item_indices = np.append(item_ids.search_sorted(log.ids.items).to_numpy().astype(np.int32), -1)
    matrices[BASELINE_LABEL] = item_indices[trending_items]
    table = compare_lists(matrices, holdout, reference)
    summary = (
        f"Scored on {len(holdout):,} returning users with {holdout.target_counts.sum():,} targets. "
        f"± is a 95% interval. Differences and p-values are paired with {reference}."
    )
    verdicts = [_format_verdict(row, reference) for row in table.head(len(lists_by_name)).to_dicts()]
    return ListEvaluation(table, [*verdicts, summary, *notes])


def _select_unseen_events(
    events: Log, log: Log, release: Release, is_test_set: bool
) -> tuple[Log, list[str]]:
    """Return the positive `events` that cannot be in the training `log`, and notes on the others."""
    events, has_times = (
        replace(events, negative_ratings=log.negative_ratings),
        events.has_time and log.has_time,
    )
    if has_times and not is_test_set:
        end_time = log.events["time"].max()
        assert isinstance(end_time, datetime)
        is_seen = events.events["time"] <= end_time
        cause = f"are in the training period of release {release.number}, up to {end_time:%Y-%m-%d %H:%M} UTC"
        advice = "pass later `events`, choose an earlier `release`, or pass a held-out part as `test`"
    else:
        # A pair's events up to its last training event are removed, since another export may round the times.
        last_time = pl.max("time") if has_times else pl.lit(0)
        trained = log.select_targets().events.group_by("user", "item").agg(last_time=last_time)
        pairs = events.reindex_events(log.ids).join(trained, ["user", "item"], "left", maintain_order="left")
        time = pl.col("time") if has_times else pl.lit(0)
        is_seen = pairs.select((time <= pl.col("last_time")).fill_null(False)).to_series()
        cause, advice = (
            f"are in the training log of release {release.number}",
            "choose a `release` that was trained without them",
        )
    future = select_positives(events.filter_events(~is_seen))
    if not len(future):
        raise InputError(
            f"no positive event is left to score, and {is_seen.sum():,} of {len(events):,} events {cause}: {advice}"
        )
    notes = [f"Not scored: {is_seen.sum():,} of {len(events):,} events {cause}."] if is_seen.any() else []
    if not has_times and not is_test_set:
        notes.append("Without times, every pair that is not in the training log counts as a later event.")
    return future, notes


def _check_ids(name: str, lists: pl.DataFrame, user_ids: pl.Series, item_ids: pl.Series) -> None:
    """Raise `InputError` if no user or no item of `lists` matches, which means a wrong column or id format."""
    for entity, known_ids in (("user", user_ids), ("item", item_ids)):
        ids = lists[f"{entity}_id"]
        if not ids.is_in(known_ids.implode()).any():
            raise InputError(
                f"{name}: none of its {entity} ids (such as '{ids[0]}') matches one of the {len(known_ids):,} "
                f"that can be scored (such as '{known_ids[0]}'); check the `{entity}` column"
            )


def _describe_handicaps(name: str, matrix: Array, holdout: HoldoutSet) -> list[str]:
    """Return notes on what lowers the metrics of `matrix`, besides the choice of its items."""
    lengths, notes = (matrix >= 0).sum(1), []
    if missing_count := np.count_nonzero(lengths == 0):
        notes.append(
            f"{name} has no list for {missing_count:,} of these users, who score 0; `common_users` omits them."
        )
    if short_count := np.count_nonzero((lengths > 0) & (lengths < matrix.shape[1])):
        notes.append(f"{name} has fewer than {matrix.shape[1]} items for {short_count:,} of these users.")
    rows, items = holdout.histories.find_excluded(holdout.keep_seen)
    item_count = holdout.histories.item_count
    cells = (np.arange(len(matrix))[:, None] * item_count + matrix)[matrix >= 0]
    if seen_count := np.isin(cells, rows.astype(np.int64) * item_count + items).sum():
        notes.append(
            f"{name} lists {seen_count:,} items ({seen_count / len(cells):.0%}) that their user's history excludes. "
            "They are misses; repeats count only against a release with lists.keep_seen."
        )
    return notes


def _rank_trending_items(bundle: Bundle, histories: Histories, k: int) -> Array:
    """Return the baseline's lists under the release's item filters, padded with -1; shape (histories, k)."""
    rules = CatalogueFilter(bundle.catalogue, bundle.scenarios[MAIN].spec.lists)
    items, _ = rank_items(
        bundle.trending.build_model(), histories, k, rules.build_item_filter(bundle.items, "cpu")
    )
    return np.pad(items, ((0, 0), (0, k - items.shape[1])), constant_values=-1)


def _format_verdict(row: dict[str, float], reference: str) -> str:
    if row["ndcg_p_value"] >= 1 - CONFIDENCE:
        return f"{row['lists']} and {reference} do not differ significantly in NDCG."
    direction = "higher" if row["ndcg_difference"] > 0 else "lower"
    return f"{row['lists']} has a significantly {direction} NDCG than {reference}."
