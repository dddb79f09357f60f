"""Replay Online Retail with one run per day, and check the gate, warm starts, the lake's size and rollback.

python -m benchmarks.replay DIRECTORY [--only PART ...] [--model NAME ...] [--set KEY=VALUE ...] [--nights 6]

DIRECTORY holds one `YYYY-MM-DD.csv.gz` for each trading day. The exit code is 1 if a check fails.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.replay.input_faults import replay_input_faults
from benchmarks.replay.job import Job
from benchmarks.replay.periods import PERIODS, compare_nights, replay_period

PARTS = (*PERIODS, "nights", "spoiled")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", action="append", choices=PARTS, help="by default, all parts")
    parser.add_argument("--model", action="append", default=[], help="by default, those of a default run")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--nights", type=int, default=6, help="the length of the part `nights`")
    args = parser.parse_args()
    files, overrides = sorted(args.directory.glob("*.csv.gz")), [f"models={args.model}", *args.set]
    checks = []
    for part in args.only or PARTS:
        with TemporaryDirectory() as name:
            directory = Path(name)
            job = Job(directory / "warm", overrides)
            if part == "spoiled":
                checks += replay_input_faults(job, files, directory)
            elif part == "nights":
                checks += compare_nights(job, files, directory, args.nights)
            else:
                checks += replay_period(job, files, part)
    return 0 if all(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
