"""`recmodels forget` on a copy of a large lake. The target is a minute for 1,000 users of the 20M-event log.

python -m benchmarks.large long --only run --directory DIRECTORY
python -m benchmarks.erasure DIRECTORY/long/lake [--users 1000] [--releases 7]

The live release is copied until the lake has that many releases, and its lists are published to a CSV file.
"""

import argparse
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.commands import measure_command
from recmodels.lake.files import get_directory_bytes
from recmodels.lake.releases import Dataset
from recmodels.pipeline.outputs.output import stage_outputs
from recmodels.scenarios.spec import MAIN


def copy_lake(source: Path, directory: Path, release_count: int, output: Path) -> Dataset:
    dataset = Dataset.find_by_name(shutil.copytree(source, directory / "lake"), None)
    for record in ("output", "sinks"):  # they name the original's outputs
        (dataset.directory / f"{record}.json").unlink(missing_ok=True)
    live = dataset.get_live_release()
    assert live
    while len(releases := dataset.list_releases()) < release_count:
        name = f"{releases[-1].number + 1:05}-{live.name.partition('-')[2]}"
        shutil.copytree(live.directory, live.directory.with_name(name))
    with stage_outputs(dataset, live, {output: MAIN}, [output]):
        return dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lake", type=Path)
    parser.add_argument("--users", type=int, default=1000)
    parser.add_argument("--releases", type=int, default=7, help="the minimum number of releases")
    args = parser.parse_args()
    with TemporaryDirectory() as directory:
        ids_path, output = Path(directory, "ids.txt"), Path(directory, "lists.csv")
        dataset = copy_lake(args.lake, Path(directory), args.releases, output)
        releases, gigabytes = dataset.list_releases(), get_directory_bytes(dataset.lake) / 1e9
        user_ids = pl.read_parquet(releases[-1].directory / "log/users.parquet")["user_id"].sample(
            args.users, seed=0
        )
        ids_path.write_text("\n".join(user_ids))
        expected = pl.read_parquet(releases[-1].lists).remove(pl.col("user_id").is_in(user_ids.implode()))
        seconds, peak_gigabytes = measure_command("forget", "--lake", dataset.lake, "--file", ids_path)
        assert all(release.is_intact() for release in releases)
        assert pl.read_parquet(releases[-1].lists).equals(expected)
        assert not pl.read_csv(output, infer_schema=False)["user_id"].is_in(user_ids.implode()).any()
    print(f"{args.users:,} users from {len(releases)} releases, in a lake of {gigabytes:.1f} GB:")
    print(f"{seconds:.0f} s and {peak_gigabytes:.1f} GB of memory")


if __name__ == "__main__":
    main()
