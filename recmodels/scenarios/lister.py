"""The lists of one scenario under its rules, for both a release's stored lists and its queries."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from recmodels.data.histories import Array, Histories
from recmodels.numerics.top_k import NO_ITEM
from recmodels.ranking.filters import ItemFilter
from recmodels.ranking.model import Model
from recmodels.ranking.retrieval import rank_items
from recmodels.ranking.search_policy import SearchReport
from recmodels.scenarios.model import ScenarioModel
from recmodels.scenarios.ranker import Ranker
from recmodels.scenarios.reasons import ReasonFinder
from recmodels.scenarios.rules import RuleData
from recmodels.scenarios.scenario import Scenario, ScenarioContext
from recmodels.scenarios.settings import ListSettings
from recmodels.scenarios.shards import count_shards
from recmodels.scenarios.spec import ScenarioSpec
from recmodels.scenarios.storage import SavedScenario
from recmodels.scenarios.types.personalized import Personalized

SAMPLE_KEY_COUNT = 500


@dataclass(frozen=True)
class Lister:
    spec: ScenarioSpec
    scenario: Scenario
    model: Model[Any]
    """It scores the queries of `scenario`."""
    rule_data: RuleData
    new_item_model: ScenarioModel | None = None
    """The `cold-start` scorer that fills `new_item_slots`."""

    @classmethod
    def from_saved(
        cls,
        spec: ScenarioSpec,
        context: ScenarioContext,
        rule_data: RuleData,
        fit: SavedScenario | None = None,
        new_item_fit: SavedScenario | None = None,
    ) -> Self:
        """Without `fit`, the lists are those of the main scenario, which `context.model` scores."""
        new_item_model = (
            new_item_fit.build_model(context) if new_item_fit and spec.has_new_item_slots else None
        )
        context = replace(context, keep_seen=spec.lists.keep_seen)
        if fit is None:
            return cls(spec, Personalized(context, {}), context.model, rule_data, new_item_model)
        model = fit.build_model(context)
        return cls(spec, model.scenario, model, rule_data, new_item_model)

    @cached_property
    def stored_keys(self) -> pl.Series:
        """The sorted keys whose lists a release stores."""
        keys = self.scenario.list_keys().rename(self.spec.traits.key_column)
        if self.spec.lists.active_days and keys.name == "user_id":
            return self.scenario.context.log.list_active_users(self.spec.lists.active_days).rename(keys.name)
        return keys

    def build_stored_lists(
        self,
        shard_index: int = 0,
        shard_count: int = 1,
        report_search: Callable[[SearchReport], None] = lambda report: None,
    ) -> pl.DataFrame:
        """Return the lists of shard `shard_index` of `stored_keys`. The shards in order are sorted by key and rank."""
        indices = np.array_split(np.arange(len(self.stored_keys)), shard_count)[shard_index]
        batch_count = max(1, count_shards(len(indices), len(self.scenario.listed_ids)))
        batches = (self.stored_keys.gather(batch) for batch in np.array_split(indices, batch_count))
        return pl.concat(self.build_lists(keys, report_search=report_search) for keys in batches)

    def build_lists(
        self,
        keys: pl.Series,
        queries: Histories | None = None,
        k: int | None = None,
        filters: ListSettings | None = None,
        source: str = "model",
        exclusions: pl.DataFrame | None = None,
        report_search: Callable[[SearchReport], None] = lambda report: None,
    ) -> pl.DataFrame:
        """Return the list of each of the distinct `keys`. Without `queries`, the keys must be sorted."""
        queries = self.scenario.build_queries(keys) if queries is None else queries

        def rank_rows(lister: Lister, rows: Array, label: str) -> pl.DataFrame:
            return lister._ranker.build_lists(
                keys.gather(rows),
                queries.take(rows),
                k or self.spec.k,
                label,
                filters,
                exclusions=exclusions,
                report_search=report_search,
            )

        if self._own_scorer is None:
            lists = rank_rows(self, np.arange(len(keys)), source)
        else:
            # A baseline has nothing for some keys, such as an item without events, which the scorer can serve.
            lists = rank_rows(self, np.arange(len(keys)), "baseline")
            is_served = keys.is_in(lists.filter(source="baseline")[keys.name].implode(), nulls_equal=True)
            lists = lists.join(
                keys.filter(is_served).to_frame(), keys.name, "semi", nulls_equal=True, maintain_order="left"
            )
            lists = pl.concat([lists, rank_rows(self._own_scorer, np.flatnonzero(~is_served), source)])
            lists = keys.to_frame().join(lists, keys.name, nulls_equal=True, maintain_order="left_right")
        if self.spec.lists.reasons or (filters and filters.reasons):
            return lists.with_columns(reason=self._find_reasons(lists, keys, queries))
        return lists

    def measure_candidates(self) -> dict[str, float]:
        """Return statistics of the lists without rules, for a sample of keys that is stable from run to run."""
        keys = self.scenario.list_keys()
        sample = keys.gather(keys.hash().arg_sort().head(SAMPLE_KEY_COUNT).sort())
        item_filter = ItemFilter(self.spec.lists.keep_seen)
        items, _ = rank_items(self.model, self.scenario.build_queries(sample), self.spec.k, item_filter)
        return {
            "key_count": len(keys),
            "filled_share": np.count_nonzero((items != NO_ITEM).any(1)) / max(len(sample), 1),
            "coverage": len(np.unique(items[items != NO_ITEM])),
        }

    def _find_reasons(self, lists: pl.DataFrame, keys: pl.Series, queries: Histories) -> pl.Series:
        """Return `item:ID` for a row that a history item supports, and otherwise `pin`, `trending` or `popularity`."""
        if self.spec.traits.listed_column == "user_id":
            log, keys = self.scenario.context.log, lists["user_id"].unique().sort()
            queries = log.select_histories(keys, log.ids)
        rows = lists.select(keys.name).join(
            keys.to_frame().with_row_index(), keys.name, nulls_equal=True, maintain_order="left"
        )
        if keys.name == "similar_to" and not keys.has_nulls():
            causes = lists["similar_to"]
        else:
            causes = self._reason_finder.find_causes(queries, rows["index"].to_numpy(), lists["item_id"])
        source, cause = pl.col("source"), pl.concat_str(pl.lit("item:"), causes).fill_null("popularity")
        return lists.select(
            pl.when(source.is_in(["pin", "trending"])).then(source).otherwise(cause)
        ).to_series()

    @cached_property
    def _own_scorer(self) -> "Lister | None":
        """The lister of the scenario's own scorer, if `model` is its baseline."""
        if isinstance(self.model, ScenarioModel) and self.model.is_baseline:
            return replace(self, model=ScenarioModel(self.scenario, self.model.reranker))
        return None

    @cached_property
    def _reason_finder(self) -> ReasonFinder:
        return ReasonFinder(self.scenario.context.log, self.scenario.context.catalogue)

    @cached_property
    def _ranker(self) -> Ranker:
        context, traits = self.scenario.context, self.spec.traits
        return Ranker(
            self.model,
            context.trending if traits.has_fallback else None,
            context.log,
            self.rule_data,
            self.spec.lists,
            listed_ids=self.scenario.listed_ids,
            lists_users=traits.listed_column == "user_id",
            new_item_model=self.new_item_model,
            new_item_ids=self.new_item_model.scenario.listed_ids if self.new_item_model else None,
        )
