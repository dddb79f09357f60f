"""Queries on the scenarios of a published release, and the rules in each of their paths."""

import io
import random
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import recmodels
from recmodels.errors import InputError
from recmodels.scenarios.registry import SCENARIO_TYPES
from tests.fixtures.scenarios import CONFIG, NEW_COLOURS, TYPES


@pytest.fixture(scope="module")
def release(published_scenarios):
    return recmodels.load(published_scenarios.lake)


@pytest.mark.parametrize("name", TYPES)
def test_scored_lists_equal_stored_lists(release, name):
    stored = release.lists(name)
    keys = stored[:, 0].unique().sort(descending=True).head(7)
    expected = release.recommend(keys, scenario=name)
    assert expected[:, 0].unique(maintain_order=True).equals(keys)
    scored = release.recommend(keys, scenario=name, deny=["absent"])
    assert_frame_equal(scored.select("rank", "score"), expected.select("rank", "score"), abs_tol=1e-4)
    is_untied = expected.select(pl.col("score") > pl.col("score").min().over(keys.name)).to_series()
    assert scored[:, 1].filter(is_untied).equals(expected[:, 1].filter(is_untied))
    assert_frame_equal(release.recommend(scenario=name), stored)


def test_similar_answers_from_similar_items_scenario(release):
    assert_frame_equal(release.similar("mug-red"), release.lists("page").filter(similar_to="mug-red"))
    assert_frame_equal(
        release.similar("mug-red", scenario="basket"), release.lists("basket").filter(similar_to="mug-red")
    )


def test_basket_query_excludes_all_its_items(release):
    basket = ["mug-red", "mug-blue", "mug-green"]
    lists = release.recommend_for(basket, scenario="basket")
    assert len(lists) == 5
    assert set(lists["item_id"]).isdisjoint(basket)
    assert lists["item_id"][0].startswith("mug")


def test_fold_in_uses_candidates_of_scenario(release):
    history = ["rug-red", "rug-blue"]
    assert set(release.recommend_for(history, scenario="reorder")["item_id"]) == set(history)
    assert release.recommend_for(history, scenario="arrivals")["item_id"][0] in [
        f"rug-{name}" for name in NEW_COLOURS
    ]
    assert release.recommend("unknown", scenario="reorder").is_empty()


@pytest.mark.parametrize("user_id", [None, "user-1"])
def test_fold_in_excludes_new_item_that_history_holds(release, user_id):
    history = pl.DataFrame({"item_id": ["rug-red", "rug-plum"]})
    history = history.with_columns(user_id=pl.lit(user_id)) if user_id else history
    listed_ids = release.recommend_for(history, k=50, scenario="arrivals")["item_id"]
    assert "rug-lime" in listed_ids
    assert "rug-plum" not in listed_ids


def test_personalized_scenario_with_keep_seen_merges_repeats_and_new_items(scenario_project):
    scenario_project.run_pipeline("--set scenarios.mail.keep_seen=true --set scenarios.mail.k=20")
    events, pair = pl.read_csv(scenario_project.log / "*.csv"), ["user_id", "item_id"]
    lists = scenario_project.read_scenario_output("mail")
    assert not lists.select(pair).is_duplicated().any()
    assert 0 < len(lists.join(events, pair, "semi")) < len(lists)
    assert scenario_project.read_output().join(events, pair, "semi").is_empty()


def test_reason_names_history_item(release, published_scenarios):
    lists = release.recommend("user-1", reasons=True)
    history = pl.read_csv(published_scenarios.log / "*.csv").filter(user_id="user-1")["item_id"]
    assert set(lists["reason"]) <= {f"item:{item}" for item in history}
    assert set(release.recommend("unknown", reasons=True)["reason"]) == {"trending"}
    for name in TYPES:
        reasons = release.recommend(release.lists(name)[-1, 0], scenario=name, reasons=True)["reason"]
        assert reasons.count() == len(reasons) > 0


