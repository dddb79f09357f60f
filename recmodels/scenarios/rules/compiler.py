"""Conversion of `ListSettings` to the filter and the exclusions of one set of keys."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp
import torch

from recmodels.data.histories import CANCELLED, NEGATIVE, Array, Histories
from recmodels.data.log import Log
from recmodels.data.lookup import select_sorted_rows
from recmodels.ranking.conditions import Comparison, Disjunction, Overlap, PairCondition
from recmodels.ranking.filters import Diversity, ItemFilter, RankBoost
from recmodels.scenarios.categories import match_categories
from recmodels.scenarios.condition import Attribute, Condition, parse_condition
from recmodels.scenarios.rules.axis import Axis, ValueSets
from recmodels.scenarios.rules.data import RuleData
from recmodels.scenarios.rules.items import build_cap, find_allowed_items, resolve_item_ids
from recmodels.scenarios.rules.matching import Matcher, Matches
from recmodels.scenarios.rules.similarity import build_item_vectors
from recmodels.scenarios.settings import ListSettings

KEY_ENTITIES = {"user_id": "user", "similar_to": "query", "item_id": "item", "category": "category"}


@dataclass(frozen=True)
class CompiledRules:
    """Queries with their rules, whose columns are all ids that a rule can list."""

    histories: Histories
    item_filter: ItemFilter

    def take(self, rows: Array) -> "CompiledRules":
        return CompiledRules(self.histories.take(rows), self.item_filter.take(rows))

    def update_filter(self, **changes: Any) -> "CompiledRules":
        return CompiledRules(self.histories, replace(self.item_filter, **changes))

    def forbid_columns(self, count: int) -> "CompiledRules":
        """Return the rules with the first `count` columns forbidden."""
        assert self.item_filter.forbidden is not None
        return self.update_filter(
            forbidden=self.item_filter.forbidden.index_fill(0, torch.arange(count), True)
        )

    def restrict_columns(self, count: int, device: str) -> tuple[Histories, ItemFilter]:
        """Return the arguments of `rank_items` for a model on `device` that scores the first `count` columns."""
        exclusions, forbidden = self.histories.exclusions, self.item_filter.forbidden
        exclusions = None if exclusions is None else exclusions[:, :count]
        forbidden = (
            forbidden[:count].to(device) if forbidden is not None and forbidden[:count].any() else None
        )
        histories = replace(self.histories, item_count=count, exclusions=exclusions)
        return histories, replace(self.item_filter, forbidden=forbidden)


class RuleCompiler:
    """Compiles rules for lists of `column_ids`: users, or items that start with those of `log`."""

    def __init__(self, log: Log, data: RuleData, column_ids: pl.Series, lists_users: bool) -> None:
        self.log, self.data, self.column_ids, self.lists_users = log, data, column_ids, lists_users
        self.columns = Axis.from_ids("user" if lists_users else "item", data, column_ids)

    def compile_rules(
        self,
        keys: pl.Series,
        histories: Histories,
        settings: ListSettings,
        exclusions: pl.DataFrame | None = None,
    ) -> tuple[CompiledRules, Array]:
        """Return the rules of all `keys`, and a mask of the keys that get a list.

        `exclusions` are pairs like `Log.exclusions` that `histories` cannot hold.
        """
        matcher = Matcher(self._build_row_axis(keys, histories), self.columns)
        permitted = self._match_filters(matcher, settings)
        item_filter = ItemFilter(
            settings.keep_seen,
            torch.from_numpy(~permitted.column_mask),
            conditions=permitted.conditions,
            boosts=self._compile_boosts(matcher, settings),
        )
        if not self.lists_users:
            diversity = Diversity(settings.diversity, self._item_vectors) if settings.diversity else None
            item_filter = replace(
                item_filter, category_cap=build_cap(self.columns, settings), diversity=diversity
            )
        excluded_pairs = self._list_excluded_pairs(keys, histories, settings)
        excluded_pairs += [] if exclusions is None else [_encode_exclusions(exclusions)]
        histories = self._add_exclusions(keys, histories, excluded_pairs)
        return CompiledRules(histories, item_filter), permitted.row_mask

    def match_key_categories(self, keys: pl.Series) -> PairCondition:
        """Return the condition that an item is in the category of its row's key, if that key is a category."""
        cells = [
            "|".join(
                path for paths in match_categories([key or ""], self._categories).values() for path in paths
            )
            for key in keys
        ]
        key_sets = ValueSets.from_cells(
            pl.Series("cell", cells, pl.String).to_frame().with_row_index(), len(keys)
        )
        item_sets = self.columns.get_sets("category")
        is_unrestricted = Comparison(np.zeros(self.columns.size, bool), np.logical_or, key_sets.is_empty)
        return Disjunction(
            Overlap(item_sets.matrix, key_sets.reindex_values(item_sets.values)), is_unrestricted
        )

    def _build_row_axis(self, keys: pl.Series, histories: Histories) -> Axis:
        axis = Axis.from_ids(KEY_ENTITIES[keys.name], self.data, keys)
        if axis.entity != "query":
            return axis
        entries = pl.DataFrame([histories.rows, self.column_ids.gather(histories.items)], axis.members.schema)
        return Axis("query", self.data, pl.concat([axis.members, entries]), len(keys))

    def _match_filters(self, matcher: Matcher, settings: ListSettings) -> Matches:
        conditions = [parse_condition(text) for text in settings.where]
        if column := settings.group_column:
            conditions.append(Condition(Attribute("item", column), "!=", Attribute("query", column)))
        is_hidden = matcher.items.find_ids(self.data.list_hidden_items(settings))
        is_allowed = find_allowed_items(matcher.items, settings) & ~is_hidden
        return matcher.match_conditions(filter(matcher.can_evaluate, conditions), is_allowed, is_filter=True)

    def _compile_boosts(self, matcher: Matcher, settings: ListSettings) -> tuple[RankBoost, ...]:
        boosts, items = [], matcher.items
        for boost in settings.boosts:
            conditions = [parse_condition(text) for text in boost.where]
            if all(map(matcher.can_evaluate, conditions)):
                is_selected = np.ones(items.size, bool)
                if boost.item is not None:
                    is_selected = items.find_ids(resolve_item_ids([boost.item], items))
                matches = matcher.match_conditions(conditions, is_selected, is_filter=False)
                boosts.append(RankBoost(matches.to_conditions(), boost.factor))
        return tuple(boosts)

    def _add_exclusions(self, keys: pl.Series, histories: Histories, frames: list[pl.DataFrame]) -> Histories:
        """Return `histories` with all columns, and with the exclusions that their own columns cannot hold."""
        shape, exclusions = (len(keys), self.columns.size), histories.exclusions
        if exclusions is not None:
            exclusions = sp.csr_array((exclusions.data, exclusions.indices, exclusions.indptr), shape)
        for pairs in frames:
            if len(pairs):
                pairs = pairs.join(keys.to_frame("key").with_row_index("row"), "key", nulls_equal=True)
                pairs = pairs.join(self.columns.members, left_on="listed_id", right_on="id")
                codes, rows, columns = (pairs[name].to_numpy() for name in ("code", "row", "index"))
                added = sp.csr_array((codes, (rows, columns)), shape, np.int8)
                exclusions = added if exclusions is None else exclusions.maximum(added)
        return replace(histories, item_count=shape[1], exclusions=exclusions)

    def _list_excluded_pairs(
        self, keys: pl.Series, histories: Histories, settings: ListSettings
    ) -> list[pl.DataFrame]:
        """Return frames of `key`, `listed_id` and the exclusion `code`."""
        frames = []
        if keys.name == "user_id":
            frames.append(self._exclusions_without_events)
        if keys.name == "similar_to":
            frames.append(
                keys.filter(histories.lengths == 0)
                .to_frame("key")
                .with_columns(listed_id="key", code=NEGATIVE)
            )
        if settings.frequency_cap and self._listings is not None:
            listings = select_sorted_rows(self._listings, "key", keys.drop_nulls().unique())
            frames.append(
                listings.filter(pl.col("count") >= settings.frequency_cap.count).with_columns(code=NEGATIVE)
            )
        return frames

    @cached_property
    def _exclusions_without_events(self) -> pl.DataFrame:
        pairs = self.log.exclusions
        pairs = pairs.filter(pl.col("item_id").is_in(self.column_ids[len(self.log.ids.items) :].implode()))
        return _encode_exclusions(pairs)

    @cached_property
    def _listings(self) -> pl.DataFrame | None:
        return None if self.data.listings is None else self.data.listings.drop_nulls("key").sort("key")

    @cached_property
    def _categories(self) -> pl.DataFrame:
        return self.data.items.select("category").unique()

    @cached_property
    def _item_vectors(self) -> sp.csr_array:
        return build_item_vectors(self.data.items, self.column_ids, self.log)


def _encode_exclusions(pairs: pl.DataFrame) -> pl.DataFrame:
    return pairs.select(
        key="user_id", listed_id="item_id", code=pl.when("negative").then(NEGATIVE).otherwise(CANCELLED)
    )
