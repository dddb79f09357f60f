"""The throughput and latency of `recmodels serve`, measured by wrk on the same machine.

python -m benchmarks.server [--items 300000] [--seconds 20] [--lake DIR]

Without a release in `--lake`, it first publishes one from a generated log. That is a blend of `biinfgcn` and
`transitions`, which a default run selects at this size, with a short training, since only its shape matters.
"""

import argparse
import json
import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import httpx
import polars as pl

import recmodels
from recmodels.data.demo import generate_shop
from recmodels.lake.releases import Dataset
from recmodels.pipeline.graph import run_pipeline
from recmodels.settings import Settings
from tests.server import start_server

REQUEST_COUNT, HISTORY_LENGTH, CONNECTION_COUNT = 2000, 20, 8
OVERRIDES = (
    "models=blend",
    'blend={members=["biinfgcn", "transitions"], users=200}',
    'biinfgcn={dimensions=64, epochs=1, similarity="dot", right_weight=0.5, trend=0, line.steps=2}',
    'split={kind="time", test=0, window_days=0.3}',
)
WRK_SCRIPT = """
local requests, index = {}, 0
function init(args)
  for line in io.lines(args[1]) do
    local path, body = line:match("(%S+) ?(.*)")
    requests[#requests + 1] = body == "" and wrk.format("GET", path)
      or wrk.format("POST", path, {["Content-Type"] = "application/json"}, body)
  end
end
function request()
  index = index % #requests + 1
  return requests[index]
end
function done(summary, latency)
  local failures = 0
  for _, count in pairs(summary.errors) do failures = failures + count end
  local rate = summary.requests / summary.duration * 1e6
  print("result", rate, latency:percentile(50) / 1000, latency:percentile(99) / 1000, failures)
end
"""


def publish_release(lake: Path, item_count: int, directory: Path) -> None:
    log, catalogue = generate_shop(users=item_count // 10, items=item_count, events=2 * item_count, days=120)
    unseen_items = catalogue["item_id"].filter(~catalogue["item_id"].is_in(log["item_id"].implode()))
    log = pl.concat([log, log.sample(len(unseen_items), seed=0).with_columns(item_id=unseen_items)])
    log.write_parquet(directory / "log.parquet")
    catalogue.write_parquet(directory / "items.parquet")
    overrides = [*OVERRIDES, f"data.catalogue={directory / 'items.parquet'}"]
    run_pipeline(Settings.load(None, overrides, sources=[directory / "log.parquet"], lake=lake))


def list_requests(lake: Path) -> dict[str, list[str]]:
    """Return the lines `PATH [BODY]` of each kind of request."""
    release = recmodels.load(lake)
    log = release.bundle.log
    print(f"{release.model}: {len(log.ids.users):,} users, {len(log.ids.items):,} items, k = {release.k}")
    users = (
        release.bundle.lists["user_id"].unique().sort().sample(REQUEST_COUNT, with_replacement=True, seed=0)
    )
    histories = (
        log.to_frame().group_by("user_id", maintain_order=True).agg(pl.col("item_id").tail(HISTORY_LENGTH))
    )
    histories = histories["item_id"].sample(REQUEST_COUNT, with_replacement=True, seed=0).to_list()
    candidates = log.ids.items.sample(100, seed=0).to_list()
    return {
        "stored lists": [f"/v1/lists/main/{quote(user, '')}" for user in users],
        "fold-in": [f"/v1/recommend {json.dumps({'history': history})}" for history in histories],
        "rerank 100": [
            f"/v1/rerank {json.dumps({'history': history, 'candidates': candidates})}"
            for history in histories
        ],
    }


def read_cpu_seconds(client: httpx.Client) -> float:
    return float(re.findall(r"^process_cpu_seconds_total (.*)", client.get("/metrics").text, re.MULTILINE)[0])


def run_wrk(
    client: httpx.Client, lines: list[str], connection_count: int, seconds: int, directory: Path
) -> str:
    script, requests = directory / "requests.lua", directory / "requests.txt"
    script.write_text(WRK_SCRIPT)
    requests.write_text("\n".join(lines))
    url, cpu_seconds = str(client.base_url), read_cpu_seconds(client)
    command = ["wrk", "-t1", f"-c{connection_count}", f"-d{seconds}s", f"-s{script}", url, "--", requests]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rate, median, p99, failure_count = map(float, re.findall(r"result\s+(.*)", output)[0].split())
    cpu_ms = 1000 * (read_cpu_seconds(client) - cpu_seconds) / (rate * seconds)
    latencies = f"median {median:5.1f} ms, p99 {p99:5.1f} ms, CPU {cpu_ms:5.2f} ms"
    return f"{rate:7,.0f} requests/s, {latencies}, {failure_count:.0f} failed"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--items", type=int, default=300_000, help="the generated catalogue's size")
    parser.add_argument("--seconds", type=int, default=20, help="the duration of each measurement")
    parser.add_argument("--lake", type=Path, help="a lake to reuse")
    args = parser.parse_args()
    with TemporaryDirectory() as name:
        directory = Path(name)
        lake = args.lake or directory / "lake"
        if not Dataset.list_all(lake):
            publish_release(lake, args.items, directory)
        requests = list_requests(lake)
        with start_server(f"--lake={lake}") as client:
            for label, connection_count, goal in (
                ("stored lists", CONNECTION_COUNT, " (goal: 3,000 requests/s, p99 under 10 ms)"),
                ("fold-in", 1, " (goal: p99 under 30 ms)"),
                ("rerank 100", 1, ""),
            ):
                result = run_wrk(client, requests[label], connection_count, args.seconds, directory)
                print(f"  {label:14}{connection_count} connections: {result}{goal}", flush=True)


if __name__ == "__main__":
    main()
