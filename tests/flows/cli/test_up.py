"""End-to-end tests of `recmodels up`: the schedule, Prefect's command line, and the UI in Chromium."""

import json
import os
import re
import subprocess
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from operator import itemgetter

import httpx
import polars as pl
import pytest
import yaml
from playwright.sync_api import expect
from prefect.blocks.notifications import CustomWebhookNotificationBlock

from tests.browser import launch_chromium
from tests.shop import ROOT, SCRIPTS, find_free_port, run_command, wait_until
from tests.up import get_proxy_variables

MARKUP = "<img id=injected> **b** [a](here)"


@pytest.fixture
def page(up):
    expect.set_options(timeout=30_000)
    with launch_chromium() as browser:
        context = browser.new_context(base_url=f"{up.address}/v2/", viewport={"width": 1400, "height": 2400})
        page = context.new_page()
        page.set_default_timeout(60_000)
        context.route(lambda url: not url.startswith(up.address), lambda route: route.abort())
        page.goto("dashboard")
        page.get_by_placeholder("admin:pass").fill(up.auth_string)
        page.get_by_role("button", name="Login").click()
        expect(page.get_by_placeholder("admin:pass")).to_be_hidden()
        yield page
        browser.close()


def test_scheduled_run_writes_output_csv(up):
    first = min(
        (run for run in up.list_deployment_runs("recommend/nightly") if run["run_count"]),
        key=itemgetter("start_time"),
    )
    assert (first["auto_scheduled"], first["state_name"]) == (True, "Completed")
    assert pl.read_csv(up.shop.output)["rank"].max() == 5
    assert f"The UI is at {up.address}" in up.log.read_text()


def test_watch_exit_code_reflects_run_state(up):
    watch = ("prefect", "deployment", "run", "recommend/nightly", "--watch")
    (export_line,) = re.findall(r"export .*", up.log.read_text())
    script = f"set -u; {export_line}; {SCRIPTS}/{' '.join(watch)}"
    assert subprocess.run(["sh", "-c", script], env=os.environ | get_proxy_variables()).returncode == 0
    assert up.run_command(*watch, "-p", 'sources=["absent.csv"]').returncode == 1
    failed = up.list_deployment_runs("recommend/nightly")[0]
    assert "absent.csv: no such file" in failed["state"]["message"]
    assert "Traceback" not in up.log.read_text()


@pytest.mark.parametrize(
    "parameters", [{"rerun": ["svm"]}, {"until": "end"}, {"overrides": ["k"]}, {"k": 0}, {"models": ["eese"]}]
)
def test_server_rejects_invalid_parameters(up, parameters):
    with pytest.raises(httpx.HTTPStatusError, match="409"):
        up.start_deployment("recommend/nightly", **parameters)


def test_deployment_parameters_have_descriptions(up):
    for name in ("recommend/nightly", "rollback/rollback", "clean/clean"):
        properties = up.get_deployment(name)["parameter_openapi_schema"]["properties"]
        assert all(schema["description"] for schema in properties.values())


def test_ui_rerun_of_svd_reuses_cached_upstream_stages(up, page):
    page.goto(f"deployments/deployment/{up.get_deployment('recommend/rerun-svd')['id']}")
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_role("menuitem", name="Quick run").click()
    (run,) = wait_until(lambda: up.list_deployment_runs("recommend/rerun-svd"))
    assert up.wait_for_run(run)["name"] == "Completed"
    task_filter = {"flow_run_id": {"any_": [run["id"]]}, "name": {"any_": ["publish"]}}
    wait_until(lambda: up.call_api("POST", "/task_runs/filter", task_runs=task_filter))

    page.goto(f"runs/flow-run/{run['id']}?tab=Task+Runs")
    rows = page.get_by_role("tabpanel").get_by_role("listitem")
    for task, state in {
        "ingest": "Cached",
        "split": "Cached",
        "svd": "Completed",
        "substructures": "Cached",
    }.items():
        expect(rows.filter(has=page.get_by_role("link", name=task, exact=True)).first).to_contain_text(state)

    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_role("link", name=re.compile("MARKDOWN quality")).click()
    plot = page.locator("img[src^='data:image/svg']").last
    wait_until(lambda: plot.evaluate("image => image.naturalWidth"))
    assert "base64" not in page.inner_text("body")
    page.go_back()
    page.get_by_role("link", name=re.compile("MARKDOWN leaderboard")).click()
    expect(page.get_by_role("cell", name="graph-mlp (winner)")).to_be_visible()


