"""Time `sasrec` and RecTools' SASRec side by side: to the best NDCG on video-next, and an epoch on ml-1m-last.

python -m benchmarks.sequence [--only quality|epoch] [--threads 2] [--peer-seconds 900] [--user-share 1]

The peer stops at its best epoch on the test set, which flatters it. `sasrec` selects its epochs on a validation
part and then fits all events, and both fits count towards its time. No time includes imports or the test lists.
"""

import argparse
import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
import torch

from benchmarks.peers.common import K
from benchmarks.speed import BENCHMARKS_DIRECTORY, get_interpreter
from benchmarks.splits import get_split_directory
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log
from recmodels.data.split import SplitSettings, split_log
from recmodels.models.sequence.sasrec import SASRec
from recmodels.models.sequence.settings import SASRecSettings
from recmodels.numerics.memory import retain_freed_memory
from recmodels.ranking.metrics import compute_metrics
from recmodels.ranking.model import FitContext
from recmodels.training.selection import validate_model

HORIZON_DAYS = 60
SHORT_LENGTH, LONG_LENGTH = 20, 200
"""The peer pads every history to this length. On video-next, the short one holds nearly all events."""


def read_log(split: str, part: str, user_share: float = 1) -> Log:
    frame = pl.read_parquet(get_split_directory(split) / f"{part}.parquet")
    frame = frame.filter(pl.col("user_id").hash() % 1000 < 1000 * user_share)
    return Log.from_frame(frame.select("user_id", "item_id", time="timestamp"))


def measure_call(function: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    start, cpu_start = time.perf_counter(), time.process_time()
    with retain_freed_memory():  # as every stage of a run does
        result = function()
    return result, {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}


def train_peer(log: Log, **arguments: Any) -> list[dict[str, Any]]:
    columns = {f"{name}s": log.events[name].to_physical().to_numpy() for name in ("user", "item", "time")}
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(torch.get_num_threads()))
    with TemporaryDirectory() as directory:
        data_path, result_path = Path(directory, "data.npz"), Path(directory, "result.json")
        np.savez(data_path, **columns, **arguments)
        module = "benchmarks.peers.run_rectools_sasrec"
        process = subprocess.run(
            [get_interpreter("rectools"), "-m", module, "train", data_path, result_path],
            cwd=BENCHMARKS_DIRECTORY.parent,
            env=os.environ | threads,
            capture_output=True,
            text=True,
        )
        if process.returncode:
            raise SystemExit(f"RecTools exited with code {process.returncode}:\n{process.stderr}")
        return json.loads(result_path.read_text())["epochs"]


def print_row(name: str, cost: dict[str, float], baseline: dict[str, float], detail: str) -> None:
    cells = (
        f"{cost[key]:7.1f} {key} {cost[key] / baseline[key]:5.1f}x" for key in ("seconds", "cpu_seconds")
    )
    print(f"  {name:10}", *cells, detail, flush=True)


def compare_quality(peer_seconds: float, seed: int) -> None:
    log = read_log("video-next", "train")
    test = HoldoutSet.from_logs(log, read_log("video-next", "test"), log.ids)
    split = split_log(log, SplitSettings(kind="time", test=0), seed)
    validation = HoldoutSet.from_logs(split.train, split.validation, split.train.ids)

    def fit_log(settings: SASRecSettings, train: Log, holdout: HoldoutSet | None) -> SASRec:
        context = FitContext(train.to_histories(), validation=holdout, horizon_days=HORIZON_DAYS, seed=seed)
        result = SASRec.fit(settings, context)
        return SASRec(settings.model_copy(update=result.selected_settings), result.state)

    model, cost = measure_call(
        lambda: fit_log(fit_log(SASRecSettings(), split.train, validation).settings, log, None)
    )
    print("Training to the best NDCG@20 on video-next")
    print_row("sasrec", cost, cost, f"NDCG {validate_model(model, test)['ndcg']:.4f}")
    if peer_seconds:
        epochs = train_peer(
            log,
            length=SHORT_LENGTH,
            max_epochs=200,
            max_seconds=peer_seconds,
            query_users=test.histories.users,
        )
        curve = [compute_metrics(np.array(epoch["lists"]), test, [K])[K]["ndcg"] for epoch in epochs]
        best = int(np.argmax(curve))
        print_row(
            "RecTools", epochs[best], cost, f"NDCG {curve[best]:.4f} at epoch {best + 1} of {len(curve)}"
        )


def compare_epochs(user_share: float) -> None:
    log = read_log("ml-1m-last", "train", user_share)
    settings = SASRecSettings(epochs=1, forecast=False, horizon_share=0)
    _, cost = measure_call(lambda: SASRec.fit(settings, FitContext(log.to_histories())))
    print("The first epoch on ml-1m-last, with its preparation")
    print_row("sasrec", cost, cost, f"{(log.lengths - 1).sum():,} targets")
    (epoch,) = train_peer(log, length=LONG_LENGTH, max_epochs=1, max_seconds=np.inf, query_users=[])
    print_row("RecTools", epoch, cost, f"{(log.lengths - 1).clip(max=LONG_LENGTH).sum():,} targets")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=("quality", "epoch"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0, help="the seed of sasrec on video-next")
    parser.add_argument("--peer-seconds", type=float, default=900, help="the peer's CPU limit on video-next")
    parser.add_argument("--user-share", type=float, default=1, help="the fraction of ml-1m-last to train on")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    if args.only != "epoch":
        compare_quality(args.peer_seconds, args.seed)
    if args.only != "quality":
        compare_epochs(args.user_share)


if __name__ == "__main__":
    main()
