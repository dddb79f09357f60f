"""Examples of the list rules, their settings and their errors."""

import re
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from recmodels.data.histories import Histories
from recmodels.data.log import Log
from recmodels.errors import InputError
from recmodels.models.registry import get_model_class
from recmodels.scenarios.filters import CatalogueFilter
from recmodels.scenarios.ranker import Ranker
from recmodels.scenarios.rules import RuleData, hash_hidden_items, validate_rules
from recmodels.scenarios.rules.similarity import build_item_vectors
from recmodels.scenarios.settings import ListSettings

LOG = Log.from_frame(pl.DataFrame({"user_id": [*"uuuvvw"], "item_id": [*"abcdef"]}))
CATALOGUE = pl.DataFrame(
    {
        "item_id": [*"abcdefn"],
        "title": ["red mug", "blue mug", "green mug", "lamp", "bag", "tin", "novelty"],
        "Price": ["115", "$1,200.50", "5.0", None, "100", "7", "9"],
        "brand": ["Acme", " ACME ", "Bolt|Acme", None, "Bolt", "__import__('os')", None],
        "min_age": ["18", None, "12", None, None, "18", None],
        "until": ["2024-03-20", None, "2024-04-20T12:00:00+02:00", None, None, None, None],
    }
)
USERS = pl.DataFrame({"user_id": ["adult", "child", "unknown-age"], "age": ["18", "12", None]})
DATA = RuleData(CATALOGUE, USERS)


def build_lists(key="adult", key_name="user_id", k=6, filters=None, log=LOG, scale=1, **rules):
    """Return the list of a model whose order is `a` to `f`."""
    model_class = get_model_class("popular")
    model = model_class(
        model_class.Settings(),
        {"item_scores": np.float32([6, 5, 4, 3, 2, 1]) * abs(scale) + 7 * min(scale, 0)},
    )
    ranker = Ranker(model, None, log, DATA, ListSettings(**rules))
    histories = Histories.from_matrix(np.zeros((1, 6)))
    return ranker.build_lists(
        pl.Series(key_name, [key], pl.String), histories, k, "model", filters and ListSettings(**filters)
    )


def list_items(*arguments, **options):
    return "".join(build_lists(*arguments, **options)["item_id"])


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("price > 100", "ab"),
        ("price = 5", "c"),
        ("brand == acme", "abc"),
        ("brand != Acme", "def"),
        ('brand != ""', "abcef"),
        ("brand = __import__('os')|'bolt'", "cef"),
    ],
)
def test_constant_condition_applies_to_lists_and_to_evaluation(condition, expected):
    assert list_items(where=condition) == expected
    settings = ListSettings(where=[condition, "min_age <= user.age"])
    assert (
        "".join(LOG.ids.items.filter(CatalogueFilter(CATALOGUE, settings).find_permitted(LOG.ids.items)))
        == expected
    )


@pytest.mark.parametrize(
    ("user", "expected"), [("adult", "abcdef"), ("child", "bcde"), ("unknown-age", "bde"), (None, "bde")]
)
def test_unknown_age_passes_only_items_without_a_limit(user, expected):
    assert list_items(user, where="min_age <= user.age") == expected


def test_factor_has_no_rounding_error():
    assert list_items("e", "similar_to", where="price <= 1.15 * query.price") == "acf"


@pytest.mark.parametrize("scale", [1e-6, 1e6, -1])
def test_boost_divides_the_rank_at_any_scale(scale):
    assert list_items(boosts="f", scale=scale) == "abfcde"
    assert list_items(boosts={"where": "brand = Acme", "factor": 0.25}, scale=scale) == "daefbc"


def test_pin_lists_an_item_without_events_unless_the_user_disliked_it():
    lists = build_lists(k=3, pins=["n", {"item": "a", "rank": 3}])
    assert lists.select("item_id", "score", "source").rows() == [
        ("n", 5, "pin"),
        ("b", 5, "model"),
        ("a", 5, "pin"),
    ]
    log = LOG.add_exclusions(pl.DataFrame({"user_id": "adult", "item_id": "n", "negative": True}))
    assert list_items(k=3, pins="n", log=log) == "abc"


