"""Sample lists, and the items whose number of lists changed most, with their titles."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from recmodels.report.comparison import count_item_lists
from recmodels.report.content import Report, ScenarioSection

ACTIVITY_QUANTILES = (0.1, 0.5, 0.9)
MAX_ITEM_COUNT = 8
SAMPLE_KEY_COUNT = 2
MOVED_ITEM_COUNT = 5

TitledItem = tuple[str, str | None]
"""An item id and its catalogue title."""


@dataclass(frozen=True)
class UserSample:
    user_id: str
    event_count: int
    history: list[tuple[TitledItem, datetime | None]]
    """The most recent distinct items, newest first, with the time of their last event."""
    recommendations: list[TitledItem]
    live_ids: list[str]
    """The items in the user's live list; empty if there is none."""


@dataclass(frozen=True)
class ScenarioSample:
    key: TitledItem
    entries: list[TitledItem]


def build_user_samples(report: Report) -> list[UserSample]:
    """Return a sample for each distinct user at the `ACTIVITY_QUANTILES` of the listed users' event counts."""
    log, listed_ids = report.log, report.lists.filter(rank=1)["user_id"]
    users = np.flatnonzero(log.ids.users.is_in(listed_ids.implode()))
    users = users if len(users) else np.arange(len(log.ids.users))
    users_by_activity = users[np.argsort(log.lengths[users], kind="stable")]
    user_indices = [int(users_by_activity[int(quantile * len(users))]) for quantile in ACTIVITY_QUANTILES]
    return [_build_user_sample(report, user_index) for user_index in dict.fromkeys(user_indices)]


def _build_user_sample(report: Report, user_index: int) -> UserSample:
    log = report.log
    user_id = log.ids.users[user_index]
    events = log.events.filter(user=user_index)
    recent = events.reverse().unique("item", keep="first", maintain_order=True).head(MAX_ITEM_COUNT)
    recent_items = _add_titles(log.ids.items.gather(recent["item"]), report.catalogue)
    times = recent["time"].to_list() if log.has_time else [None] * len(recent)
    recommended_ids = report.lists.filter(user_id=user_id).sort("rank")["item_id"].head(MAX_ITEM_COUNT)
    return UserSample(
        user_id=user_id,
        event_count=len(events),
        history=list(zip(recent_items, times, strict=True)),
        recommendations=_add_titles(recommended_ids, report.catalogue),
        live_ids=report.live.lists.filter(user_id=user_id)["item_id"].to_list() if report.live else [],
    )


def list_moved_items(report: Report) -> list[list[tuple[TitledItem, int, int]]]:
    """Return the items that gained most lists and those that lost most, with their live and new list counts."""
    if report.live is None:
        return [[], []]
    counts = count_item_lists(report.lists, report.live.lists)
    gains = counts.filter(pl.col("change") > 0).head(MOVED_ITEM_COUNT)
    losses = counts.filter(pl.col("change") < 0).reverse().head(MOVED_ITEM_COUNT)
    return [
        list(zip(_add_titles(rows["item_id"], report.catalogue), rows["live"], rows["current"], strict=True))
        for rows in (gains, losses)
    ]


def build_scenario_samples(section: ScenarioSection, catalogue: pl.DataFrame | None) -> list[ScenarioSample]:
    """Return the lists of `SAMPLE_KEY_COUNT` evenly spaced keys of `section`."""
    traits, lists = section.spec.traits, section.lists
    keys = lists.filter(rank=1)[traits.key_column]
    keys = keys.gather_every(len(keys) // SAMPLE_KEY_COUNT + 1, len(keys) // (2 * SAMPLE_KEY_COUNT))

    def add_titles(ids: pl.Series, column: str) -> list[TitledItem]:
        return _add_titles(ids, catalogue if column in ("item_id", "similar_to") else None)

    samples = []
    for key in add_titles(keys, traits.key_column):
        listed_ids = lists.filter(pl.col(traits.key_column) == key[0])[traits.listed_column]
        samples.append(ScenarioSample(key, add_titles(listed_ids.head(MAX_ITEM_COUNT), traits.listed_column)))
    return samples


def _add_titles(item_ids: pl.Series, catalogue: pl.DataFrame | None) -> list[TitledItem]:
    titles = {}
    if catalogue is not None:
        items = catalogue.filter(pl.col("item_id").is_in(item_ids.implode()))
        titles = dict(items.select("item_id", "title").rows())
    return [(item_id, titles.get(item_id)) for item_id in item_ids]
