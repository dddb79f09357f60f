"""A run's model and lists against those of the live release."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import polars as pl

from recmodels.evaluation.results import Quality
from recmodels.evaluation.significance import Estimate, estimate_paired_difference
from recmodels.scenarios.spec import ScenarioSpec

MAX_COMPARED_KEYS = 20_000
"""More lists than this are sampled evenly."""


@dataclass(frozen=True)
class PairedMetric:
    current: float
    live: float
    difference: Estimate


@dataclass(frozen=True)
class QualityComparison:
    """The run's winner and the live release's model, on the same held-out users and events."""

    user_count: int
    metrics: Mapping[str, PairedMetric]
    """`ndcg`, `recall` and `hit_rate`."""
    is_refit: bool
    """Whether the live settings were fitted on this run's train part, instead of the live release's own."""

    @classmethod
    def from_qualities(cls, current: Quality, live: Quality, is_refit: bool) -> Self | None:
        """Return None if `current` and `live` have no user in common."""
        hit_rate = (pl.col("recall") > 0).cast(pl.Float64)
        current_users, live_users = (part.users.with_columns(hit_rate=hit_rate) for part in (current, live))
        users = current_users.join(live_users, "user_id", suffix="_live", maintain_order="left")
        if users.is_empty():
            return None
        metrics = {}
        for name in ("ndcg", "recall", "hit_rate"):
            values, live_values = users[name].to_numpy(), users[f"{name}_live"].to_numpy()
            difference = estimate_paired_difference(values, live_values)
            metrics[name] = PairedMetric(float(values.mean()), float(live_values.mean()), difference)
        return cls(len(users), metrics, is_refit)

    @property
    def direction(self) -> Literal["better", "worse", "similar"]:
        """The result of the paired t-test of NDCG."""
        difference = self.metrics["ndcg"].difference
        return "better" if difference.low > 0 else "worse" if difference.high < 0 else "similar"


@dataclass(frozen=True)
class ListChanges:
    """The difference between a scenario's new and live lists. The shares cover the keys that have both."""

    common_count: int
    added_count: int
    removed_count: int
    new_entry_share: float = 0
    """The share of the new lists' entries that are not in the same key's live list."""
    new_first_share: float = 0
    identical_share: float = 0
    is_sampled: bool = False

    @classmethod
    def from_lists(cls, spec: ScenarioSpec, lists: pl.DataFrame, live_lists: pl.DataFrame) -> Self:
        key, listed = spec.traits.key_column, spec.traits.listed_column
        keys, live_keys = (frame[key].unique() for frame in (lists, live_lists))
        common = keys.filter(keys.is_in(live_keys.implode())).sort()
        counts = len(common), len(keys) - len(common), len(live_keys) - len(common)
        if common.is_empty():
            return cls(*counts)
        sample = common.gather_every(-(-len(common) // MAX_COMPARED_KEYS))
        entries, live_entries = (
            frame.select(key, listed, "rank").filter(pl.col(key).is_in(sample.implode()))
            for frame in (lists, live_lists)
        )
        pairs = entries.join(live_entries, [key, listed], "full", suffix="_live", coalesce=True)
        is_moved = pl.col("rank").ne_missing(pl.col("rank_live"))
        new_entry_share = pairs.drop_nulls("rank")["rank_live"].null_count() / len(entries)
        new_first_share = len(pairs.filter(is_moved, rank=1)) / len(sample)
        identical_share = 1 - pairs.filter(is_moved)[key].n_unique() / len(sample)
        return cls(*counts, new_entry_share, new_first_share, identical_share, len(sample) < len(common))


@dataclass(frozen=True)
class LiveComparison:
    release_number: int
    model: str
    lists: pl.DataFrame
    """The live release's main lists."""
    quality: QualityComparison | None
    performance: Mapping[str, Any]
    """The result of `measure_live_performance`."""
    changes: Mapping[str, ListChanges] = field(default_factory=dict)
    """By scenario, for those that the live release has with the same type."""


def count_item_lists(lists: pl.DataFrame, live_lists: pl.DataFrame) -> pl.DataFrame:
    """Return each `item_id` with its number of lists, `current` and `live`, by descending `change`."""
    counts = lists["item_id"].value_counts(name="current")
    live_counts = live_lists["item_id"].value_counts(name="live")
    joined = counts.join(live_counts, "item_id", "full", coalesce=True).fill_null(0)
    change = pl.col("current").cast(pl.Int64) - pl.col("live")
    return joined.with_columns(change=change).sort("change", "item_id", descending=[True, False])
