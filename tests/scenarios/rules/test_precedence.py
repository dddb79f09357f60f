"""Random rules on random data give the lists of a slow implementation of the order of precedence."""

import math
import operator
import random
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

from recmodels.data.histories import NEGATIVE, Histories
from recmodels.data.log import Log
from recmodels.embeddings.text import vectorize_items
from recmodels.models.registry import get_model_class
from recmodels.ranking import retrieval, search_policy
from recmodels.ranking.embedding import EmbeddingModel
from recmodels.ranking.model import Model
from recmodels.ranking.settings import ModelSettings
from recmodels.ranking.sparse_candidates import SparseCandidates
from recmodels.scenarios.ranker import Ranker
from recmodels.scenarios.rules import RuleData
from recmodels.scenarios.settings import ListSettings

ITEMS = [f"i{index:03}" for index in range(150)]
NEW_ITEMS = [f"a{index:02}" for index in range(20)]
USERS = [f"u{index:02}" for index in range(40)]
CATEGORIES = ["c0", "c1", "c2", "c3"]
ROW_COUNT, TODAY = 12, "2024-06-15"


def compare_any(compare, first, second, factor=1):
    return any(compare(float(left), factor * float(right)) for left in first for right in second)


# Each condition has the entity that it needs besides the item, the column whose empty cell lifts it, and a test
# of two mappings from columns to sets of values.
CONDITIONS = {
    "price < 70": (None, None, lambda item, _: compare_any(operator.lt, item["price"], [70])),
    "brand = B0|b1|B2": (None, None, lambda item, _: item["brand"] & {"b0", "b1", "b2"}),
    "region != r0": (None, None, lambda item, _: "r0" not in item["region"]),
    "brand = query.brand": ("query", None, lambda item, query: item["brand"] & query["brand"]),
    "brand != query.brand": ("query", None, lambda item, query: not item["brand"] & query["brand"]),
    "line = query.line": ("query", None, lambda item, query: item["line"] & query["line"]),
    "query.price > 10": ("query", None, lambda _, query: compare_any(operator.gt, query["price"], [10])),
    "price <= 1.5 * query.price": (
        "query",
        None,
        lambda item, query: compare_any(operator.le, item["price"], query["price"], 1.5),
    ),
    "price > query.price": (
        "query",
        None,
        lambda item, query: compare_any(operator.gt, item["price"], query["price"]),
    ),
    "region = user.country": ("user", "region", lambda item, user: item["region"] & user["country"]),
    "line = user.line": ("user", "line", lambda item, user: item["line"] & user["line"]),
    "region != user.country": (
        "user",
        "region",
        lambda item, user: not item["region"] & user["country"],
    ),
    "min_age <= user.age": (
        "user",
        "min_age",
        lambda item, user: compare_any(operator.le, item["min_age"], user["age"]),
    ),
    "user.country = r0|r1": ("user", None, lambda _, user: user["country"] & {"r0", "r1"}),
}


class StoredVectors(EmbeddingModel):
    fit = None

    def embed_users(self, histories):
        return self.state["user_vectors"][histories.users]


class StoredCandidates(Model):
    fit = None

    def build_scores(self, histories):
        return SparseCandidates(sp.csr_array(self.state["scores"][histories.users].numpy()))


def create_model(rng, column_count, is_sparse):
    """Return a model and its distinct scores by row, with 0 for an entry that is no candidate."""
    scores = rng.permuted(np.tile(np.arange(column_count, dtype=np.float32) - 20.5, (ROW_COUNT, 1)), axis=1)
    if is_sparse:
        scores *= rng.random(scores.shape) < rng.random((ROW_COUNT, 1))
        return StoredCandidates(ModelSettings(), {"scores": scores}), scores
    state = {"user_vectors": np.eye(ROW_COUNT, dtype=np.float32), "item_vectors": scores.T.copy()}
    return StoredVectors(ModelSettings(), state), scores


