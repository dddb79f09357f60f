"""Faults injected into one day's input: the gate must block the run, or the lists must be unchanged."""

import gzip
import shutil
from collections.abc import Callable, Sequence
from datetime import date
from operator import methodcaller
from pathlib import Path

import polars as pl

from benchmarks.replay.job import Job, format_outcome, report_check, select_files
from recmodels.errors import RecmodelsError
from recmodels.pipeline.graph import Outcome
from recmodels.pipeline.operations.maintenance import roll_back_dataset
from recmodels.pipeline.publishing.releasing import GateBlockedError

DAY = date(2011, 10, 12)
USER, ITEM, TIME = "CustomerID", "StockCode", "InvoiceDate"
Edit = Callable[[pl.DataFrame], pl.DataFrame]


class InputFaultRunner:
    """Runs faulty inputs against `job`. Each check starts from a live release of the files up to `DAY`."""

    def __init__(self, job: Job, all_files: Sequence[Path], directory: Path) -> None:
        self.job, self.directory, self.checks = job, directory, list[bool]()
        self.files = select_files(all_files, DAY)
        self.next_file = all_files[len(self.files)]
        self.catalogue_path = job.directory / "products.csv"
        self.items = pl.concat(read_table(file)[ITEM] for file in self.files).unique().sort()
        # The log has no stock, so a seeded half of the items is sold out.
        self.catalogue = self.items.to_frame().with_columns(in_stock=pl.int_range(pl.len()).shuffle(0) % 2)
        self.catalogue.write_csv(self.catalogue_path)
        job.overrides.append(f"data.catalogue={self.catalogue_path}")
        outcome = job.run_on_files(self.files)
        self.record_check("the run without faults is published", isinstance(outcome, Outcome), outcome)
        self.lists, self.live = job.read_lists(), job.dataset.get_live_release()
        shutil.copytree(job.dataset.directory, directory / "dataset")
        shutil.copyfile(job.output, directory / "output")

    def restore_snapshot(self) -> None:
        shutil.rmtree(self.job.dataset.directory)
        shutil.copytree(self.directory / "dataset", self.job.dataset.directory)
        shutil.copyfile(self.directory / "output", self.job.output)
        self.catalogue.write_csv(self.catalogue_path)

    def record_check(self, label: str, passed: bool, outcome: Outcome | RecmodelsError) -> None:
        self.checks.append(report_check(f"{label}:", passed, format_outcome(outcome)))

    def edit_files(self, files: Sequence[Path], edit: Edit) -> list[Path]:
        for file in files:
            edit(read_table(file)).write_csv(self.directory / file.stem)
        return [self.directory / file.stem for file in files]

    def expect_block(self, label: str, files: Sequence[Path], *overrides: str) -> None:
        outcome = self.job.run_on_files(files, *overrides)
        is_unchanged = self.job.dataset.get_live_release() == self.live and self.job.read_lists().equals(
            self.lists
        )
        self.record_check(
            f"blocked when {label}", isinstance(outcome, GateBlockedError) and is_unchanged, outcome
        )
        self.restore_snapshot()

    def expect_no_effect(self, label: str, added: Sequence[Path]) -> None:
        outcome = self.job.run_on_files([*self.files, *added])
        is_same = isinstance(outcome, Outcome) and self.job.read_lists().equals(self.lists)
        self.record_check(f"the same lists when {label}", is_same, outcome)
        self.restore_snapshot()


def read_table(file: Path) -> pl.DataFrame:
    return pl.read_csv(file, infer_schema=False)


def check_times(runner: InputFaultRunner) -> None:
    def replace_year(year: int, row_count: int | None = None) -> list[Path]:
        time = pl.col(TIME).str.replace("^2011", str(year))
        return runner.edit_files([runner.next_file], lambda rows: rows.with_columns(time)[:row_count])

    def replace_times(time: pl.Expr) -> list[Path]:
        return runner.edit_files(runner.files, lambda rows: rows.with_columns(time.alias(TIME)))

    runner.expect_no_effect("a day is dated a year ahead", replace_year(2012))
    runner.expect_no_effect("one row is dated a year ahead", replace_year(2012, 1))
    runner.expect_no_effect("ten rows are dated 2099", replace_year(2099, 10))
    runner.expect_block("all rows carry one load time", replace_times(pl.lit("2011-10-13 02:00:00")))
    day_number = (pl.col(TIME).str.to_datetime() - pl.datetime(2010, 11, 30)).dt.total_days()
    runner.expect_block("times become day numbers", replace_times(day_number))
    renamed = runner.edit_files(runner.files, lambda rows: rows.rename({TIME: "Rechnungsdatum"}))
    runner.expect_block("the time column is renamed", renamed)


