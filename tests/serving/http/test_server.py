"""Switching releases, and the `serve` process."""

import json
import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import polars as pl
import pytest

import recmodels
from recmodels.lake.releases import Dataset
from recmodels.serving.http import watcher as watcher_module
from recmodels.serving.http.watcher import ReleaseWatcher
from tests.server import start_server
from tests.shop import ROOT, SCRIPTS, find_free_port, wait_until

USER = "user-7"


def test_no_request_fails_through_publish_rollback_and_clean(project):
    project.run_pipeline()
    items_by_release, stop = {}, Event()

    def send_requests(client, method, path, body):
        responses = []
        while not stop.wait(0.02):
            responses.append(client.request(method, path, json=body))
        return responses

    def wait_for_live_release(client):
        release = recmodels.load(project.lake)
        items_by_release[release.release] = release.recommend(USER)["item_id"].to_list()
        wait_until(lambda: client.get("/health").json() == {"status": "ok", "release": release.release})

    with start_server(f"--lake={project.lake}") as client, ThreadPoolExecutor() as executor:
        requests = [
            ("GET", f"/v1/lists/main/{USER}", None),
            ("POST", "/v1/recommend", {"user_id": USER, "filters": {"deny": []}}),
        ]
        futures = [executor.submit(send_requests, client, *request) for request in requests]
        try:
            wait_for_live_release(client)
            for command in (
                "run --config shop.toml --k 4",
                "rollback",
                "run --config shop.toml --k 5",
                "clean --keep 1",
            ):
                project.run_cli(command)
                wait_for_live_release(client)
        finally:
            stop.set()
        with socket.create_connection((client.base_url.host, client.base_url.port), timeout=60) as connection:
            connection.sendall(b"GET /health HTTP/1.1\r\nName: ".ljust(1_000_001, b"x"))
            assert b"headers: the limit" in connection.recv(1000)
        for future in futures:
            bodies = [response.raise_for_status().json() for response in future.result()]
            assert len({body["release"] for body in bodies}) >= 2
            assert all(
                [entry["item_id"] for entry in body["items"]] == items_by_release[body["release"]]
                for body in bodies
            )


def test_release_of_format_1_is_served():
    snapshot = ReleaseWatcher(Dataset(ROOT / "tests" / "serving" / "format-1", "shop")).snapshot
    user_id, item_id = pl.read_parquet(snapshot.release.lists).row(0)[:2]
    assert json.loads(snapshot.find_stored_list("main", user_id, 1))["items"][0]["item_id"] == item_id


def test_corrupt_release_is_not_served_until_it_is_repaired(project, monkeypatch):
    project.run_pipeline()
    watcher = ReleaseWatcher(project.dataset)
    first, (second,) = watcher.snapshot.release, project.publish_days(1)
    content = second.lists.read_bytes()
    pl.read_parquet(second.lists).head(1).write_parquet(second.lists)
    for _ in range(2):
        assert not watcher.refresh_snapshot()
        assert (watcher.snapshot.release, watcher.is_stale, watcher.failure_count) == (first, True, 1)
    second.lists.write_bytes(content)
    monkeypatch.setattr(watcher_module, "RETRY_SECONDS", 0)
    assert watcher.refresh_snapshot()
    assert (watcher.snapshot.release, watcher.is_stale) == (second, False)
    (project.dataset.directory / "live.json").write_text("{")
    assert not watcher.refresh_snapshot()
    assert (watcher.snapshot.release, watcher.is_stale) == (second, True)


@pytest.mark.parametrize("is_pointer_corrupt", [False, True])
def test_erased_user_is_dropped(project, is_pointer_corrupt):
    project.run_pipeline()
    watcher = ReleaseWatcher(project.dataset)
    assert watcher.snapshot.find_stored_list("main", USER, None)
    project.run_cli(f"forget {USER}")
    if is_pointer_corrupt:
        (project.dataset.directory / "live.json").write_text("{")
    assert watcher.refresh_snapshot()
    assert watcher.snapshot.find_stored_list("main", USER, None) is None
    assert watcher.snapshot.find_stored_list("main", "user-8", None)


@pytest.mark.parametrize(
    ("host", "token", "message"),
    [
        ("0.0.0.0", "", "a token is required"),
        ("::", " ", "a token is required"),
        ("127.0.0.1", "short", "at least 16"),
    ],
)
def test_host_without_token_is_refused(project, monkeypatch, host, token, message):
    monkeypatch.setenv("RECMODELS_TOKEN", token)
    # The project has no release, so nothing can be bound even if the check were missing.
    assert message in project.run_cli(f"serve --host {host}", exit_code=1)


def test_used_port_is_reported(project):
    project.run_pipeline()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"cannot listen on host '127.0.0.1', port {port}" in project.run_cli(
            f"serve --port {port}", exit_code=1
        )


def test_documented_example_runs(project):
    project.run_pipeline()
    example = re.search(r"```sh\n(.*?)```", (ROOT / "docs" / "http.md").read_text(), re.DOTALL)[1]
    script = (
        example.replace("8000", str(find_free_port())).replace("\ncurl", "\necho; curl --fail")
        + "kill $!; wait"
    )
    variables = os.environ | {"PATH": f"{SCRIPTS}:{os.environ['PATH']}", "no_proxy": "*"}
    options = {
        "cwd": project.directory,
        "env": variables,
        "stdout": subprocess.PIPE,
        "start_new_session": True,
    }
    with subprocess.Popen(["bash", "-c", script], **options) as process:
        try:
            health, *bodies = map(json.loads, process.communicate(timeout=300)[0].strip().splitlines())
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    assert health["status"] == "ok"
    assert len(bodies) == example.count("/v1/")
    assert all(body["items"] and body["release"] == health["release"] for body in bodies)