def test_ui_shows_blocked_run_and_opens_its_report_in_one_click(up, page, shop):
    shop.run_pipeline("models=popular")
    shop.edit_log(lambda log: log.tail(2000))
    run = up.start_deployment("recommend/nightly", config=str(shop.config), k=3, models=["popular"])
    state = up.wait_for_run(run)
    assert (state["name"], "`force`" in state["message"], "--" in state["message"]) == ("Failed", True, False)

    page.goto(f"runs/flow-run/{run['id']}")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name=f"{up.address}/reports/").click()
    report = opened.value
    expect(report.locator("#outcome")).to_contain_text("Blocked: the new lists did not go live")
    expect(report.locator("#summary")).to_contain_text(re.compile(r"popular.*NDCG@3", re.S))
    report_url = report.url
    report.get_by_role("link", name="History").click()
    expect(report.locator("#runs .badge")).to_have_text(["blocked", "published"])

    page.get_by_role("tab", name="Task Runs").click()
    rows = page.get_by_role("tabpanel").get_by_role("listitem")
    expect(rows.filter(has=page.get_by_role("link", name="gate", exact=True)).first).to_contain_text("Failed")
    page.get_by_role("tab", name="Artifacts").click()
    expect(page.get_by_role("tabpanel")).to_contain_text("Blocked: the new lists did not go live")
    page.get_by_role("link", name=re.compile("MARKDOWN gate")).click()
    expect(page.get_by_role("row").filter(has_text="Surviving pairs")).to_contain_text("blocked")

    page.evaluate("localStorage.clear()")
    page.goto(report_url)
    expect(page.locator("body")).to_have_text(
        "Log in to Prefect, and open this address again.", use_inner_text=True
    )


def test_reports_need_password_and_are_the_only_files_served(up):
    dataset, auth = up.shop.dataset, tuple(up.auth_string.split(":"))

    def request_file(path, auth):
        return httpx.get(f"{up.address}/reports{path}", auth=auth)

    report = dataset.list_reports()[0]
    assert request_file(report, auth).text == report.read_text()
    for wrong_auth in (None, ("recmodels", "wrong")):
        response = request_file(report, wrong_auth)
        assert (response.status_code, "shop" in response.text) == (401, False)
    for path in (
        up.shop.config,
        dataset.get_live_release().lists,
        report.with_stem("20000101T000000.000000Z"),
    ):
        assert request_file(path, auth).status_code == 404


def test_ui_lists_rollback_first_and_has_fields_for_k_and_models(up, page):
    page.goto("deployments")
    expect(page.get_by_role("link", name="emergency-rollback")).to_be_visible()
    page.goto(f"deployments/deployment/{up.get_deployment('recommend/nightly')['id']}/run")
    for description in ("The length of a list", "The models to select from"):
        expect(page.get_by_text(description)).to_be_visible()


def test_run_deletes_only_old_finished_runs_of_recmodels(up, shop):
    def create_run(age_days, state_type="COMPLETED", **fields):
        path = "/flow_runs/" if fields else f"/deployments/{deployment_id}/create_flow_run"
        run_id = up.call_api("POST", path, state={"type": state_type}, **fields)["id"]
        due_time = f"{datetime.now(UTC) - timedelta(age_days):%Y-%m-%d %H:%M:%S.%f}"
        up.query_database("UPDATE flow_run SET expected_start_time = ? WHERE id = ?", due_time, run_id)
        return run_id

    deployment_id = up.get_deployment("rollback/rollback")["id"]
    flow_id = up.get_deployment("recommend/nightly")["flow_id"]
    deleted = [create_run(91), create_run(91, "FAILED", flow_id=flow_id, flow_version="recmodels")]
    kept = [create_run(89), create_run(91, flow_id=flow_id, flow_version="another project")]
    kept.append(create_run(91, "RUNNING", flow_id=flow_id, flow_version="recmodels"))
    up.call_api("POST", "/artifacts/", flow_run_id=deleted[0], type="markdown", data="old")
    up.wait_for_run(up.start_deployment("recommend/nightly", config=str(shop.config), until="ingest"))
    assert {run["id"] for run in up.list_runs(id={"any_": deleted + kept})} == set(kept)
    assert up.call_api("POST", "/artifacts/count", artifacts={"flow_run_id": {"any_": deleted}}) == 0
    for run_id in kept:
        up.call_api("DELETE", f"/flow_runs/{run_id}")


