"""The NDCG of a scenario's lists as its rules are added, in their order of precedence."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from recmodels.data.catalogue import complete_catalogue
from recmodels.ranking.metrics import compute_user_metrics
from recmodels.scenarios.fitting import KeyedHoldout
from recmodels.scenarios.lister import Lister
from recmodels.scenarios.settings import ListSettings
from recmodels.scenarios.spec import list_measured_rules

MAX_QUERIES = 1000


class RuleCost(NamedTuple):
    label: str
    ndcg: float


def measure_rule_costs(lister: Lister, queries: KeyedHoldout) -> list[RuleCost]:
    """Return the NDCG without rules, and after adding each of `list_measured_rules`; nothing if there is none."""
    spec, key_column = lister.spec, lister.spec.traits.key_column
    rows = np.flatnonzero(queries.keys.is_first_distinct() & queries.keys.is_not_null())
    if not list_measured_rules(spec) or not len(rows):
        return []
    # Past availability is unknown.
    catalogue = complete_catalogue(lister.rule_data.catalogue).with_columns(available=pl.lit(True))
    lister = replace(lister, rule_data=replace(lister.rule_data, catalogue=catalogue))
    queries = queries.sample(rows, MAX_QUERIES)
    keys, holdout = queries.keys.rename(key_column), queries.holdout
    pair_columns = [key_column, spec.traits.listed_column]
    listed_ids = lister.scenario.listed_ids
    targets = pl.DataFrame(
        [keys.gather(holdout.targets.rows), listed_ids.gather(holdout.targets.items)], pair_columns
    )
    if key_column == "user_id":  # `new_item_slots` can list targets that have no index in the model
        new_targets = (
            queries.future.select_targets().to_frame().remove(pl.col("item_id").is_in(listed_ids.implode()))
        )
        targets = pl.concat([targets, new_targets.select(pair_columns)])

    def measure_ndcg(rules: ListSettings) -> float:
        lists = replace(lister, spec=spec.model_copy(update={"lists": rules})).build_lists(
            keys, holdout.histories
        )
        hits = lists.join(targets, pair_columns, "semi").join(keys.to_frame().with_row_index(), key_column)
        is_hit = np.zeros((len(keys), spec.k), bool)
        is_hit[hits["index"].to_numpy(), hits["rank"].to_numpy() - 1] = True
        return float(compute_user_metrics(is_hit, holdout.target_counts, spec.k)["ndcg"].mean())

    rules = ListSettings(keep_seen=spec.lists.keep_seen)
    costs = [RuleCost("no rules", measure_ndcg(rules))]
    for label, values in list_measured_rules(spec).items():
        rules = rules.model_copy(update=values)
        costs.append(RuleCost(f"+ {label}", measure_ndcg(rules)))
    return costs