def create_tables(rng):
    def draw_cell(values, max_count=1):
        return "|".join(rng.sample(values, rng.randint(1, max_count))) if rng.random() < 0.85 else None

    lines, regions = [f"l{index}" for index in range(30)], ["r0", "r1", "r2"]
    items = [
        {
            "item_id": item_id,
            "title": " ".join(rng.choices(["red", "blue", "mug", "lamp", "bag", "tin", "large"], k=3)),
            "category": draw_cell(CATEGORIES, 2),
            "available": rng.random() < 0.9,
            "price": draw_cell([str(price) for price in range(100)], 2),
            "brand": draw_cell(["b0", "b1", "b2", "b3"]),
            "line": rng.choice(lines),
            "region": draw_cell(regions, 2),
            "min_age": draw_cell(["12", "18", "30"]),
            "group": draw_cell([f"g{index}" for index in range(25)]),
            "from": draw_cell(["2024-01-20"] * 8 + [TODAY, "2024-07-20"]),
            "until": draw_cell(["2024-12-20"] * 8 + [TODAY, "2024-02-20"]),
        }
        for item_id in ITEMS[5:] + NEW_ITEMS
    ]
    users = [
        {
            "user_id": user_id,
            "country": draw_cell(regions),
            "age": draw_cell(["10", "18", "50"]),
            "line": draw_cell(lines),
        }
        for user_id in USERS[2:]
    ]
    return items, users


def create_settings(rng, k):
    def draw_ids(count):
        return rng.sample([*ITEMS, *NEW_ITEMS, "unknown"], count)

    def draw_boost():
        selector = {"item": draw_ids(1)[0]} if rng.random() < 0.3 else {"where": rng.choice(list(CONDITIONS))}
        return selector | {"factor": rng.choice([0.31, 2.03, 17.3])}

    choices = {
        "keep_seen": True,
        "allow": draw_ids(rng.choice([12, 120, 160])),
        "deny": draw_ids(20),
        "allow_categories": CATEGORIES[:3],
        "deny_categories": ["c1"],
        "publish_column": "from",
        "expiry_column": "until",
        "per_category": rng.randint(1, 3),
        "group_column": "group",
        "frequency_cap": {"count": 2, "releases": 3},
        "pins": [{"item": item, "rank": rng.choice([None, rng.randint(1, k + 1)])} for item in draw_ids(4)],
        "new_item_slots": rng.choice([2, [1, 3]]),
        "boosts": [draw_boost(), draw_boost()],
        "diversity": rng.choice([0.3, 0.8]),
    }
    values = {name: value for name, value in choices.items() if rng.random() < 0.4}
    return ListSettings(where=rng.sample(list(CONDITIONS), rng.randint(0, 3)), **values)


