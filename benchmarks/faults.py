"""Inject faults into runs, and check that readers see one complete release and that the next run succeeds.

python -m benchmarks.faults [--kills 50] [--disks 10] [--corrupt 20] [--pairs 5] [--seed 0]
"""

import argparse
import errno
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
from collections import Counter
from collections.abc import Callable
from datetime import timedelta
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

import recmodels
from recmodels.data.demo import END, generate_shop
from recmodels.lake.releases import Dataset
from recmodels.pipeline.graph import run_pipeline
from recmodels.pipeline.operations.maintenance import clean_lake
from recmodels.settings import Settings

WRITE_EVENTS = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "fcntl.flock")
PHASES = ("stages", "publishing", "cleanup")
COLUMNS = ["user_id", "item_id", "rank", "score"]
DISK_ERROR_EXIT_CODE = 28
"""The exit code of a run that raised `OSError` with ENOSPC or EFBIG."""

# The fork server has only imported the libraries, so forking is safe and each run skips the import time.
PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
PROCESS_CONTEXT.set_forkserver_preload(
    ["recmodels.pipeline.graph", "recmodels.models.towers.lightgcn", "prefect.main"]
)


class FaultInjector:
    """Injects faults into a run that adds one day of events to a lake with one release."""

    def __init__(self, directory: Path, seed: int = 0) -> None:
        self.random = random.Random(seed)
        self.work_directory, self.snapshot_directory = directory / "work", directory / "snapshot"
        self.output = self.work_directory / "lists.parquet"
        overrides = ["name=shop", "models=lightgcn", "lightgcn.epochs=4", "k=5", "keep.releases=1"]
        self.settings = Settings.load(
            None,
            overrides,
            sources=[directory / "log"],
            lake=self.work_directory / "lake",
            output=self.output,
        )
        self.dataset = Dataset(self.settings.lake, "shop")
        events = generate_shop(300, 80, 6000, 40)[0]
        is_last_day = pl.col("time") > END - timedelta(days=1)
        for path in (self.work_directory, directory / "log"):
            path.mkdir()
        events.remove(is_last_day).write_parquet(directory / "log" / "old.parquet")
        self.wait_for_exit(self.start_run())
        self.old_lists = self.read_live_lists()
        shutil.copytree(self.work_directory, self.snapshot_directory)
        events.filter(is_last_day).write_parquet(directory / "log" / "new.parquet")
        self.wait_for_exit(self.start_run(_trace_writes, directory / "trace"))
        self.new_lists = self.read_live_lists()
        assert not self.new_lists.equals(self.old_lists)
        self.write_phases = (directory / "trace").read_text().split()
        """The phase of each write in a run without faults."""

    def kill_runs(self, repeat_count: int) -> Counter[str]:
        """Kill `repeat_count` runs before a random write, cycling through `PHASES`. Return the count per phase."""
        phases = [PHASES[index % len(PHASES)] for index in range(repeat_count)]
        for phase in phases:
            write_index = self.random.choice(
                [index for index, name in enumerate(self.write_phases) if name == phase]
            )
            self.restore_snapshot()
            self.wait_for_exit(self.start_run(_kill_at_write, write_index), -signal.SIGKILL)
            self.check_recovery()
        return Counter(phases)

    def fill_disk(self, repeat_count: int) -> None:
        """Simulate a full disk in `repeat_count` runs, alternating between ENOSPC and a random RLIMIT_FSIZE."""
        for index in range(repeat_count):
            self.restore_snapshot()
            if index % 2:
                process = self.start_run(_limit_file_size, int(2 ** self.random.uniform(8, 15)))
            else:
                process = self.start_run(
                    _fail_from_write, self.random.randrange(self.write_phases.index("cleanup"))
                )
            self.wait_for_exit(process, DISK_ERROR_EXIT_CODE)
            self.check_recovery()

    def corrupt_files(self, repeat_count: int) -> None:
        """Flip one bit in a random artifact, cache key or release file and rerun, `repeat_count` times."""
        for _ in range(repeat_count):
            self.restore_snapshot()
            self.check_recovery()
            directory = self.random.choice(["artifacts", "artifacts", "keys", "datasets/shop/releases"])
            files = sorted(path for path in (self.settings.lake / directory).rglob("*") if path.is_file())
            file = self.random.choice([path for path in files if path.stat().st_size])
            content = bytearray(file.read_bytes())
            content[self.random.randrange(len(content))] ^= 1
            file.write_bytes(content)
            self.wait_for_exit(self.start_run())
            # A corrupt warm-start artifact is ignored, so the lists may come from a cold fit.
            lists = self.read_live_lists()
            assert lists.equals(self.new_lists) or not self.is_warm_started(), file
            assert lists["score"].is_finite().all() and len(lists) == len(self.new_lists), file

    def run_concurrently(self, repeat_count: int) -> None:
        """Start two concurrent runs, `repeat_count` times, and check the lists that a reader sees meanwhile."""
        for _ in range(repeat_count):
            self.restore_snapshot()
            processes = [self.start_run(), self.start_run()]
            while any(process.is_alive() for process in processes):
                # Given a path, Polars opens it twice, and could get a different file each time.
                self.check_complete(pl.read_parquet(self.output.read_bytes(), columns=COLUMNS))
                self.check_complete(recmodels.load(self.settings.lake).lists().select(COLUMNS))
            for process in processes:
                self.wait_for_exit(process)
            assert self.read_live_lists().equals(self.new_lists)
            assert [release.name[:5] for release in self.dataset.list_releases()] == ["00002"]

    def restore_snapshot(self) -> None:
        shutil.rmtree(self.work_directory)
        shutil.copytree(self.snapshot_directory, self.work_directory)

    def start_run(self, fault: Callable[[Any], None] | None = None, argument: Any = None) -> BaseProcess:
        process = PROCESS_CONTEXT.Process(target=_run_with_fault, args=(self.settings, fault, argument))
        process.start()
        return process

    def wait_for_exit(self, process: BaseProcess, expected_code: int = 0) -> None:
        process.join()
        assert process.exitcode == expected_code, (
            f"expected exit code {expected_code}, got {process.exitcode}"
        )

    def read_live_lists(self) -> pl.DataFrame:
        live = self.dataset.get_live_release()
        assert live and live.is_intact()
        return recmodels.load(self.settings.lake).lists().select(COLUMNS)

    def is_warm_started(self) -> bool:
        chains = self.dataset.list_releases()[-1].manifest["chains"]
        return all(chain["lightgcn"]["start"] for chain in chains.values())

    def check_complete(self, lists: pl.DataFrame) -> None:
        assert lists.equals(self.old_lists) or lists.equals(self.new_lists)

    def check_recovery(self) -> None:
        self.check_complete(self.read_live_lists())
        self.check_complete(pl.read_parquet(self.output, columns=COLUMNS))
        self.wait_for_exit(self.start_run())
        assert self.read_live_lists().equals(self.new_lists)
        assert pl.read_parquet(self.output, columns=COLUMNS).equals(self.new_lists)
        assert not list(self.settings.lake.rglob(".draft-*"))


