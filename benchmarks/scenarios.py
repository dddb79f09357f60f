"""The quality and the cost of the scenarios, with default settings.

python -m benchmarks.scenarios quality [ROW...]    test NDCG on the frozen splits
python -m benchmarks.scenarios pages LOG           concentration and samples of `similar-items`
python -m benchmarks.scenarios time LOG|long|wide  the main list alone, and with the six other types
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.commands import measure_command
from benchmarks.scale import SIZES, generate_project
from benchmarks.splits import ALL_POSITIVE, get_split_directory
from recmodels.evaluation.significance import Estimate, estimate_mean
from recmodels.pipeline.graph import run_pipeline
from recmodels.ranking.metrics import compute_user_metrics
from recmodels.scenarios.registry import SCENARIO_TYPES
from recmodels.settings import Settings

PAGE_COUNT = 30


@dataclass(frozen=True)
class Row:
    split: str
    k: int
    overrides: tuple[str, ...]
    type: str | None = None
    """None scores the main list."""


ROWS = {
    "retail-together": Row("retail-together", 10, (), "bought-together"),
    "retail-basket": Row("retail-basket", 10, ("horizon=14d", "lists.keep_seen=true")),
    "retail-audience": Row("retail-basket", 50, ("horizon=14d",), "audience"),
    "retail-reorder": Row("retail-basket", 10, ("horizon=14d",), "buy-again"),
    "tafeng-basket": Row("tafeng-basket", 10, ("split.kind=last", "lists.keep_seen=true")),
    "tmall-buy": Row("tmall-buy", 20, ("horizon=30d", 'data.target_events=["buy"]')),
    "beauty-cold": Row("beauty-cold", 20, ("split.kind=random",), "cold-start"),
}


def compute_lists(source: Path, row: Row, directory: Path, label: str) -> pl.DataFrame:
    output, catalogue = directory / f"{label}.parquet", source.with_name("catalogue.parquet")
    prefix = "scenarios.measured." if row.type else ""
    overrides = ["publish=false", *row.overrides, f"{prefix}k={row.k}", f"{prefix}output={output}"]
    overrides += [f"{prefix}type={row.type}"] if row.type else []
    overrides += [f"data.catalogue={catalogue}"] if catalogue.exists() else []
    print(run_pipeline(Settings.load(None, overrides, sources=[source], lake=directory / "lake")).summary)
    return pl.read_parquet(output)


def score_lists(lists: pl.DataFrame, split: Path, k: int) -> Estimate:
    """Mean NDCG over the keys of the test part. With `queries.parquet`, each test basket is a key."""
    if (split / "queries.parquet").exists():
        lists = pl.read_parquet(split / "queries.parquet").join(lists, "similar_to").drop("similar_to")
    key = lists.columns[0]
    targets = pl.read_parquet(split / "test.parquet").select("user_id", "item_id").unique()
    keys = targets.group_by(key).len().with_row_index()
    hits = lists.join(targets, targets.columns, "semi").join(keys, key)
    is_hit = np.zeros((len(keys), k), bool)
    is_hit[hits["index"].to_numpy(), hits["rank"].to_numpy() - 1] = True
    return estimate_mean(compute_user_metrics(is_hit, keys["len"].to_numpy(), k)["ndcg"])


def measure_quality(names: list[str], directory: Path) -> None:
    for name in names or ROWS:
        row, split = ROWS[name], get_split_directory(ROWS[name].split)
        row = Row(row.split, row.k, (ALL_POSITIVE, *row.overrides), row.type)
        lists = compute_lists(split / "train.parquet", row, directory, name)
        print(f"{name}: NDCG@{row.k} {score_lists(lists, split, row.k)}", flush=True)


def describe_pages(source: Path, word: str, directory: Path) -> None:
    lists = compute_lists(source, Row("", 10, (), "similar-items"), directory, "pages")
    catalogue = next((directory / "lake" / "artifacts").glob("*/catalogue/catalogue.parquet"))
    titles = pl.read_parquet(catalogue).select(similar_to="item_id", page="title")
    pages = (
        lists.join(titles, "similar_to", "left")
        .group_by("similar_to", "page")
        .agg("title")
        .sort("similar_to")
    )
    title, count = lists.group_by("item_id", "title").len().sort("len").select("title", "len").row(-1)
    print(f"{title} is on the most pages: {count} of {len(pages)} ({count / len(pages):.1%})")
    other_pages = pages.remove(pl.col("page").str.contains(word, literal=True))
    has_word = other_pages["title"].list.eval(pl.element().str.contains(word, literal=True)).list.any()
    print(f"{has_word.mean():.1%} of the pages of other items list a title with {word}")
    for _, page, listed_titles in pages.sample(PAGE_COUNT, seed=0).rows():
        print(f"{page}: {'; '.join(map(str, listed_titles[:5]))}")


def measure_time(source: str, directory: Path, reuse_lake: bool) -> None:
    arguments = ["--config", generate_project(source, directory)] if source in SIZES else [source]
    lake = directory / "lake"
    main_seconds, peak = measure_command(
        "run", *arguments, "--lake", lake, "--output", directory / "main.parquet"
    )
    print(f"The main list took {main_seconds:.0f} s and {peak:.1f} GB.", flush=True)
    known_keys = {file.name for file in (lake / "keys").glob("*.json")}
    for name in sorted(SCENARIO_TYPES.keys() - {"personalized"}):
        arguments += [
            f"--set=scenarios.{name}.type={name}",
            f"--set=scenarios.{name}.output={directory / name}.parquet",
        ]
    lake, output = (lake, "main.parquet") if reuse_lake else (directory / "second-lake", "second.parquet")
    seconds, peak = measure_command("run", *arguments, "--lake", lake, "--output", directory / output)
    seconds += main_seconds * reuse_lake
    print(f"All seven took {seconds:.0f} s and {peak:.1f} GB: {seconds / main_seconds:.2f}x.")
    for file in sorted(file for file in (lake / "keys").glob("*.json") if file.name not in known_keys):
        manifest = json.loads(file.read_text())
        kind, spec, *_ = *manifest["settings"], None
        if kind == "scenario" or (isinstance(spec, dict) and "lists" in spec):
            label = f"{manifest['stage']} {spec}" if kind == "scenario" else f"rank {spec['type']}"
            print(f"  {label:30}{manifest['seconds']:7.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=("quality", "pages", "time"))
    parser.add_argument("arguments", nargs="*", metavar="ARGUMENT")
    parser.add_argument("--word", default="CHRISTMAS", help="a word in the titles of seasonal items")
    parser.add_argument(
        "--directory", type=Path, help="keeps the lake and the lists (default: a temporary one)"
    )
    parser.add_argument(
        "--reuse-lake", action="store_true", help="add the other types to the first run's lake"
    )
    args = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        directory = (args.directory or Path(temporary_directory)).absolute()
        if args.benchmark == "quality":
            measure_quality(args.arguments, directory)
        elif args.benchmark == "pages":
            describe_pages(Path(args.arguments[0]), args.word, directory)
        else:
            measure_time(args.arguments[0], directory, args.reuse_lake)


if __name__ == "__main__":
    main()