def check_data_loss(runner: InputFaultRunner) -> None:
    files, job = runner.files, runner.job
    runner.expect_block("a week is lost", [*files[:-18], *files[-12:], runner.next_file])
    runner.expect_block("every other file is missing", files[::-2])
    runner.expect_block("the older half of the files is missing", files[len(files) // 2 :])
    runner.expect_block("a backfill sets data.before", files, "data.before=2011-10-07")
    for run_number in (1, 2):
        is_lost = pl.col(USER).hash() % 100 < 18 * run_number
        outcome = job.run_on_files(runner.edit_files(files, methodcaller("remove", is_lost)))
    runner.record_check(
        "blocked when 18% of the customers are lost twice", isinstance(outcome, GateBlockedError), outcome
    )
    runner.restore_snapshot()

    header, first_row = gzip.decompress(runner.next_file.read_bytes()).decode().splitlines()[:2]
    truncated_file = runner.directory / "truncated.csv"
    truncated_file.write_text(f"{header}\n{first_row.rpartition(',')[0][:-4]}")
    runner.expect_no_effect("a file is truncated inside a customer's id", [truncated_file])


def check_ids(runner: InputFaultRunner) -> None:
    files, items = runner.files, runner.items
    shuffled = pl.col(ITEM).replace(items, items.shuffle(seed=0))
    swapped = pl.col(USER).alias(ITEM), pl.col(ITEM).alias(USER)
    runner.expect_block(
        "item ids are renumbered", runner.edit_files(files, lambda rows: rows.with_columns(shuffled))
    )
    for label, columns in (("users and items are swapped", swapped), ("items are renumbered", [shuffled])):
        newest = runner.edit_files([runner.next_file], methodcaller("with_columns", columns))
        runner.expect_block(f"the newest file's {label}", [*files, *newest])


def check_stock(runner: InputFaultRunner) -> None:
    job, files, catalogue = runner.job, runner.files, runner.catalogue
    catalogue.head(len(catalogue) // 20).write_csv(runner.catalogue_path)
    runner.expect_block("the catalogue is truncated to 5%", files)
    catalogue.rename({"in_stock": "Lagerbestand"}).write_csv(runner.catalogue_path)
    runner.expect_block("the stock column is renamed", files)

    top_items = runner.lists["item_id"].value_counts(sort=True)["item_id"][:10].implode()
    sold_out = catalogue.with_columns(pl.col("in_stock") * ~pl.col(ITEM).is_in(top_items))
    sold_out.write_csv(runner.catalogue_path)
    outcome = job.run_on_files(files[::-2])
    is_current = not job.read_lists()["item_id"].is_in(top_items).any()
    runner.record_check(
        "no sold-out item after a blocked run", isinstance(outcome, GateBlockedError) and is_current, outcome
    )
    runner.restore_snapshot()

    sold_out.write_csv(runner.catalogue_path)
    job.run_on_files([*files, runner.next_file])
    roll_back_dataset(job.load_settings())
    live = job.dataset.get_live_release()
    is_current = not job.read_lists()["item_id"].is_in(top_items).any()
    outcome = job.run_on_files([*files, runner.next_file])
    runner.record_check(
        "a rollback lists no sold-out item, and persists through the next run",
        is_current and job.dataset.get_live_release() == live,
        outcome,
    )


def replay_input_faults(job: Job, files: Sequence[Path], directory: Path) -> list[bool]:
    runner = InputFaultRunner(job, files, directory)
    for check in (check_times, check_data_loss, check_ids, check_stock):
        check(runner)
    return runner.checks