def test_ui_escapes_markup_in_column_names(up, page, shop):
    """The column name `MARKUP` appears in the logs of both runs and in the error message of the failed run."""
    shop.edit_log(lambda log: log.rename({"user_id": MARKUP}).drop("time"))
    overrides = [f"data.user={json.dumps(MARKUP)}"]
    runs = []
    # Run sequentially: a queued run logs each submission attempt, and the UI loads only the first log page.
    for run_overrides, expected_state in ((overrides, "Completed"), (["data.user=absent"], "Failed")):
        run = up.start_deployment(
            "recommend/nightly", config=str(shop.config), overrides=run_overrides, until="ingest"
        )
        assert up.wait_for_run(run)["name"] == expected_state
        runs.append(run)
    for run in runs:
        page.goto(f"runs/flow-run/{run['id']}?tab=Logs")
        expect(page.get_by_role("tabpanel")).to_contain_text(MARKUP)
        assert page.locator("#injected, a[href$=here]").count() == 0
    page.get_by_role("tab", name="Details").click()
    expect(page.get_by_role("tabpanel")).to_contain_text(MARKUP)
    assert page.locator("#injected, a[href$=here]").count() == 0


def test_rollback_and_clean_deployments_update_releases(up, shop):
    first = shop.run_pipeline().release
    shop.run_pipeline("k=3")
    shop.run_pipeline("k=4")
    config = str(shop.config)
    assert (
        up.wait_for_run(up.start_deployment("rollback/rollback", config=config, to="1"))["name"]
        == "Completed"
    )
    assert up.wait_for_run(up.start_deployment("clean/clean", config=config, keep=1))["name"] == "Completed"
    assert (shop.dataset.get_live_release().directory, len(shop.dataset.list_releases())) == (first, 2)


def test_prefect_deploy_all_registers_runnable_deployments(up, shop):
    """Deployment names are prefixed with `own-`, so that those of the `up` fixture are not overwritten."""
    project = yaml.safe_load((ROOT / "prefect.yaml").read_text())
    for deployment in project["deployments"]:
        deployment.update(name=f"own-{deployment['name']}", paused=True)
    (shop.directory / "prefect.yaml").write_text(yaml.safe_dump(project))
    shop.config.rename(shop.directory / "recmodels.toml")
    result = up.run_command(
        "prefect", "--no-prompt", "deploy", "--all", cwd=shop.directory, PWD=str(shop.directory)
    )
    assert result.stdout.count("successfully created") == len(project["deployments"])
    assert up.wait_for_run(up.start_deployment("recommend/own-nightly"))["name"] == "Completed"
    assert shop.dataset.get_live_release().is_intact()


def test_server_disables_telemetry_and_restricts_cors(up):
    server = up.call_api("GET", "/admin/settings")["server"]
    assert server["analytics_enabled"] is False
    assert server["api"]["cors_allowed_origins"] == f"{up.address},http://localhost:{up.port}"


def test_second_up_reports_port_or_home_in_use(up, shop):
    command = ("recmodels", "up", "--config", shop.config)
    assert "is not free" in run_command(*command, f"--port={up.port}").stderr
    assert (
        "its own PREFECT_HOME"
        in run_command(*command, f"--port={find_free_port()}", PREFECT_HOME=str(up.home)).stderr
    )


def test_documented_alert_sends_failure_message(prefect_api, shop):
    received = []

    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

    automation = re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / "deployments.md").read_text(), re.S)[1]
    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        url, server.timeout = f"http://127.0.0.1:{server.server_port}", 120
        block = CustomWebhookNotificationBlock(name="alert", url=url, json_data={"text": "{{body}}"})
        (shop.directory / "alert.yaml").write_text(automation.replace("BLOCK_ID", str(block.save("alert"))))
        prefect_api.run_command(
            "prefect", "automation", "create", "--from-file", shop.directory / "alert.yaml"
        )
        (created,) = prefect_api.call_api("POST", "/automations/filter")
        prefect_api.start_deployment("recommend/nightly", sources=["never-came.csv"])
        server.handle_request()
        prefect_api.call_api("DELETE", f"/automations/{created['id']}")
    assert "never-came.csv: no such file" in received[0]
