"""Measure the query latency of a release, and the NDCG of folded-in users.

python -m benchmarks.serving speed [--log SPLITS/gowalla/train.parquet] [--model blend] [--lake DIR]
python -m benchmarks.serving fold-in SPLITS [--split video] [--model blend] [--model lightgcn]

SPLITS is a directory of frozen splits, each with `train.parquet` and `test.parquet`. Without `--log`, the speed
test generates a log of Gowalla's size. With `--lake`, a second call reuses the fits.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import recmodels
from benchmarks.splits import ALL_POSITIVE, get_split_kind
from recmodels.data.demo import generate_shop
from recmodels.evaluation.significance import estimate_paired_difference
from recmodels.gate import LiveRelease
from recmodels.pipeline.graph import run_pipeline
from recmodels.serving.recommender import Recommender
from recmodels.settings import Settings
from recmodels.sources.ingest import read_log

GOWALLA = {"users": 29_858, "items": 40_981, "events": 1_027_370}
SPLITS = ("video", "ml-100k")
EXCLUDED_FRACTION = 0.1
CALL_COUNT, COMMAND_COUNT = 200, 5


def fit_and_publish(
    log: Path, name: str, model: str, args: argparse.Namespace, *overrides: str
) -> Recommender:
    all_overrides = [
        f"models={json.dumps([model])}",
        "split.test=0",
        "warm_start=false",
        *overrides,
        *args.set,
    ]
    settings = Settings.load(None, all_overrides, sources=[str(log)], name=name, lake=str(args.lake))
    run_pipeline(settings, force=True)
    return recmodels.load(args.lake, name)


def measure_speed(args: argparse.Namespace) -> None:
    log = args.log or args.lake / "generated.parquet"
    if not args.log:
        sizes = {name: round(size * args.scale) for name, size in GOWALLA.items()}
        generate_shop(**sizes)[0].write_parquet(log)
    for model in args.model:
        time_release(fit_and_publish(log, f"speed-{model}", model, args), args.lake, f"speed-{model}")


def time_release(release: Recommender, lake: Path, name: str) -> None:
    log = release.bundle.log
    users = log.ids.users.sample(CALL_COUNT, with_replacement=True, seed=0).to_list()
    user_items = log.to_frame().filter(pl.col("user_id").is_in(users)).group_by("user_id").agg("item_id")
    histories = dict(user_items.rows())
    command = [
        str(Path(sys.executable).with_name("recmodels")),
        "recommend",
        f"--lake={lake}",
        f"--name={name}",
    ]
    print(f"{release.model}: {len(log.ids.users):,} users, {len(log.ids.items):,} items, {len(log):,} events")
    print_latency("one stored list", 5, users, release.recommend)
    print_latency("a fold-in", 20, users, lambda user: release.recommend_for(histories[user]))
    print_latency(
        "recmodels recommend USER",
        1500,
        users[:COMMAND_COUNT],
        lambda user: subprocess.run([*command, "--", user], check=True, stdout=subprocess.DEVNULL),
    )


def print_latency(label: str, goal_ms: int, users: Sequence[str], run_query: Callable[[str], object]) -> None:
    run_query(users[0])  # the first call loads the model
    latencies_ms = []
    for user in users:
        start = time.perf_counter()
        run_query(user)
        latencies_ms.append(1000 * (time.perf_counter() - start))
    median, p95 = np.quantile(latencies_ms, [0.5, 0.95])
    print(f"  {label:26}median {median:7.1f} ms, 95th percentile {p95:7.1f} ms (goal: under {goal_ms} ms)")


def measure_fold_in(args: argparse.Namespace) -> None:
    print("split     model         users  trained on  folded in  ratio  95% interval (goal: 0.90)")
    for split in args.split or SPLITS:
        train_path, subset_path = args.splits / split / "train.parquet", args.lake / f"{split}-rest.parquet"
        train, test = read_log([train_path]), read_log([train_path.with_name("test.parquet")])
        users = test.ids.users.sample(fraction=EXCLUDED_FRACTION, seed=args.seed)
        is_excluded = pl.col("user_id").is_in(users.implode())
        pl.read_parquet(train_path).remove(is_excluded).write_parquet(subset_path)
        for model in args.model:
            split_override = f"split.kind={get_split_kind(split)}"
            full_release = fit_and_publish(
                train_path, f"{split}-{model}", model, args, split_override, ALL_POSITIVE
            )
            subset_release = fit_and_publish(
                subset_path, f"{split}-rest-{model}", model, args, split_override, ALL_POSITIVE
            )
            future = test.filter_events(test.to_frame().select(is_excluded).to_series())
            trained_ndcg, fold_in_ndcg = (
                LiveRelease(train, lists, full_release.k).compute_list_metrics(future)["ndcg"]
                for lists in (
                    full_release.recommend(users),
                    subset_release.recommend_for(train.to_frame().filter(is_excluded)),
                )
            )
            difference = estimate_paired_difference(fold_in_ndcg, trained_ndcg)
            ratio, low, high = (
                1 + value / trained_ndcg.mean()
                for value in (difference.mean, difference.low, difference.high)
            )
            columns = f"{trained_ndcg.mean():10.4f} {fold_in_ndcg.mean():10.4f} {ratio:6.3f}  {low:.3f} to {high:.3f}"
            print(f"{split:9} {model:12} {len(trained_ndcg):6,}  {columns}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    speed_parser, fold_in_parser = commands.add_parser("speed"), commands.add_parser("fold-in")
    speed_parser.add_argument("--log", type=Path)
    speed_parser.add_argument(
        "--scale", type=float, default=1, help="the generated log's size, relative to Gowalla's"
    )
    fold_in_parser.add_argument("splits", type=Path)
    fold_in_parser.add_argument("--split", action="append", help=f"by default {' and '.join(SPLITS)}")
    fold_in_parser.add_argument(
        "--seed", type=int, default=0, help="selects the users to exclude from training"
    )
    for command, handler in ((speed_parser, measure_speed), (fold_in_parser, measure_fold_in)):
        command.add_argument("--model", action="append", help="by default blend (repeatable)")
        command.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
        command.add_argument("--lake", type=Path)
        command.set_defaults(handler=handler)
    args = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        args.model, args.lake = args.model or ["blend"], args.lake or Path(temporary_directory)
        args.lake.mkdir(parents=True, exist_ok=True)
        args.handler(args)


if __name__ == "__main__":
    main()