def _run_with_fault(settings: Settings, fault: Callable[[Any], None] | None, argument: Any) -> None:
    if fault:
        fault(argument)
    try:
        run_pipeline(settings)
        sys.audit("benchmark.cleanup")
        clean_lake(settings)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EFBIG):
            raise
        os._exit(DISK_ERROR_EXIT_CODE)


def _install_write_hook(action: Callable[[int, str, str], None]) -> None:
    """Call `action(write_index, audit_event, phase)` before each file system write."""
    write_count, phase = 0, "stages"

    def handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        nonlocal write_count, phase
        if event == "benchmark.cleanup":
            phase = "cleanup"
        is_write = event in WRITE_EVENTS or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if is_write and "__pycache__" not in str(arguments[0]):
            if phase == "stages" and "/releases/" in str(arguments[0]):
                phase = "publishing"
            write_count += 1
            action(write_count - 1, event, phase)

    sys.addaudithook(handle_audit_event)


def _trace_writes(path: Path) -> None:
    file = path.open("w")
    _install_write_hook(lambda index, event, phase: print(phase, file=file, flush=True))


def _kill_at_write(write_index: int) -> None:
    _install_write_hook(
        lambda index, *_: os.kill(os.getpid(), signal.SIGKILL) if index == write_index else None
    )


def _fail_from_write(write_index: int) -> None:
    def raise_no_space(index: int, event: str, phase: str) -> None:
        if index >= write_index and event in ("open", "os.mkdir"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    _install_write_hook(raise_no_space)


def _limit_file_size(max_bytes: int) -> None:
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"kills": 50, "disks": 10, "corrupt": 20, "pairs": 5, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    with TemporaryDirectory() as directory:
        injector = FaultInjector(Path(directory), args.seed)
        print(f"Writes per phase of a run: {dict(Counter(injector.write_phases))}", flush=True)
        print(f"Recovered from kill -9 in: {dict(injector.kill_runs(args.kills))}", flush=True)
        injector.fill_disk(args.disks)
        print(f"Recovered from {args.disks} full disks", flush=True)
        injector.corrupt_files(args.corrupt)
        print(f"Recovered from {args.corrupt} corrupt files", flush=True)
        injector.run_concurrently(args.pairs)
        print(f"{args.pairs} pairs of concurrent runs each published one release")


if __name__ == "__main__":
    main()
