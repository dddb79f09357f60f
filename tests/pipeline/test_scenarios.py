"""Scenarios through the command line: one release, their outputs, the gate and the report."""

import shutil
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import recmodels
from recmodels.scenarios.registry import SCENARIO_TYPES
from tests.fixtures.scenarios import CONFIG, KINDS, NEW_COLOURS, TYPES, ScenarioProject
from tests.shop import list_computed_stages


def assert_outputs_are_live(project, names=TYPES):
    release = recmodels.load(project.lake)
    for name in names:
        expected = release.lists(name)
        assert len(expected), name
        assert pl.read_csv(project.directory / f"{name}.csv", schema=expected.schema).equals(expected), name
    project.assert_output_is_live()


def test_run_publishes_every_type_in_one_release(published_scenarios):
    assert set(TYPES.values()) == set(SCENARIO_TYPES)
    assert_outputs_are_live(published_scenarios)
    manifest = published_scenarios.dataset.get_live_release().manifest
    report = published_scenarios.dataset.get_live_release().report.read_text()
    check_names = [check["name"] for check in manifest["gate"]["checks"]]
    for name, kind in TYPES.items():
        traits = SCENARIO_TYPES[kind]
        assert published_scenarios.read_scenario_output(name).columns[:2] == [
            traits.key_column,
            traits.listed_column,
        ]
        assert f"Scenario {name} ({kind})" in published_scenarios.summary
        assert f"{name}: Quality against the baseline" in check_names
        assert f'id="scenario-{name}"' in report


def test_each_type_lists_only_its_candidates(published_scenarios):
    read, pair = published_scenarios.read_scenario_output, ["user_id", "item_id"]
    events = pl.read_csv(published_scenarios.log / "*.csv")
    assert read("reorder").join(events, pair, "anti").is_empty()
    assert read("mail").join(events, pair, "semi").is_empty()
    assert {item.split("-")[1] for item in read("arrivals")["item_id"]} == set(NEW_COLOURS)
    assert set(read("top")["category"]) == {*KINDS, "*"}
    assert (
        read("top")
        .remove(category="*")
        .select(pl.col("item_id").str.starts_with(pl.col("category")).all())
        .item()
    )
    assert "mug-plum" in read("page")["similar_to"]
    for name in ("page", "basket"):
        assert (read(name)["similar_to"] != read(name)["item_id"]).all()


def test_baseline_is_published_exactly_where_it_wins_on_validation(published_scenarios):
    for section in published_scenarios.summary.split("Scenario ")[1:]:
        name, _, first_row, *_ = section.splitlines()
        assert first_row.startswith("*"), section
        sources = set(published_scenarios.read_scenario_output(name.split()[0])["source"]) - {"trending"}
        assert ("baseline" in sources) != first_row.startswith("* model")


def test_scenario_setting_refits_no_model(shop):
    shop.run_pipeline()
    outcome = shop.run_pipeline("scenarios.reorder.type=buy-again", "lists.keep_seen=true")
    assert list_computed_stages(outcome).isdisjoint({"svd", "train"})
    assert "Published release" in outcome.summary


def test_unchanged_run_keeps_release_and_restores_deleted_output(scenario_project):
    scenario_project.run_pipeline()
    (scenario_project.directory / "page.csv").unlink()
    assert "Nothing has changed" in scenario_project.run_pipeline()
    assert_outputs_are_live(scenario_project)


def test_rollback_restores_all_outputs_and_empties_that_of_newer_scenario(scenario_project):
    scenario_project.run_pipeline()
    first_release = scenario_project.dataset.get_live_release()
    scenario_project.add_day()
    scenario_project.run_pipeline(
        "--set scenarios.extra.type=trending --set scenarios.extra.output=extra.csv"
    )
    assert_outputs_are_live(scenario_project, [*TYPES, "extra"])
    scenario_project.run_cli("rollback")
    assert scenario_project.dataset.get_live_release() == first_release
    assert_outputs_are_live(scenario_project)
    extra = scenario_project.read_scenario_output("extra")
    assert (extra.columns[0], len(extra)) == ("category", 0)