def test_pin_beyond_the_last_item_ends_the_list():
    assert list_items(k=10**9, pins={"item": "a", "rank": 50}) == "bcdefa"


def test_diversity_separates_similar_titles():
    assert list_items(k=3, diversity=0.7) == "ade"


def test_items_without_text_are_compared_by_their_users():
    vectors = build_item_vectors(RuleData(None).items, LOG.ids.items, LOG)
    groups = np.array([*"uuuvvw"])
    np.testing.assert_allclose((vectors @ vectors.T).toarray(), groups[:, None] == groups)


def test_digest_changes_only_when_an_item_expires():
    settings = ListSettings(expiry_column="until")
    times = [(3, 20, 0), (4, 20, 9), (4, 20, 10)]
    digests = [
        hash_hidden_items(settings, RuleData(CATALOGUE, now=datetime(2024, *time, tzinfo=UTC)))
        for time in times
    ]
    assert digests[0] == digests[1] != digests[2]
    assert list_items(expiry_column="until") == "bdef"


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"where": "prize < 5"}, "catalogue: unknown column 'prize'; the nearest is 'Price'"),
        ({"boosts": {"where": "brand = query.brandt"}}, "unknown column 'brandt'; the nearest is 'brand'"),
        ({"where": "user.aeg > 5"}, "users table: unknown column 'aeg'; the nearest is 'age'"),
        ({"group_column": "bran"}, "the nearest is 'brand'"),
        ({"where": "brand < 5"}, "column 'brand', item_id 'a'"),
        ({"publish_column": "title"}, "column 'title', item_id 'a'"),
        ({"where": "price"}, "where.0: 'price' is not a valid condition"),
        ({"where": "user.age >= min_age"}, "requires a number, query.COLUMN or user.COLUMN after >="),
        ({"where": "user.a = query.b"}, "requires a catalogue column before ="),
        ({"where": "price = 2 * query.price"}, "a factor is valid only after"),
        ({"boosts": {"factor": 2}}, "a boost requires 'item' or 'where'"),
        ({"pins": {"item": "a", "rnak": 1}}, "unknown setting 'rnak'; the nearest is 'rank'"),
    ],
)
def test_invalid_rule_raises(rules, message):
    with pytest.raises(InputError, match=re.escape(message)):
        validate_rules(ListSettings.parse(rules), DATA)


def test_user_condition_requires_a_users_table():
    with pytest.raises(InputError, match=re.escape("set data.users")):
        validate_rules(ListSettings(where="user.age > 5"), RuleData(CATALOGUE))


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"where": "brand = query.brand"}, "a list by user_id has no query"),
        ({"frequency_cap": {"count": 1, "releases": 2}}, "a query can only lower 'count'"),
        ({"group_column": "title"}, "cannot replace the configured column 'brand'"),
    ],
)
def test_query_rejects_a_rule_that_it_cannot_apply(filters, message):
    with pytest.raises(InputError, match=message):
        build_lists(filters=filters, group_column="brand")


def test_intersection_keeps_every_rule_and_survives_serialization():
    stored = ListSettings(
        where="price < query.price",
        expiry_column="until",
        frequency_cap={"count": 2, "releases": 4},
        pins=[7],
        diversity=0.5,
        new_item_slots=[2],
    )
    query = ListSettings(
        boosts={"where": "user.age > 5"},
        expiry_column=None,
        frequency_cap={"count": 3, "releases": 4},
        diversity=0,
    )
    combined = stored.intersect(query)
    assert combined == stored.model_copy(update={"boosts": query.boosts, "diversity": 0})
    assert ListSettings.parse(combined.model_dump(mode="json")).model_dump() == combined.model_dump()
    assert (combined.catalogue_columns, combined.user_columns) == (("price", "until"), ("age",))