class Case:
    """Random data, rules and queries for keys called `key_name`."""

    def __init__(self, key_name, seed):
        rng, array_rng = random.Random(f"{key_name}{seed}"), np.random.default_rng(seed)
        self.key_name, self.is_audience, self.k = key_name, key_name == "item_id", rng.choice([3, 8])
        self.settings = create_settings(rng, self.k)
        self.other_entity = {"user_id": "user", "item_id": "user", "similar_to": "query"}.get(key_name)
        items, users = create_tables(rng)
        self.records = {row.get("item_id") or row["user_id"]: row for row in items + users}
        self.listed_ids = USERS if self.is_audience else ITEMS + NEW_ITEMS * (seed % 3 == 0)
        self.get_values = cache(self.collect_values)
        self.create_queries(rng)
        self.listings = {
            (key, listed_id): rng.randint(1, 3)
            for key in filter(None, self.keys)
            for listed_id in rng.sample(USERS if self.is_audience else ITEMS + NEW_ITEMS, 20)
        }
        listings = [(*pair, count) for pair, count in self.listings.items()]
        data = RuleData(
            pl.DataFrame(items),
            pl.DataFrame(users),
            datetime.fromisoformat(TODAY).replace(tzinfo=UTC),
            pl.DataFrame(listings, ["key", "listed_id", "count"], orient="row"),
        )
        vectors = vectorize_items(data.items, pl.Series(ITEMS + NEW_ITEMS)).toarray()
        self.vectors = dict(zip(ITEMS + NEW_ITEMS, vectors, strict=True))
        model, self.scores = create_model(array_rng, len(self.listed_ids), seed % 2)
        new_item_model, self.new_item_scores = create_model(array_rng, len(ITEMS + NEW_ITEMS), seed % 2)
        self.trending_scores = array_rng.permutation(len(ITEMS)).astype(np.float32) + 1
        self.has_fallback = key_name in ("user_id", "similar_to") and seed % 5 > 0
        trending_class = get_model_class("trending")
        trending = trending_class(trending_class.Settings(), {"item_scores": self.trending_scores})
        # Each item has a user of its own, so an item without text resembles no other.
        log = Log.from_frame(pl.DataFrame({"user_id": ITEMS, "item_id": ITEMS}))
        self.ranker = Ranker(
            model,
            trending if self.has_fallback else None,
            log,
            data,
            self.settings,
            listed_ids=pl.Series(self.listed_ids),
            lists_users=self.is_audience,
            new_item_model=new_item_model,
            new_item_ids=pl.Series(ITEMS + NEW_ITEMS),
        )

    def create_queries(self, rng):
        domain = {"user_id": USERS, "category": ["*", *CATEGORIES, *"vwxyz", "c5", "c6"]}.get(
            self.key_name, ITEMS
        )
        self.keys = rng.sample(domain, ROW_COUNT)
        self.seen = [rng.sample(self.listed_ids, rng.choice([0, 2, 15])) for _ in self.keys]
        if self.key_name == "category":
            self.seen = [[] for _ in self.keys]
        if self.key_name == "similar_to":
            self.seen = [[key] for key in self.keys]
            self.keys[:2], self.seen[:2] = [None, NEW_ITEMS[0]], [rng.sample(ITEMS, 3), []]
        if self.key_name == "user_id":
            self.keys[0] = None
        self.disliked = [rng.sample(self.listed_ids, 5) for _ in self.keys]

    def build_lists(self):
        def build_matrix(rows):
            return np.array([[listed_id in row for listed_id in self.listed_ids] for row in rows])

        exclusions = sp.csr_array(build_matrix(self.disliked).astype(np.int8) * NEGATIVE)
        histories = replace(Histories.from_matrix(build_matrix(self.seen)), exclusions=exclusions)
        return self.ranker.build_lists(pl.Series(self.key_name, self.keys), histories, self.k, "model")

    def collect_values(self, *ids):
        columns = "category", "price", "brand", "line", "region", "min_age", "group", "country", "age"
        records = [self.records[id_] for id_ in ids if id_ in self.records]
        return {
            column: {value for record in records if record.get(column) for value in record[column].split("|")}
            for column in columns
        }

    def get_pair(self, row, listed_id):
        """Return the item's id, its values, and the values of the user or the query."""
        key = self.keys[row]
        item_id, other_ids = (key, [listed_id]) if self.is_audience else (listed_id, [key])
        if self.key_name == "similar_to":
            other_ids += self.seen[row]
        return item_id, self.get_values(item_id), self.get_values(*other_ids)

    def is_permitted(self, row, listed_id):
        settings, (item_id, item, other) = self.settings, self.get_pair(row, listed_id)
        record = self.records.get(item_id, {})
        violations = [
            record.get("available") is False,
            settings.publish_column and (record.get("from") or "") > TODAY,
            settings.expiry_column and (record.get("until") or "9") <= TODAY,
            listed_id in self.disliked[row],
            listed_id in self.seen[row] and not settings.keep_seen,
            self.key_name == "similar_to" and listed_id == self.keys[row] and not self.seen[row],
            settings.allow is not None and item_id not in settings.allow,
            item_id in settings.deny,
            settings.allow_categories and not item["category"] & set(settings.allow_categories),
            item["category"] & set(settings.deny_categories),
            settings.frequency_cap and self.listings.get((self.keys[row], listed_id), 0) >= 2,
            settings.group_column and self.key_name == "similar_to" and item["group"] & other["group"],
        ]
        for text in settings.where:
            entity, column, holds = CONDITIONS[text]
            if entity in (None, self.other_entity) and not (column and record and not item[column]):
                violations += [
                    not holds(item, other),
                    text == "region != user.country" and not other["country"],
                ]
        return not any(violations)

    def fits_caps(self, item_id, listed):
        if self.is_audience:
            return item_id not in listed
        for column, limit in (
            ("category", self.settings.per_category),
            ("group", bool(self.settings.group_column)),
        ):
            counts = (
                Counter(value for other in listed for value in self.get_values(other)[column])
                if limit
                else {}
            )
            if counts and any(counts[value] >= limit for value in self.get_values(item_id)[column]):
                return False
        return item_id not in listed

    def compute_factor(self, row, listed_id):
        item_id, item, other = self.get_pair(row, listed_id)
        factor = 1
        for boost in self.settings.boosts:
            entity, _, holds = CONDITIONS[boost.where[0]] if boost.where else (None, None, None)
            if boost.item == item_id or (
                holds and entity in (None, self.other_entity) and holds(item, other)
            ):
                factor *= boost.factor
        return factor

    def select_items(self, row, ids, scores, listed, count):
        """Return the next `count` items after those `listed`, from the permitted candidates among `ids`."""
        weight = 0 if self.is_audience else self.settings.diversity
        ranking = [
            id_
            for score, id_ in sorted(zip(-scores, ids, strict=True))
            if score and self.is_permitted(row, id_)
        ]
        selected = []

        def compute_gain(candidate):
            rank, item_id = candidate
            relevance = 1 - math.log(rank / factors[item_id]) / math.log(100)
            cosines = [self.vectors[item_id] @ self.vectors[other] for other in listed + selected if weight]
            return round((1 - weight) * relevance - weight * float(max(cosines, default=0)), 7)

        while ranking and len(selected) < count:
            pool = list(enumerate(ranking[:100], 1))
            factors = {id_: self.compute_factor(row, id_) for _, id_ in pool}
            while len(selected) < count and (
                pool := [c for c in pool if self.fits_caps(c[1], listed + selected)]
            ):
                selected.append(max(pool, key=compute_gain)[1])
            ranking = [id_ for id_ in ranking[100:] if self.fits_caps(id_, listed + selected)]
        return selected

    def build_expected_list(self, row):
        """Return pairs of id and source."""
        settings, free_ranks, placed = self.settings, list(range(1, self.k + 1)), {}

        def reserve_rank(rank):
            if rank <= self.k and free_ranks:
                rank = next((free for free in free_ranks if free >= rank), free_ranks[-1])
                return free_ranks.pop(free_ranks.index(rank))
            return None

        def is_in_category(item_id):
            return self.keys[row] not in CATEGORIES or self.keys[row] in self.get_values(item_id)["category"]

        def list_placed():
            return [item_id for item_id, _ in placed.values()]

        if not self.is_audience:
            pins = sorted(
                (pin for pin in settings.pins if pin.item != "unknown"), key=lambda pin: not pin.rank
            )
            pin_ranks = {reserve_rank(pin.rank or 1): pin.item for pin in pins}
            for rank in sorted(filter(None, pin_ranks)):
                item_id = pin_ranks[rank]
                if (
                    self.is_permitted(row, item_id)
                    and is_in_category(item_id)
                    and self.fits_caps(item_id, list_placed())
                ):
                    placed[rank] = item_id, "pin"
            slots = {0: [], 2: [self.k // 2, self.k]}.get(settings.new_item_slots, settings.new_item_slots)
            slots = sorted(filter(None, map(reserve_rank, slots)))
            scores = self.new_item_scores[row, len(ITEMS) :] * [*map(is_in_category, NEW_ITEMS)]
            new_items = self.select_items(row, NEW_ITEMS, scores, list_placed(), len(slots))
            placed |= {rank: (item_id, "new-item") for rank, item_id in zip(slots, new_items, strict=False)}
        ids, scores, source = self.listed_ids, self.scores[row], "model"
        if self.has_fallback and not self.seen[row]:
            ids, scores, source = ITEMS, self.trending_scores, "trending"
        others = iter(self.select_items(row, ids, scores, list_placed(), self.k))
        entries = [placed.get(rank) or (next(others, None), source) for rank in range(1, self.k + 1)]
        return [entry for entry in entries if entry[0]]


@pytest.mark.parametrize("key_name", ["user_id", "similar_to", "category", "item_id"])
@pytest.mark.parametrize("seed", range(20))
def test_lists_equal_the_slow_implementation(key_name, seed, monkeypatch):
    case = Case(key_name, seed)
    expected = [
        (key, listed_id, rank, source)
        for row, key in enumerate(case.keys)
        for rank, (listed_id, source) in enumerate(case.build_expected_list(row), 1)
    ]
    monkeypatch.setattr(retrieval, "get_block_size", lambda *arguments: 5)
    for is_approximate in (False, True):
        if is_approximate:
            monkeypatch.setattr(search_policy, "MIN_APPROXIMATE_ITEMS", 1)
            monkeypatch.setattr(search_policy, "MIN_APPROXIMATE_HISTORIES", 1)
        lists = case.build_lists()
        assert lists.columns == [
            key_name,
            "user_id" if case.is_audience else "item_id",
            "rank",
            "score",
            "source",
        ]
        assert lists.drop("score").rows() == expected, case.settings
        assert lists["score"].is_finite().all()
        assert lists.filter(pl.col("rank") > 1, pl.col("score").diff() > 0).is_empty()
