import math
from datetime import timedelta

import polars as pl
import pytest
import scipy.stats

import recmodels
from recmodels.flows.cli.main import main
from tests.shop import Shop

K = 5


@pytest.fixture(scope="module")
def published_shop(tmp_path_factory):
    """A shop whose release is 8 days older than its log."""
    shop = Shop(tmp_path_factory.mktemp("shop"))
    shop.cutoff = shop.until - timedelta(days=8)
    shop.run_pipeline(f"data.before={shop.cutoff.isoformat()}")
    events = shop.events.filter(pl.col("time") < shop.until)
    shop.past, shop.future = (
        events.filter(pl.col("time") < shop.cutoff),
        events.filter(pl.col("time") >= shop.cutoff),
    )
    shop.targets = shop.future.join(shop.past, "user_id", "semi").join(
        shop.past, ["user_id", "item_id"], "anti"
    )
    return shop


@pytest.fixture
def run_evaluate(published_shop, tmp_path, capsys):
    def run_evaluate(lists, *flags, exit_code=0, shop=published_shop):
        lists.write_csv(tmp_path / "theirs.csv")
        paths = [
            str(tmp_path / "theirs.csv"),
            f"--config={shop.config}",
            f"--output={tmp_path / 'metrics.parquet'}",
        ]
        assert main(["evaluate", *paths, *flags]) == exit_code
        output = capsys.readouterr()
        return (
            output.err
            if exit_code
            else (pl.read_parquet(tmp_path / "metrics.parquet").to_dicts(), output.out)
        )

    return run_evaluate


def compute_user_ndcg(lists, targets):
    """The slow reference: the NDCG of each user in `targets`, in the order of their ids."""
    values = []
    for user_id in targets["user_id"].unique().sort():
        items = set(targets.filter(user_id=user_id)["item_id"])
        ranks = [
            rank for item, rank in lists.filter(user_id=user_id)["item_id", "rank"].rows() if item in items
        ]
        ideal_gain = sum(1 / math.log2(rank + 2) for rank in range(min(K, len(items))))
        values.append(sum(1 / math.log2(rank + 1) for rank in ranks if rank <= K) / ideal_gain)
    return values


def build_partial_lists(shop):
    """Lists for half of the users: an item that no log has, then each user's first two targets."""
    hits = shop.targets.select("user_id", "item_id").unique(maintain_order=True).group_by("user_id").head(2)
    users = hits.select(pl.col("user_id").unique().sort().gather_every(2))
    lists = pl.concat([users.with_columns(item_id=pl.lit("unknown")), hits.join(users, "user_id", "semi")])
    return lists.with_columns(rank=pl.int_range(1, pl.len() + 1).over("user_id"))


def test_metrics_and_tests_equal_the_reference(published_shop, run_evaluate):
    lists, targets = build_partial_lists(published_shop), published_shop.targets
    (theirs, ours, baseline), output = run_evaluate(lists, f"-k={K}")
    release = recmodels.load(published_shop.lake)
    their_ndcg, our_ndcg = compute_user_ndcg(lists, targets), compute_user_ndcg(release.lists(), targets)
    trending_lists = recmodels.fit(
        published_shop.past, "trending", k=K, **release.bundle.trending.settings
    ).lists()
    for row, values in (
        (theirs, their_ndcg),
        (ours, our_ndcg),
        (baseline, compute_user_ndcg(trending_lists, targets)),
    ):
        assert (row["users"], row["ndcg"]) == (len(values), pytest.approx(sum(values) / len(values)))
    test = scipy.stats.ttest_rel(their_ndcg, our_ndcg)
    assert theirs["ndcg_p_value"] == pytest.approx(test.pvalue)
    assert (theirs["ndcg_difference_low"], theirs["ndcg_difference_high"]) == pytest.approx(
        test.confidence_interval()
    )
    assert f"has no list for {len(our_ndcg) // 2} of these users" in output


def test_common_users_and_the_shortest_length_apply_to_every_row(published_shop, run_evaluate):
    lists = build_partial_lists(published_shop)
    rows, output = run_evaluate(lists, "--common-users")
    assert {(row["users"], row["k"]) for row in rows} == {(lists["user_id"].n_unique(), 3)}
    assert "has no list" not in output
    assert "theirs.csv has a significantly higher NDCG than release 1 (svd)" in output


def test_own_output_does_not_differ_and_seen_items_are_reported(published_shop, run_evaluate):
    (theirs, ours, _), output = run_evaluate(pl.read_csv(published_shop.output, infer_schema=False))
    assert (theirs["ndcg"], theirs["ndcg_p_value"]) == (ours["ndcg"], 1)
    assert "do not differ significantly" in output and "history excludes" not in output
    (theirs, *_), output = run_evaluate(published_shop.past.select("user_id", "item_id").unique())
    assert theirs["ndcg"] == 0 and "(100%) that their user's history excludes" in output


@pytest.mark.parametrize("flag", ["--events", "--test"])
def test_training_events_never_count_even_where_repeats_do(shop, run_evaluate, tmp_path, flag):
    shop.run_pipeline("models=popular", "lists.keep_seen=true")
    trained = shop.events.filter(pl.col("time") < shop.until)
    lists = trained.select("user_id", "item_id").unique(maintain_order=True)
    trained.with_columns(pl.col("time").dt.truncate("1d")).write_csv(tmp_path / "rounded.csv")
    assert "no positive event is left" in run_evaluate(
        lists, flag, str(tmp_path / "rounded.csv"), shop=shop, exit_code=1
    )

    new_file = shop.add_day()
    expected, _ = run_evaluate(lists, flag, str(new_file), shop=shop)
    actual, output = run_evaluate(lists, flag, str(shop.log_file.parent), shop=shop)
    assert actual == expected and "Not scored: " in output

    shop.run_pipeline("models=popular", "lists.keep_seen=true", force=True)
    assert "no positive event is left" in run_evaluate(lists, flag, str(new_file), shop=shop, exit_code=1)
    assert run_evaluate(lists, flag, str(new_file), "--release=1", shop=shop)[0] == expected


def test_held_out_events_of_the_training_period_count_only_as_a_test_set(
    published_shop, run_evaluate, tmp_path
):
    lists, path = build_partial_lists(published_shop), tmp_path / "early.csv"
    published_shop.targets.with_columns(pl.col("time") - timedelta(days=20)).write_csv(path)
    assert "as `test`" in run_evaluate(lists, "--events", str(path), exit_code=1)
    assert run_evaluate(lists, "--test", str(path))[0][0]["ndcg"] == run_evaluate(lists)[0][0]["ndcg"]


def test_mismatched_ids_and_destinations_are_refused(published_shop, run_evaluate, tmp_path):
    lists = build_partial_lists(published_shop)
    for entity in ("user", "item"):
        prefixed = lists.with_columns(pl.format("x{}", f"{entity}_id").alias(f"{entity}_id"))
        assert f"none of its {entity} ids (such as 'x" in run_evaluate(prefixed, exit_code=1)
    assert "has no release '9'" in run_evaluate(lists, "--release=9", exit_code=1)
    assert "matches an input" in run_evaluate(lists, f"--output={tmp_path / 'theirs.csv'}", exit_code=1)
    assert "publishes to this file" in run_evaluate(lists, f"--output={published_shop.output}", exit_code=1)