def test_commands_take_scenario_name(published_scenarios, release):
    def query(command):
        return pl.read_csv(
            io.StringIO(
                published_scenarios.run_cli(f"{command} --output result.csv")
                or (published_scenarios.directory / "result.csv").read_text()
            )
        )

    try:
        assert query("recommend MUG --scenario top")["item_id"].equals(
            release.lists("top").filter(category="mug")["item_id"]
        )
        assert len(query("recommend --scenario basket --items mug-red rug-red -k 2")) == 2
        assert query("recommend mug-red --scenario campaign").columns[:2] == ["item_id", "user_id"]
        assert len(query("explain user-1 mug-plum --scenario arrivals")) == 5
    finally:
        (published_scenarios.directory / "result.csv").unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (lambda release: release.lists("pages"), "unknown scenario 'pages'; the nearest is 'page'"),
        (lambda release: release.similar("mug-red", scenario="top"), "'trending' is keyed by category"),
        (lambda release: release.recommend_for(["mug-red"], scenario="campaign"), "keyed by item_id"),
        (lambda release: release.recommend("mugs", scenario="top"), "the nearest is 'mug'"),
    ],
)
def test_invalid_query_names_its_cause(release, query, expected):
    with pytest.raises(InputError, match=expected):
        query(release)


def test_stored_scenario_lookup_does_not_import_torch(published_scenarios):
    script = (
        "import sys, recmodels; recmodels.load(sys.argv[1]).similar('mug-red'); print('torch' in sys.modules)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, published_scenarios.lake], text=True)
        == "False\n"
    )


@pytest.mark.parametrize("seed", range(3))
def test_rules_hold_in_every_scenario_and_path(scenario_project, seed):
    """Each rule is configured to conflict with an earlier one: pins and boosts name items that must not be listed."""
    generator, catalogue = random.Random(seed), scenario_project.build_catalogue()
    sold_out, expired, denied = (generator.sample(catalogue["item_id"].to_list(), 3) for _ in range(3))
    max_price = generator.choice([35, 40])
    forbidden = {*sold_out, *expired, *denied, *catalogue.filter(pl.col("price") > max_price)["item_id"]}
    everywhere = catalogue.filter(region="north|south")["item_id"]
    pinned = generator.choice(
        [item for item in everywhere if item not in forbidden and not item.endswith(NEW_COLOURS)]
    )
    scenario_project.write_catalogue(sold_out, dict.fromkeys(expired, "2020-01-01"))
    rules = f"""
[lists]
expiry_column = "expires"
deny = {denied}
where = ["price <= {max_price}", "region = user.home"]
group_column = "family"
pins = {[pinned, sold_out[0], expired[0], denied[0]]}
new_item_slots = [5]
boosts = {[sold_out[1], denied[1]]}
diversity = {generator.random():.2f}
reasons = true
"""
    scenario_project.config.write_text(CONFIG + rules)
    scenario_project.run_pipeline()
    release, users = recmodels.load(scenario_project.lake), scenario_project.build_users()
    assert release.bundle.users_table.columns == ["user_id", "home"]
    events = pl.read_csv(scenario_project.log / "*.csv")
    new_events = pl.DataFrame({"user_id": ["user-1", "user-2"], "item_id": "vase-red"})
    for name, kind in ({"main": "personalized"} | TYPES).items():
        traits, paths = SCENARIO_TYPES[kind], [release.lists(name)]
        if traits.key_column == "user_id":
            paths.append(release.recommend_for(new_events, scenario=name))
        if traits.key_column == "similar_to":
            paths += [
                release.recommend_for(["vase-red", "rug-red"], scenario=name),
                release.similar("x", scenario=name),
            ]
            assert "trending" in paths[-1]["source"]
        for lists in paths:
            assert len(lists), name
            assert forbidden.isdisjoint(lists["item_id"]), name
            rows = lists.join(catalogue.drop("category", "title"), "item_id")
            if "user_id" in rows.columns:
                assert (
                    rows.join(users, "user_id")
                    .select(pl.col("region").str.contains(pl.col("home")).all())
                    .item()
                )
            if traits.listed_column == "item_id":
                assert not rows.select(traits.key_column, "family").is_duplicated().any(), name
            if kind == "personalized":
                assert lists.join(events, ["user_id", "item_id"], "semi").is_empty()
                assert lists.filter(item_id=pinned).select("rank", "source").unique().rows() in (
                    [],
                    [(1, "pin")],
                )
                assert set(lists.filter(source="new-item")["rank"]) == {5}
    assert pinned in release.lists()["item_id"]
