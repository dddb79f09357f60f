"""A publish into PostgreSQL, beside a bare COPY and its index. The target is a ratio of at most 1.5.

python -m benchmarks.sinks [--rows 20000000] [--repeats 3]

It starts the test suite's server. The bare COPY reads a prepared CSV file into an empty table. The publish starts
from a Parquet file like a release's, and replaces a table that is already full.
"""

import argparse
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import psycopg

from recmodels.sinks.address import SinkAddress
from recmodels.sinks.registry import create_sink
from recmodels.sinks.sink import SinkContent
from tests.servers import PostgreSQL, execute_sql

K, ITEM_COUNT = 20, 100_000
RELEASE, MARKER = "00001-20250701T020312.481516Z", f"recmodels_{'1' * 16}_{'1' * 8}"


def generate_lists(row_count: int) -> pl.DataFrame:
    rng, rows = np.random.default_rng(0), np.arange(row_count)
    columns = {
        "user_id": "user-" + pl.Series(rows // K).cast(pl.String).str.zfill(8),
        "item_id": "item-" + pl.Series(rng.integers(ITEM_COUNT, size=row_count)).cast(pl.String),
        "rank": (rows % K + 1).astype(np.int32),
        "score": rng.random(row_count, np.float32),
    }
    return pl.DataFrame(columns).with_columns(source=pl.lit("model"))


def time_bare_copy(url: str, csv_path: Path) -> float:
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(
            "CREATE TABLE bare (user_id text, item_id text, rank integer, score real, source text, release text)"
        )
        connection.execute("CHECKPOINT")
        start = time.perf_counter()
        with (
            connection.cursor().copy("COPY bare FROM STDIN (FORMAT csv)") as copy,
            csv_path.open("rb") as file,
        ):
            while block := file.read(2**20):
                copy.write(block)
        connection.execute("CREATE UNIQUE INDEX ON bare (user_id, rank)")
        seconds = time.perf_counter() - start
        connection.execute("DROP TABLE bare")
    return seconds


def time_publish(url: str, parquet_path: Path) -> float:
    execute_sql(url, "CHECKPOINT")
    start, sink = time.perf_counter(), create_sink(SinkAddress(url=url), "lists")
    lists = pl.read_parquet(parquet_path).rechunk().with_columns(release=pl.lit(RELEASE))
    sink.replace_lists(SinkContent(lists, MARKER), sink.read_state())
    seconds = time.perf_counter() - start
    assert execute_sql(url, "SELECT count(*) FROM lists") == [(len(lists),)]
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with TemporaryDirectory() as directory, PostgreSQL.launch() as server:
        url = server.create_database()
        csv_path, parquet_path = Path(directory, "lists.csv"), Path(directory, "lists.parquet")
        lists = generate_lists(args.rows)
        lists.write_parquet(parquet_path, compression_level=1)
        lists.with_columns(release=pl.lit(RELEASE)).write_csv(csv_path, include_header=False)
        del lists
        print(f"The first publish of {args.rows:,} rows took {time_publish(url, parquet_path):.1f} s.")
        pairs = [
            (time_bare_copy(url, csv_path), time_publish(url, parquet_path)) for _ in range(args.repeats)
        ]
    bare_seconds, publish_seconds = map(median, zip(*pairs, strict=True))
    print(f"COPY and index: {bare_seconds:.1f} s; publish: {publish_seconds:.1f} s")
    print(f"Ratio: {publish_seconds / bare_seconds:.2f}")


if __name__ == "__main__":
    main()
