"""Default runs: the budget, the selection of members, and the runs between rechecks."""

import pytest

import recmodels
from recmodels.lake.files import read_json
from recmodels.pipeline.executor import Executor
from recmodels.pipeline.fits.plan import plan_models
from recmodels.pipeline.model_selection import budget, competition, recheck, selection, work
from recmodels.pipeline.operations.maintenance import clean_lake
from recmodels.pipeline.run import Run
from recmodels.ranking import search_policy
from tests.shop import CONFIG, Shop, list_computed_stages

NETWORKS = {"biinfgcn", "graph-mlp", "lfm", "sasrec"}
SMALL_BUDGET = "budget_minutes=0.02"


class RecordingExecutor(Executor):
    def __init__(self):
        self.labels, self.expected_labels = [], set()

    def execute_call(self, call):
        self.labels.append(call.label)
        return super().execute_call(call)

    def expect_work(self, units_by_label):
        self.expected_labels |= units_by_label.keys()


def create_shop(directory):
    """A shop with the default models and epochs."""
    shop = Shop(directory)
    shop.config.write_text(
        "".join(line for line in CONFIG.splitlines(True) if "epochs" not in line and "models" not in line)
    )
    return shop


@pytest.fixture
def shop(tmp_path):
    return create_shop(tmp_path)


def run_and_list_fits(shop, *overrides, **options):
    """The outcome, and the model names of the evaluation fits and of the refits, in order."""
    executor = RecordingExecutor()
    outcome = shop.run_pipeline(*overrides, executor=executor, **options)
    calls = [label.removesuffix(competition.SECOND_ROUND_LABEL).partition(" ") for label in executor.labels]
    assert {label for label in executor.labels if label.startswith("train")} <= executor.expected_labels or (
        shop.load_settings(*overrides).models
    )
    return outcome, *([name for action, _, name in calls if action == each] for each in ("train", "refit"))


def read_fits(shop, stage, name):
    manifests = map(read_json, shop.lake.glob(f"keys/{stage}-*"))
    return [each["facts"] for each in manifests if each["settings"][0] == name and "chosen" in each["facts"]]


def test_first_run_halves_the_networks_and_refits_only_selected_members(shop, monkeypatch):
    monkeypatch.setattr(budget, "MIN_GAIN", 10)
    outcome, fits, refits = run_and_list_fits(shop, SMALL_BUDGET)
    assert sorted(fits.count(name) for name in NETWORKS) == [1, 1, 2, 2]
    assert {result.name for result in outcome.results} >= NETWORKS | {"ease", "blend"}
    manifest, report = (
        shop.dataset.get_live_release().manifest,
        shop.dataset.get_live_release().report.read_text(),
    )
    assert set(refits) == {*manifest["models"], "trending"} and len(manifest["models"]) <= 2
    assert report.count("Not a member of blend") == 7 and report.count("Not trained further") == 2
    assert len(recmodels.load(shop.lake).recommend_for(shop.events["item_id"][:3])) == 5


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ((), {"sasrec", "temporal-ranker"}),
        (("split.kind=last",), {"sasrec"}),
        (("split.kind=random",), set()),
        (("split.kind=random", 'blend.members=["ease", "sasrec"]'), {"sasrec"}),
    ],
)
def test_default_members_suit_the_split(shop, overrides, expected):
    fits = run_and_list_fits(shop, "budget_minutes=0.001", *overrides, until="train")[1]
    assert set(fits) & set(selection.REQUIRED_SPLITS) == expected


@pytest.mark.parametrize(
    ("min_lead", "overrides", "is_extended"),
    [(1, (), True), (99, (), False), (1, (SMALL_BUDGET,), False), (1, ("split.kind=time",), False)],
)
def test_only_a_clear_leader_exceeds_the_default_budget(shop, monkeypatch, min_lead, overrides, is_extended):
    monkeypatch.setattr(competition, "MIN_LEAD", min_lead)
    monkeypatch.setattr(competition, "MIN_EXTENSION_EPOCHS", 0)
    monkeypatch.setattr(work, "get_default_fit_work", lambda size: 0.002)
    fits = run_and_list_fits(
        shop, 'blend.members=["biinfgcn", "lfm"]', "split.kind=per-user", *overrides, until="train"
    )[1]
    assert any(name.endswith(competition.EXTENSION_LABEL) for name in fits) == is_extended


def test_equal_inputs_give_equal_lists_and_a_repeat_is_cached(shop, tmp_path):
    other_shop = create_shop(tmp_path / "other")
    for each in (shop, other_shop):
        each.run_pipeline(SMALL_BUDGET)
    assert shop.read_lists().equals(other_shop.read_lists())
    assert list_computed_stages(shop.run_pipeline(SMALL_BUDGET)) == set()


def test_larger_budget_trains_longer_and_named_model_ignores_it(shop):
    def count_epochs(*overrides):
        shop.run_pipeline(*overrides, until="train")
        return max(fit["curve"][-1]["epoch"] for fit in read_fits(shop, "train", "biinfgcn"))

    assert count_epochs("budget_minutes=0.001") == 1
    assert count_epochs("budget_minutes=0.001", "models=biinfgcn") >= 25


