import json
import sys
from importlib.metadata import version

import polars as pl
import pytest

from recmodels.errors import InputError
from recmodels.pipeline.operations.maintenance import clean_lake


def read_records(shop):
    return [json.loads(path.read_text()) for path in sorted(shop.dataset.reports.glob("metrics/*.json"))]


def get_test_ndcg(outcome):
    return next(result for result in outcome.results if result.name == "svd").test.metrics[5]["ndcg"]


def test_run_writes_its_metrics_settings_and_hashes(shop):
    outcome = shop.run_pipeline("scenarios.top.type=trending")
    (record,) = read_records(shop)
    assert (record["run"], record["model"], record["version"]) == (
        outcome.run.id,
        "svd",
        version("recmodels"),
    )
    selected_rank = json.loads((outcome.release / "model" / "model.json").read_text())["settings"]["rank"]
    assert record["models"]["svd"]["settings"]["rank"] == selected_rank

    metrics, settings = (
        pl.read_csv(shop.dataset.reports / "metrics" / f"{outcome.run.id}.{name}.csv")
        for name in ("metrics", "settings")
    )
    row = metrics.filter(scenario="main", is_selected=True, part="test", k=5).row(0, named=True)
    assert (row["model"], row["ndcg"], row["data_hash"]) == (
        "svd",
        get_test_ndcg(outcome),
        record["data_hash"],
    )
    assert set(metrics["scenario"]) == {"main", "top"}
    values = dict(settings.select("setting", "value").rows())
    assert (values["k"], values["svd.rank"]) == ("5", str(selected_rank))

    shop.run_pipeline("models=popular", until="evaluate")
    shop.add_day()
    shop.run_pipeline("models=popular", "publish=false")
    assert [each["data_hash"] == record["data_hash"] for each in read_records(shop)] == [True, True, False]


@pytest.fixture
def mlflow_uri(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)  # the artifacts of a database store are in the working directory
    return f"sqlite:///{tmp_path / 'mlflow.db'}"


def test_run_is_logged_to_mlflow(shop, mlflow_uri):
    mlflow = pytest.importorskip("mlflow")
    overrides = (
        "mlflow.experiment=shop",
        f"mlflow.uri={mlflow_uri}",
        f"lists.deny={json.dumps(list(map(str, range(2000))))}",
    )
    outcome = shop.run_pipeline(*overrides)
    shop.run_pipeline(*overrides, "models=popular", until="evaluate")
    client = mlflow.MlflowClient(mlflow_uri)
    run, _ = client.search_runs(
        [client.get_experiment_by_name("shop").experiment_id], order_by=["start_time"]
    )
    assert (run.info.status, run.info.run_name) == ("FINISHED", outcome.run.id)
    assert (
        run.data.metrics["test_ndcg_at_5"]
        == run.data.metrics["main/svd/test_ndcg_at_5"]
        == get_test_ndcg(outcome)
    )
    assert run.data.params["k"] == "5" and "svd.rank" in run.data.params
    assert run.data.tags["recmodels.data_hash"] == read_records(shop)[0]["data_hash"]
    assert len(client.list_artifacts(run.info.run_id)) == 3
    assert mlflow.active_run() is None


@pytest.mark.parametrize("is_installed", [True, False])
def test_failure_of_mlflow_does_not_stop_the_release(shop, mlflow_uri, is_installed, caplog, monkeypatch):
    if is_installed:
        pytest.importorskip("mlflow")
    else:
        monkeypatch.setitem(sys.modules, "mlflow", None)
    assert shop.run_pipeline("models=popular", "mlflow.uri=unknown-scheme://store").release
    assert ("its record is" if is_installed else "recmodels[mlflow]") in caplog.text


def test_uri_with_a_password_is_refused_without_showing_it(shop):
    with pytest.raises(InputError, match="MLFLOW_TRACKING_URI") as error:
        shop.load_settings("mlflow.uri=https://ann:hunter2@localhost")
    assert "hunter2" not in str(error.value)


def test_clean_up_keeps_the_records_of_the_newest_runs_and_of_releases(shop):
    run_ids = [
        shop.run_pipeline("models=popular", until=until).run.id for until in (None, "evaluate", "evaluate")
    ]
    clean_lake(shop.load_settings("keep.reports=1"))
    assert [record["run"] for record in read_records(shop)] == run_ids[::2]
    assert len(list(shop.dataset.reports.glob("metrics/*"))) == 6