def test_rollback_leaves_output_of_removed_scenario(scenario_project):
    scenario_project.run_pipeline()
    scenario_project.publish_days(1)
    expected = scenario_project.read_scenario_output("campaign")
    scenario_project.config.write_text(CONFIG.partition("[scenarios.campaign]")[0])
    scenario_project.run_pipeline()
    scenario_project.run_cli("rollback --to 1")
    assert scenario_project.read_scenario_output("campaign").equals(expected)


def test_dry_run_and_other_dataset_write_only_explicit_outputs(scenario_project):
    scenario_project.run_pipeline("--no-publish --set scenarios.page.output=trial.csv")
    scenario_project.run_pipeline("--name other")
    assert {path.stem for path in scenario_project.directory.glob("*.csv")} == {"items", "users", "trial"}
    assert scenario_project.read_scenario_output("trial").columns[0] == "similar_to"


def test_rerun_in_copied_project_writes_only_its_own_outputs(published_scenarios, tmp_path):
    files = published_scenarios.read_files()
    copy = ScenarioProject(shutil.copytree(published_scenarios.directory, tmp_path / "project"))
    copy.run_cli("run --rerun publish")
    assert len(copy.dataset.list_releases()) == 2
    assert_outputs_are_live(copy)
    assert published_scenarios.read_files() == files


def test_blocked_run_refreshes_stock_and_expiry_in_every_scenario(scenario_project):
    scenario_project.write_catalogue(expiry_times={"lamp-red": "2099-01-01"})
    scenario_project.run_pipeline("--set lists.expiry_column=expires")
    scenario_project.write_catalogue(["mug-red", "mug-plum"], {"lamp-red": "2020-01-01"})
    assert "Stock was refreshed" in scenario_project.run_blocked("--set lists.expiry_column=expires")
    assert_outputs_are_live(scenario_project)
    for name in TYPES:
        assert set(scenario_project.read_scenario_output(name)["item_id"]).isdisjoint(
            {"mug-red", "mug-plum", "lamp-red"}
        )


