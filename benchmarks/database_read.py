"""Compare reads from PostgreSQL with an export to CSV: `python -m benchmarks.database_read`.

It starts its own server, as the tests do. Each ingestion runs the `ingest` stage in this process, with its lake.
"""

import argparse
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.ingest import write_log
from recmodels.pipeline.model_selection.fitting import ingest_data
from recmodels.pipeline.run import Run
from recmodels.settings import Settings
from tests.servers import PostgreSQL, execute_sql, find_program


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def time_ingestion(source: str, lake: Path, row_count: int, **data: str) -> tuple[float, float]:
    """Return the seconds of the entire stage, and of its read alone: all but the merge of the complete log."""
    run = Run(Settings.load(sources=[source], lake=lake, data=data), "cpu")
    start_time = time.perf_counter()
    artifact = ingest_data(run).source
    seconds = time.perf_counter() - start_time
    assert artifact.facts["rows"] == row_count and not artifact.cached
    return seconds, seconds - artifact.seconds


def run_psql(url: str, command: str) -> None:
    subprocess.run([find_program("psql"), "--no-psqlrc", "--quiet", url, "--command", command], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    row_count = parser.parse_args().rows
    total_count = row_count + row_count // 100
    with TemporaryDirectory() as temporary_directory, PostgreSQL.launch() as server:
        directory, url = Path(temporary_directory), server.create_database()
        generated, exported = directory / "generated.csv", directory / "exported.csv"
        write_log(generated, total_count, users=max(row_count // 100, 100), items=27_000)
        execute_sql(url, "CREATE UNLOGGED TABLE staging (user_id text, item_id text, time timestamptz)")
        run_psql(url, f"\\copy staging FROM '{generated}' CSV HEADER")
        execute_sql(
            url,
            "CREATE UNLOGGED TABLE numbered AS SELECT row_number() OVER (ORDER BY time) AS id, * FROM staging",
            f"CREATE TABLE events AS SELECT * FROM numbered WHERE id <= {row_count} ORDER BY id",
            "ALTER TABLE events ADD PRIMARY KEY (id)",
            "VACUUM ANALYZE events",
            "CHECKPOINT",
        )
        warm_up_query = (
            "SELECT * FROM events LIMIT 1000"  # loads the modules, which neither side should pay for
        )
        time_ingestion(url, directory / "warm-up", 1000, query=warm_up_query)

        export = f"\\copy events (user_id, item_id, time) TO '{exported}' CSV HEADER"
        copy_seconds = measure_seconds(lambda: run_psql(f"{url}?options=-cTimeZone%3DUTC", export))
        csv_seconds = [
            copy_seconds + seconds for seconds in time_ingestion(str(exported), directory / "csv", row_count)
        ]
        results = {"COPY, then CSV": csv_seconds}
        results["full read"] = time_ingestion(url, directory / "full", row_count, table="events")
        cursor = {"table": "events", "cursor_column": "id"}
        results["first cursor read"] = time_ingestion(url, directory / "cursor", row_count, **cursor)
        execute_sql(url, f"INSERT INTO events SELECT * FROM numbered WHERE id > {row_count}")
        results["1% new rows"] = time_ingestion(url, directory / "cursor", total_count, **cursor)

    print(f"{row_count:,} rows; COPY takes {copy_seconds:.2f} s. Ratios are to the first row's entire stage.")
    print(f"{'':18} {'stage s':>8} {'ratio':>6} {'read s':>8} {'ratio':>6}")
    for name, (stage_seconds, read_seconds) in results.items():
        ratios = stage_seconds / csv_seconds[0], read_seconds / csv_seconds[0]
        print(f"{name:18} {stage_seconds:8.2f} {ratios[0]:6.2f} {read_seconds:8.2f} {ratios[1]:6.2f}")


if __name__ == "__main__":
    main()
