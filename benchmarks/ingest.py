"""Measure time and peak memory from a generated CSV log to item edges: `python benchmarks/ingest.py`.

The stages read and write directories, as they do in a run, and share one fresh process.
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from recmodels.data.demo import generate_shop
from recmodels.data.edges import EdgeSettings
from recmodels.data.histories import DAY
from recmodels.data.log import Log
from recmodels.data.settings import DataSettings
from recmodels.data.split import SplitSettings, split_log
from recmodels.embeddings.item_edges import build_item_edges
from recmodels.sources.ingest import merge_parsed_files, parse_source
from recmodels.sources.source import FileSource

CHUNK_EVENTS = 10_000_000
DAYS = 180


def write_log(path: Path, events: int, users: int, items: int) -> None:
    """Write a CSV log of `events` rows to `path`, in chronological chunks of `CHUNK_EVENTS` to bound memory."""
    temporary_path = path.with_suffix(".tmp")
    with temporary_path.open("wb") as file:
        for chunk_index, start in enumerate(range(0, events, CHUNK_EVENTS)):
            log, _ = generate_shop(users, items, min(CHUNK_EVENTS, events - start), DAYS, seed=chunk_index)
            log = log.with_columns(pl.col("time") + pl.duration(microseconds=chunk_index * DAYS * DAY))
            log.write_csv(file, include_header=not chunk_index, datetime_format="%Y-%m-%dT%H:%M:%SZ")
    temporary_path.rename(path)


def time_stages(source: Path, work_directory: Path) -> None:
    settings = DataSettings()
    parsed, ingested = work_directory / "parsed", work_directory / "ingested"
    parsed.mkdir()

    def write_split() -> None:
        parts = split_log(Log.load(ingested / "log"), SplitSettings(), seed=0)
        for name in ("train", "validation", "test"):
            getattr(parts, name).save(work_directory / name)

    def write_edges() -> None:
        build_item_edges(Log.load(work_directory / "train"), EdgeSettings())[0].write_parquet(
            work_directory / "edges.parquet"
        )

    stages: dict[str, Callable[[], object]] = {
        "parse": lambda: parse_source(FileSource(source), settings.to_parse_settings(), parsed),
        "combine": lambda: merge_parsed_files([parsed], settings, ingested),
        "split": write_split,
        "edges": write_edges,
    }
    print(f"{'stage':8} {'seconds':>8} {'peak GB so far':>15}")
    total_seconds = 0.0
    for name, stage in stages.items():
        start = time.perf_counter()
        stage()
        seconds = time.perf_counter() - start
        total_seconds += seconds
        print(f"{name:8} {seconds:8.1f} {get_peak_gigabytes():15.2f}", flush=True)
    print(f"{'all':8} {total_seconds:8.1f} {get_peak_gigabytes():15.2f}")


def get_peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def run_in_subprocess(function: Callable[..., object], *arguments: object) -> None:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--users", type=int, default=140_000)
    parser.add_argument("--items", type=int, default=27_000)
    parser.add_argument(
        "--keep", type=Path, metavar="DIRECTORY", help="keep the CSV here, and reuse it next time"
    )
    args = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        source = (args.keep or Path(temporary_directory)) / f"log-{args.events}-{args.users}-{args.items}.csv"
        source.parent.mkdir(parents=True, exist_ok=True)
        if not source.exists():
            run_in_subprocess(write_log, source, args.events, args.users, args.items)
        gigabytes = source.stat().st_size / 1e9
        print(
            f"{args.events:,} events, {gigabytes:.2f} GB of CSV, {pl.thread_pool_size()} threads", flush=True
        )
        run_in_subprocess(time_stages, source, Path(temporary_directory))


if __name__ == "__main__":
    main()