def test_runs_between_rechecks_fit_selected_members_warm(shop, monkeypatch):
    monkeypatch.setattr(recheck, "RECHECK_INTERVAL", 3)
    monkeypatch.setattr(
        budget.Budget, "limit_blend", lambda *_: {"min_gains": {"biinfgcn": 99, "lfm": -1, "graph-mlp": -1}}
    )
    first_summary = shop.run_pipeline(SMALL_BUDGET).summary
    first_cells = next(line for line in first_summary.splitlines() if "biinfgcn" in line).split()[1:]
    for _ in range(2):
        clean_lake(shop.load_settings())
        shop.add_day()
        outcome, fits, _ = run_and_list_fits(shop, SMALL_BUDGET)
        assert "biinfgcn" not in fits and fits.count("lfm") == fits.count("graph-mlp") == 1
        row = next(line for line in outcome.summary.splitlines() if "biinfgcn (last recheck)" in line)
        assert row.split()[3:] == first_cells
        live = shop.dataset.get_live_release()
        assert "biinfgcn (last recheck)" in live.report.read_text()
        assert all(live.manifest["chains"]["evaluation"][name]["start"] for name in ("lfm", "graph-mlp"))
        repeat = shop.run_pipeline(SMALL_BUDGET)
        assert list_computed_stages(repeat) == set() and repeat.release == outcome.release
    shop.add_day()
    outcome, fits, _ = run_and_list_fits(shop, SMALL_BUDGET)
    assert set(fits) >= NETWORKS and "last recheck" not in outcome.summary
    assert list_computed_stages(shop.run_pipeline(SMALL_BUDGET)) == set()


@pytest.mark.parametrize("override", ["warm_start=false", "ease.dropout=2", "budget_minutes=0.03"])
def test_changed_settings_force_a_recheck(shop, monkeypatch, override):
    monkeypatch.setattr(budget, "MIN_GAIN", 10)
    shop.run_pipeline(SMALL_BUDGET)
    shop.add_day()
    assert set(run_and_list_fits(shop, SMALL_BUDGET, override, force=True)[1]) >= NETWORKS


def test_costly_fits_continue_in_the_second_round_and_in_the_refit(shop, monkeypatch):
    monkeypatch.setattr(competition, "MIN_CONTINUED_WORK", 0)
    monkeypatch.setattr(budget, "MIN_CONTINUED_WORK", 0)
    monkeypatch.setattr("recmodels.pipeline.model_selection.selection.select_winner", lambda *_: "biinfgcn")
    shop.run_pipeline(SMALL_BUDGET, "blend.members=['biinfgcn']", "warm_start=false")
    chains = shop.dataset.get_live_release().manifest["chains"]
    assert chains["evaluation"]["biinfgcn"]["start"]
    assert chains["refit"]["biinfgcn"]["start"]["fit"] == chains["evaluation"]["biinfgcn"]["fit"]
    assert len(list(shop.lake.glob("keys/line-*"))) == 1


def test_report_names_skipped_members_sampled_users_and_search_recall(shop, monkeypatch):
    monkeypatch.setattr(work, "estimate_closed_form", lambda spec, _: 1e6 * (spec.name == "ease"))
    monkeypatch.setattr(budget.Budget, "evaluation_users", 30)
    monkeypatch.setattr(search_policy, "MIN_APPROXIMATE_ITEMS", 1)
    monkeypatch.setattr(search_policy, "MIN_APPROXIMATE_HISTORIES", 200)
    outcome, fits, _ = run_and_list_fits(shop, SMALL_BUDGET)
    report = shop.dataset.get_live_release().report.read_text()
    assert "ease" not in fits and "Not fitted" in report and "Approximate search found" in report
    test_users = {tuple(result.test.users["user_id"]) for result in outcome.results}
    assert [len(users) for users in test_users] == [30]


def test_default_budget_grows_with_the_log():
    small, long, wide = (
        work.LogSize(1000, 500, 10**4),
        work.LogSize(1000, 500, 10**5),
        work.LogSize(10**4, 500, 10**5),
    )
    assert (
        work.get_default_fit_work(small) < work.get_default_fit_work(long) < work.get_default_fit_work(wide)
    )


def test_rising_curve_outranks_a_higher_flat_curve():
    def extrapolate(*values):
        return competition.extrapolate_ndcg(
            [{"epoch": index + 1, "ndcg": value} for index, value in enumerate(values)]
        )

    assert extrapolate(0.1, 0.2, 0.25, 0.3) == pytest.approx(0.4)
    assert extrapolate(0.35, 0.35, 0.3, 0.35) == extrapolate(0.35) == 0.35


def test_wide_log_limits_only_the_settings_that_the_user_left_unset(shop):
    (spec,) = plan_models(Run(shop.load_settings(), "cpu"), ["lfm"], {})
    size = work.LogSize(10**6, 10**5, 10**7)
    limits = budget.Budget(size, 1, 60, {}).limit_network(spec, 0)
    assert limits == {"dimensions": 64, "subgraph_users": 50_000, "pair_budget": 10**7}
    overridden = budget.Budget(size, 1, 60, {"lfm": {"dimensions": 128, "epochs": 5}})
    assert overridden.limit_network(spec, 0) == {"subgraph_users": 50_000}
