"""A daily job on Online Retail's files, and the formatting of check results."""

import shutil
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

import polars as pl

from recmodels.errors import RecmodelsError
from recmodels.lake.releases import Dataset
from recmodels.pipeline.graph import Outcome, run_pipeline
from recmodels.settings import Settings

KEPT_RELEASES = 3


class Job:
    """A project directory with a log, a lake and an output file."""

    def __init__(self, directory: Path, overrides: Sequence[str]) -> None:
        self.directory, self.overrides = directory, [*overrides, f"keep.releases={KEPT_RELEASES}"]
        self.log, self.output = directory / "log", directory / "lists.parquet"
        self.log.mkdir(parents=True)
        self.settings = self.load_settings()
        self.dataset = Dataset(self.settings.lake, "retail")

    def load_settings(self, *overrides: str) -> Settings:
        paths: dict[str, Any] = {
            "sources": [self.log],
            "lake": self.directory / "lake",
            "output": self.output,
        }
        return Settings.load(None, [*self.overrides, *overrides], name="retail", **paths)

    def run_on_files(self, files: Sequence[Path], *overrides: str) -> Outcome | RecmodelsError:
        """Replace the log with `files` and run the pipeline. Return the outcome, or the raised error."""
        for previous_file in self.log.iterdir():
            previous_file.unlink()
        for file in files:
            shutil.copyfile(file, self.log / file.name)
        try:
            return run_pipeline(self.load_settings(*overrides))
        except RecmodelsError as error:
            return error

    def read_lists(self) -> pl.DataFrame:
        return pl.read_parquet(self.output).select("user_id", "item_id", "rank")


def select_files(files: Sequence[Path], last_day: date) -> list[Path]:
    return [file for file in files if file.name[:10] <= str(last_day)]


def report_check(label: str, passed: bool, detail: str = "") -> bool:
    print(f"{'ok  ' if passed else 'FAIL'}  {label}  {detail}", flush=True)
    return passed


def format_outcome(outcome: Outcome | RecmodelsError) -> str:
    if isinstance(outcome, RecmodelsError):
        return " ".join(
            line for line in str(outcome).splitlines() if not line.startswith(("the gate", "See "))
        )
    return next(line for line in outcome.summary.splitlines() if line.startswith(("Published", "Nothing")))
