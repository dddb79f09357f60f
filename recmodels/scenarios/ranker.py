"""Conversion of queries to top-k lists of ids under the list rules, for both stored lists and queries."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from torch import Tensor
from torch.nn.functional import pad

from recmodels.data.histories import Array, Histories
from recmodels.data.log import Log
from recmodels.errors import InputError
from recmodels.numerics.top_k import NO_ITEM
from recmodels.ranking.model import Model
from recmodels.ranking.retrieval import rank_items
from recmodels.ranking.search_policy import SearchReport
from recmodels.scenarios.categories import describe_unknown_categories
from recmodels.scenarios.rules import RuleData, validate_rules
from recmodels.scenarios.rules.compiler import KEY_ENTITIES, CompiledRules, RuleCompiler
from recmodels.scenarios.rules.placement import FreeRanks, Lists, Source, place_pins
from recmodels.scenarios.settings import ListSettings

MAX_TIE_BREAKER = 1e-30
"""An upper bound on the tie breakers, less than every positive model score."""


class Ranker:
    """Builds lists from `model`, with `trending` as the fallback. Both must be fitted on `log`.

    `listed_ids` are the ids of the model's columns: users with `lists_users`, and otherwise the items of `log`,
    optionally followed by items without events. `new_item_model` fills `new_item_slots`; its columns are
    `new_item_ids`, which are in the same order.
    """

    def __init__(
        self,
        model: Model[Any],
        trending: Model[Any] | None,
        log: Log,
        data: RuleData,
        settings: ListSettings,
        *,
        listed_ids: pl.Series | None = None,
        lists_users: bool = False,
        new_item_model: Model[Any] | None = None,
        new_item_ids: pl.Series | None = None,
    ) -> None:
        validate_rules(settings, data)
        self.model, self.trending, self.log, self.data, self.settings = model, trending, log, data, settings
        self.listed_ids = log.ids.items if listed_ids is None else listed_ids
        self.lists_users, self.new_item_model = lists_users, new_item_model
        self.new_item_ids = self.listed_ids if new_item_ids is None else new_item_ids
        column_ids = self.listed_ids.rename("user_id")
        if not lists_users:  # a pin can list any item of the catalogue
            item_ids = [self.listed_ids, self.new_item_ids, data.items["item_id"]]
            column_ids = pl.concat(item_ids).unique(maintain_order=True).rename("item_id")
        self._compiler = RuleCompiler(log, data, column_ids, lists_users)

    def build_lists(
        self,
        keys: pl.Series,
        histories: Histories,
        k: int,
        source: str,
        filters: ListSettings | None = None,
        *,
        exclusions: pl.DataFrame | None = None,
        report_search: Callable[[SearchReport], None] = lambda report: None,
    ) -> pl.DataFrame:
        """Return the top `k` of each history, with the columns `keys`, `item_id`, `rank`, `score` and `source`.

        `keys` has one value per history. `filters` are intersected with `settings`. The trending model ranks
        empty histories, and breaks ties among scores of 0. With `lists_users`, the column `user_id` replaces `item_id`.
        """
        settings, column_ids = self._resolve_settings(filters, keys.name), self._compiler.column_ids
        histories = shift_to_reference_time(histories, self.log.reference_time)
        rules, has_list = self._compiler.compile_rules(keys, histories, settings, exclusions)
        if not has_list.all():
            keys, rules = keys.filter(has_list), rules.take(np.flatnonzero(has_list))
        width = max(1, min(k, len(column_ids)))
        ranks, sources = np.empty(0, np.int64), np.empty(0, np.int8)
        if (settings.pins or settings.new_item_slots) and not self.lists_users:
            ranks, sources, placed = self._place_items(keys, rules, FreeRanks(k, width), settings)
            rules = rules.update_filter(placed=placed)
        lists = self._rank_candidates(rules, width, report_search)
        if len(ranks):
            lists = lists.insert_items(ranks, placed, sources)
        if len(ranks) or rules.item_filter.is_reordering:
            lists = lists.make_scores_monotonic()
        is_listed = lists.items != NO_ITEM
        labels = pl.Series([source, "trending", "pin", "new-item"])
        return pl.DataFrame(
            [
                keys.gather(is_listed.nonzero()[0]),
                column_ids.gather(lists.items[is_listed]),
                pl.Series("rank", is_listed.cumsum(1, np.int32)[is_listed]),
                pl.Series("score", lists.scores[is_listed], pl.Float32),
                labels.gather(lists.sources[is_listed]).rename("source"),
            ]
        )

    def _resolve_settings(self, filters: ListSettings | None, key_name: str) -> ListSettings:
        if filters is None:
            return self.settings
        settings, stored_cap = self.settings.intersect(filters), self.settings.frequency_cap
        entities = "item", KEY_ENTITIES[key_name], self._compiler.columns.entity
        for condition in filters.list_conditions():
            for entity, column in condition.attributes:
                if entity not in entities:
                    raise InputError(
                        f"where: a list by {key_name} has no {entity}, so {entity}.{column} is undefined"
                    )
        validate_rules(settings, self.data)
        for message in describe_unknown_categories(filters.category_names, self.data.items).values():
            raise InputError(message)
        if filters.frequency_cap and (
            not stored_cap or filters.frequency_cap.releases != stored_cap.releases
        ):
            raise InputError("frequency_cap: a query can only lower 'count' of the release's frequency_cap")
        return settings

    def _place_items(
        self, keys: pl.Series, rules: CompiledRules, free_ranks: FreeRanks, settings: ListSettings
    ) -> tuple[Array, Array, Array]:
        """Return the ranks of the pins and the new-item slots, their sources, and each row's items for them."""
        if keys.name == "category":
            rules = rules.update_filter(conditions=(self._compiler.match_key_categories(keys),))
        ranks, items = place_pins(settings.pins, self._compiler.columns, rules, free_ranks)
        sources = [Source.PIN] * len(ranks)
        slot_ranks = free_ranks.reserve_slots(settings.new_item_slots)
        item_count, known_count = len(self.new_item_ids), len(self.log.ids.items)
        if slot_ranks and self.new_item_model and item_count > known_count:
            rules = rules.forbid_columns(known_count).update_filter(placed=items)
            histories, item_filter = rules.restrict_columns(item_count, self.new_item_model.device)
            new_items, _ = rank_items(self.new_item_model, histories, len(slot_ranks), item_filter)
            ranks, items = ranks + slot_ranks[: new_items.shape[1]], np.hstack([items, new_items])
            sources += [Source.NEW_ITEM] * new_items.shape[1]
        return np.array(ranks, np.int64), np.array(sources, np.int8), items

    def _rank_candidates(
        self,
        rules: CompiledRules,
        k: int,
        report_search: Callable[[SearchReport], None],
    ) -> Lists:
        """Return the lists of `model` or, for an empty history, of `trending`."""
        lists = Lists.create_empty(len(rules.histories), k)
        is_fallback = (rules.histories.lengths == 0) & (self.trending is not None)
        for scorer, item_count, rows in (
            (self.model, len(self.listed_ids), np.flatnonzero(~is_fallback)),
            (self.trending, len(self.log.ids.items), np.flatnonzero(is_fallback)),
        ):
            if scorer and len(rows) and item_count:
                histories, item_filter = rules.take(rows).restrict_columns(item_count, scorer.device)
                if self._tie_breakers is not None:
                    item_filter = replace(
                        item_filter, tie_breakers=self._tie_breakers[:item_count].to(scorer.device)
                    )
                items, scores = rank_items(scorer, histories, k, item_filter, report_search=report_search)
                if not item_filter.is_reordering:
                    order = np.lexsort((items, -scores))
                    items, scores = np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1)
                lists.items[rows, : items.shape[1]], lists.scores[rows, : items.shape[1]] = items, scores
        is_tied = (lists.scores >= 0) & (lists.scores <= MAX_TIE_BREAKER) & (self.trending is not None)
        lists.scores[is_tied] = 0
        lists.sources[is_tied | is_fallback[:, None]] = Source.TRENDING
        return lists

    @cached_property
    def _tie_breakers(self) -> Tensor | None:
        """Distinct values in (0, `MAX_TIE_BREAKER`), ordered like the trending scores; shape (listed ids,)."""
        if self.trending is None:
            return None
        scores = self.trending.state["item_scores"]
        scores = pad(scores, (0, len(self.listed_ids) - len(scores)), value=-np.inf)
        ranks = scores.argsort(descending=True, stable=True).argsort()
        return (len(ranks) - ranks) / (len(ranks) + 1) * MAX_TIE_BREAKER


def shift_to_reference_time(histories: Histories, reference_time: int | None) -> Histories:
    """Return `histories` with `reference_time` set. A history that ends later is shifted to end at that time.

    No event then has a negative age, and no list depends on the other histories in the call.
    """
    if histories.times is None or reference_time is None:
        return histories
    shifts = np.zeros(len(histories), np.int64)
    np.maximum.at(shifts, histories.rows, histories.times - reference_time)
    return replace(histories.shift_times(-shifts), reference_time=reference_time)
