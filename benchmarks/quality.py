"""Test recall and NDCG of `recmodels run` on a split's train part, with a new lake for each seed.

python -m benchmarks.quality SPLIT... [--seeds 3] [--members] [--ablate] [--keep DIRECTORY]
    [--baseline EXECUTABLE] [-- FLAGS OF recmodels run]

A SPLIT is a frozen one, or `FILE@DATE+DAYS`: a raw log before that date, tested on the days after it.
The interval is over users, of each user's mean over the seeds.
"""

import argparse
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.commands import measure_command, read_stage_seconds
from benchmarks.splits import (
    get_list_length,
    get_split_directory,
    get_split_kind,
    list_split_overrides,
    load_split,
)
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log, find_indices
from recmodels.data.settings import DataSettings
from recmodels.evaluation.significance import estimate_mean, estimate_paired_difference
from recmodels.models.blend.model import BlendSettings
from recmodels.pipeline.graph import run_pipeline
from recmodels.ranking.metrics import compute_user_metrics, find_hits
from recmodels.settings import Settings
from recmodels.sources.ingest import read_log


def write_date_split(split: str, directory: Path) -> Path:
    source, _, period = split.rpartition("@")
    date, days = period.split("+")
    start = datetime.fromisoformat(date).replace(tzinfo=UTC)
    events = read_log([source], DataSettings(negative_feedback=False, returns="drop")).to_frame()
    events.filter(pl.col("time") < start).write_parquet(directory / "train.parquet")
    is_test = pl.col("time").is_between(start, start + timedelta(days=int(days)), "left")
    events.filter(is_test).write_parquet(directory / "test.parquet")
    return directory


def score_lists(lists: Path, train: Log, test: HoldoutSet, k: int = 20) -> tuple[np.ndarray, np.ndarray]:
    """Each test user's recall and NDCG."""
    rows, table = pl.read_parquet(lists).filter(pl.col("rank") <= k), np.full((len(train.ids.users), k), -1)
    table[find_indices(rows["user_id"], train.ids.users), rows["rank"] - 1] = find_indices(
        rows["item_id"], train.ids.items
    )
    values = compute_user_metrics(find_hits(test.targets, table[test.histories.users]), test.target_counts, k)
    return values["recall"], values["ndcg"]


def build_variants(members: bool, ablate: bool) -> dict[str, list[str]]:
    """The setting overrides of each comparison run, by label."""
    names, variants = BlendSettings().members, {}
    if members:
        variants |= {f"{name} alone": [f"models={name}"] for name in (*names, "trending")}
    if ablate:
        remaining = {name: [other for other in names if other != name] for name in names}
        variants |= {
            f"without {name}": ["models=blend", f"blend.members={remaining[name]}"] for name in names
        }
        variants["without signals"] = ["models=blend", "blend.signals=false"]
    return variants


def measure_split(split: str, args: argparse.Namespace, flags: list[str], temporary_directory: Path) -> None:
    directory = write_date_split(split, temporary_directory) if "@" in split else get_split_directory(split)
    (train, test), source, kind = load_split(directory), directory / "train.parquet", get_split_kind(split)
    costs, seeds, k, task_overrides = [], [], get_list_length(split), list_split_overrides(split, directory)
    task_flags = [f"--set={override}" for override in task_overrides]
    for seed in range(args.seeds):
        lists = (args.keep or temporary_directory) / f"{Path(split).name}-{seed}.parquet"
        locations = [
            source,
            "--lake",
            temporary_directory / f"lake-{seed}",
            "--output",
            lists,
        ]
        costs.append(measure_command("run", *locations, f"--set=seed={seed}", *task_flags, *flags))
        seeds.append(score_lists(lists, train, test, k))
    (recall, ndcg), (seconds, peak) = np.mean(seeds, 0), np.median(costs, 0)
    refit_seconds = sum(
        seconds
        for name, seconds in read_stage_seconds(temporary_directory / "lake-0").items()
        if name.startswith("refit")
    )
    cost = (
        f"{seconds:.0f} s and {peak:.1f} GB (median); the first seed's final fit took {refit_seconds:.0f} s"
    )
    print(f"{split}: Recall {estimate_mean(recall)}, NDCG {estimate_mean(ndcg)}; {cost}", flush=True)
    if args.baseline:
        lists, lake = temporary_directory / "baseline.parquet", temporary_directory / "baseline-lake"
        baseline_flags = source, "--split", kind, "--lake", lake, "--output", lists, *flags
        seconds, peak = measure_command("run", *baseline_flags, executable=args.baseline)
        baseline_ndcg = estimate_mean(score_lists(lists, train, test, k)[1])
        print(f"  baseline, one seed: NDCG {baseline_ndcg}; {seconds:.0f} s and {peak:.1f} GB", flush=True)

    # Variants reuse the fits in the first seed's lake, and are compared with that seed.
    locations = {
        "sources": [source],
        "lake": temporary_directory / "lake-0",
        "output": temporary_directory / "trial.parquet",
    }
    for label, overrides in build_variants(args.members, args.ablate).items():
        run_pipeline(Settings.load(None, ["publish=false", *task_overrides, *overrides], **locations))
        _, other = score_lists(locations["output"], train, test, k)
        print(
            f"  {label:22}NDCG {other.mean():.4f}; difference: {estimate_paired_difference(other, seeds[0][1])}",
            flush=True,
        )


def main() -> None:
    arguments, flags = sys.argv[1:], []
    if "--" in arguments:
        arguments, flags = arguments[: arguments.index("--")], arguments[arguments.index("--") + 1 :]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("splits", nargs="+", metavar="SPLIT")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--members", action="store_true", help="also score each member of the blend alone")
    parser.add_argument("--ablate", action="store_true", help="also score the blend without each member")
    parser.add_argument(
        "--keep", type=Path, metavar="DIRECTORY", help="the directory for the default runs' lists"
    )
    parser.add_argument(
        "--baseline", type=Path, metavar="EXECUTABLE", help="also run this `recmodels` of 0.1.0"
    )
    args = parser.parse_args(arguments)
    for split in args.splits:
        with TemporaryDirectory() as temporary_directory:
            measure_split(split, args, flags, Path(temporary_directory))


if __name__ == "__main__":
    main()