def test_expiry_publishes_release_although_no_file_changed(project):
    class LaterDatetime(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(days=2)

    catalogue = pl.read_csv(project.catalogue)
    expiry = pl.when(item_id="item-29").then(pl.lit((datetime.now(UTC) + timedelta(days=1)).isoformat()))
    catalogue.with_columns(expires=expiry).write_csv(project.catalogue)
    project.run_pipeline("--set lists.expiry_column=expires")
    assert "item-29" in project.read_output()["item_id"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("recmodels.pipeline.fits.lists.datetime", LaterDatetime)
        project.run_pipeline("--set lists.expiry_column=expires")
    assert "item-29" not in project.read_output()["item_id"]


def test_empty_cold_start_blocks_nothing(scenario_project):
    scenario_project.run_pipeline()
    catalogue = scenario_project.build_catalogue()
    path = scenario_project.add_day()
    events = pl.read_csv(path)
    first_sales = events.head(1).drop("item_id").join(catalogue.select("item_id"), how="cross")
    pl.concat([events, first_sales.select(events.columns)]).write_csv(path)
    assert "Published release" in scenario_project.run_pipeline()
    assert scenario_project.read_scenario_output("arrivals").is_empty()


def test_gate_blocks_all_scenarios_when_one_collapses(scenario_project):
    catalogue = scenario_project.build_catalogue()
    catalogue.with_columns(category="family").write_csv(scenario_project.catalogue)
    scenario_project.run_pipeline()
    expected = scenario_project.dataset.get_live_release()
    scenario_project.add_day()
    catalogue.with_columns(category=pl.lit("all")).write_csv(scenario_project.catalogue)
    assert "top: Candidates" in scenario_project.run_pipeline(exit_code=1)
    assert scenario_project.dataset.get_live_release().source == expected


def test_frequency_cap_counts_earlier_releases_but_not_rebuilds(project):
    command = "run --config shop.toml --set 'lists.frequency_cap={count=1,releases=2}'"
    pairs = []
    for _ in range(4):
        project.publish_days(1, command)
        pairs.append(set(project.read_output().select("user_id", "item_id").rows()))
        assert "Nothing has changed" in project.run_cli(command)
    assert not pairs[2] & (pairs[0] | pairs[1])
    assert not pairs[3] & (pairs[1] | pairs[2])
    assert pairs[3] & pairs[0]
    user, item = min(pairs[2])
    assert item not in recmodels.load(project.lake).recommend(user, k=30)["item_id"]


def test_active_days_limits_stored_lists_but_not_queries(project):
    project.run_pipeline("--set lists.active_days=1")
    events = pl.read_csv(project.log / "*.csv", try_parse_dates=True)
    recent_users = set(events.filter(pl.col("time") >= pl.col("time").max() - timedelta(days=1))["user_id"])
    assert set(project.read_output()["user_id"]) == recent_users
    inactive_user = min(set(events["user_id"]) - recent_users)
    assert recmodels.load(project.lake).recommend(inactive_user)["source"].to_list() == ["model"] * 3


def test_gate_passes_day_with_few_active_users(project):
    project.run_pipeline("--set lists.active_days=0.5")
    path = project.add_day()
    pl.read_csv(path).head(2).write_csv(path)
    assert "Published release" in project.run_pipeline("--set lists.active_days=0.5")
    assert project.read_output()["user_id"].n_unique() <= 2


@pytest.mark.parametrize(("name", "exit_code"), [("buy", 0), ("purchase", 1)])
def test_gate_blocks_renamed_target_event(project, name, exit_code):
    def write_event_types(path, target_name):
        events = pl.read_csv(path)
        events.with_columns(event=pl.Series(["view", *[target_name] * 3] * 10)).write_csv(path)

    for path in project.list_log_files():
        write_event_types(path, "buy")
    project.run_pipeline("--set data.target_events=buy")
    write_event_types(project.add_day(), name)
    assert ("Target events" in project.run_pipeline("--set data.target_events=buy", exit_code)) == bool(
        exit_code
    )


def test_report_shows_cost_of_each_rule(scenario_project):
    scenario_project.run_pipeline("--set 'lists.where=price < 12' --set lists.diversity=0.5")
    report = scenario_project.dataset.get_live_release().report.read_text()
    table = report.split("Cost of the rules")[1].split("</table>")[0]
    rows = [row.replace("</td>", "").split("<td>") for row in table.split('<td class="name">')[1:]]
    assert [row[0] for row in rows] == ["no rules", "+ filters", "+ diversity"]
    assert float(rows[1][1]) < float(rows[0][1])
    assert report.count("Cost of the rules") == 1 + len(TYPES)


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        (
            "scenarios.page.type=similar-item",
            "scenarios.page.type: unknown scenario type 'similar-item'; the nearest is 'similar-items'",
        ),
        ("scenarios.page.diversty=0.2", "the nearest is 'diversity'"),
        (
            "scenarios.page.where=prise < 9",
            "scenarios.page: catalogue: unknown column 'prise'; the nearest is 'price'",
        ),
        ("lists.where=region = user.hom", "the nearest is 'home'"),
        ('scenarios.page.deny_categories=["lamps"]', "the nearest is 'lamp'"),
        ("scenarios.page.output=top.csv", "another scenario also writes"),
        ("scenarios.page.output=items.csv", "matches an input file"),
        ("scenarios.main.type=trending", "reserved"),
        ("scenarios.A/B.type=trending", "a scenario's name has"),
        ("scenarios.reorder.keep_seen=false", "keep_seen is always true"),
        ("lists.frequency_cap={count=1,releases=9}", "keep.releases"),
    ],
)
def test_invalid_scenario_setting_names_its_cause(scenario_project, override, expected):
    assert expected in scenario_project.run_pipeline(f"--set '{override}'", exit_code=1)
