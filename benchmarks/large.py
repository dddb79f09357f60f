"""A default run on a large generated log, beside `item-knn` and implicit's ALS.

python -m benchmarks.large wide|long [--only run|peers|search] [--directory DIRECTORY] [--set KEY=VALUE]

run      the complete command, with the time of each stage and the recall of its approximate search
peers    test NDCG of the run's models, `item-knn` and ALS on the same users, and the time of implicit's lists
search   top 20 for all users from the vectors of ALS, by approximate search, beside exact search

Each part needs the files that the earlier ones left in DIRECTORY.
"""

import argparse
import json
import resource
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from benchmarks.commands import measure_command, read_stage_seconds
from benchmarks.scale import generate_project
from benchmarks.speed import BENCHMARKS_DIRECTORY, get_interpreter
from recmodels.data.histories import Array, Histories
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log
from recmodels.evaluation.evaluator import build_test_holdout
from recmodels.evaluation.leaderboard import format_leaderboard
from recmodels.evaluation.significance import estimate_mean
from recmodels.models.neighbours.item_knn import ItemKNN, ItemKNNSettings
from recmodels.pipeline.graph import run_pipeline
from recmodels.pipeline.model_selection import fitting
from recmodels.pipeline.run import Run
from recmodels.ranking.embedding import EmbeddingModel
from recmodels.ranking.filters import ItemFilter
from recmodels.ranking.metrics import compute_user_metrics, find_hits
from recmodels.ranking.model import FitContext, FitResult
from recmodels.ranking.retrieval import rank_exactly, rank_items
from recmodels.ranking.settings import ModelSettings
from recmodels.settings import Settings

K, MAX_COMPARED_USERS = 20, 10_000


class StoredVectors(EmbeddingModel[ModelSettings]):
    @classmethod
    def fit(cls, settings: ModelSettings, context: FitContext) -> FitResult:
        raise NotImplementedError("the vectors come from a peer")

    def embed_users(self, histories: Histories) -> Tensor:
        return self.state["user_vectors"][self.to_device(histories.users).long()]


def format_ndcg(lists: Array, holdout: HoldoutSet) -> str:
    metrics = compute_user_metrics(find_hits(holdout.targets, lists), holdout.target_counts, K)
    return str(estimate_mean(metrics["ndcg"]))


def load_parts(settings: Settings) -> list[Log]:
    run = Run(settings, "cpu")
    split = fitting.split_data(run, fitting.ingest_data(run))
    return [Log.load(split.directory / part) for part in ("train", "validation", "test")]


def time_run(config: Path, settings: Settings, overrides: list[str]) -> None:
    flags = (f"--set={override}" for override in overrides)
    seconds, peak_gigabytes = measure_command("run", "--config", config, "--lake", settings.lake, *flags)
    print(f"The run took {seconds:.0f} s and {peak_gigabytes:.1f} GB.")
    for name, total_seconds in read_stage_seconds(settings.lake).most_common():
        print(f"  {name:24}{total_seconds:7.0f} s")
    for file in (settings.lake / "keys").glob("recommend-*.json"):
        for recall, candidate_count in json.loads(file.read_text())["facts"].get("searches", ()):
            print(f"A shard's search had recall {recall:.3f} with {candidate_count} candidates per source.")
    print(run_pipeline(settings, until="evaluate").summary)


def compare_peers(settings: Settings, directory: Path) -> None:
    results = run_pipeline(settings, until="evaluate").results
    assert results[0].test
    print(format_leaderboard(results, winner=""))
    train, validation, test = load_parts(settings)
    holdout, histories = build_test_holdout(train, validation, test, keep_seen=False), train.to_histories()
    assert holdout
    holdout = holdout.sample(len(results[0].test.users))
    item_knn = ItemKNN(ItemKNNSettings(), ItemKNN.fit(ItemKNNSettings(), FitContext(histories)).state)
    print(f"item-knn: test NDCG {format_ndcg(rank_items(item_knn, holdout.histories, K)[0], holdout)}")
    sp.save_npz(directory / "train.npz", histories.to_matrix(), compressed=False)
    sp.save_npz(directory / "histories.npz", holdout.histories.to_matrix())
    command = [get_interpreter("implicit"), "-m", "benchmarks.peers.run_implicit", directory]
    subprocess.run(command, cwd=BENCHMARKS_DIRECTORY.parent, check=True)
    als = np.load(directory / "als.npz")
    cost = "fit {:.0f} s, lists for all users {:.0f} s, {:.1f} GB".format(
        *als["seconds"], als["peak_gigabytes"]
    )
    print(f"ALS: test NDCG {format_ndcg(als['lists'], holdout)}; {cost}")


def time_search(settings: Settings, directory: Path) -> None:
    (train, validation, test), als = load_parts(settings), np.load(directory / "als.npz")
    model = StoredVectors(ModelSettings(), {name: als[name] for name in ("user_vectors", "item_vectors")})
    histories, start = train.to_histories(), time.perf_counter()
    lists, _ = rank_items(model, histories, K, report_search=print)
    seconds, peak_gigabytes = time.perf_counter() - start, resource.getrusage(0).ru_maxrss * 1024 / 1e9
    print(
        f"{len(histories):,} users and {histories.item_count:,} items: {seconds:.0f} s, {peak_gigabytes:.1f} GB"
    )
    print(f"That is {seconds / als['seconds'][1]:.2f} of implicit's time.")
    holdout = HoldoutSet.from_logs(train, validation.concat(test), train.ids).sample(MAX_COMPARED_USERS)
    exact_lists, _ = rank_exactly(model, holdout.histories, K, ItemFilter())
    approximate_ndcg = format_ndcg(lists[holdout.histories.users], holdout)
    print(f"NDCG: {approximate_ndcg}; with exact search {format_ndcg(exact_lists, holdout)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("size", choices=("wide", "long"))
    parser.add_argument("--only", action="append", choices=("run", "peers", "search"))
    parser.add_argument(
        "--directory", type=Path, help="keeps the log and the lake (default: a temporary one)"
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the run"
    )
    args = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        config = generate_project(args.size, args.directory or Path(temporary_directory))
        settings = Settings.load(str(config), args.set, lake=config.with_name("lake"))
        parts = args.only or ("run", "peers", "search")
        if "run" in parts:
            time_run(config, settings, args.set)
        if "peers" in parts:
            compare_peers(settings, config.parent)
        if "search" in parts:
            time_search(settings, config.parent)


if __name__ == "__main__":
    main()
