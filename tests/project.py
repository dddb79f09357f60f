"""A minimal project for tests of production state, driven through the command line with no Prefect server."""

import io
import logging
import random
import shlex
from contextlib import chdir, nullcontext, redirect_stderr, redirect_stdout
from datetime import date, timedelta
from unittest.mock import patch

import polars as pl

import recmodels
from recmodels.flows import recommend as flows
from recmodels.flows.cli.main import main
from recmodels.lake.releases import Dataset

CONFIG = """\
name = "shop"
sources = "log"
output = "lists.csv"
models = ["popular"]
k = 3
data.catalogue = "items.csv"
"""
ITEMS = [f"item-{index:02}" for index in range(30)]
INITIAL_DAYS = 10


class Project:
    """A directory with `shop.toml`, a catalogue, and `log/` with one file per day."""

    def __init__(self, directory):
        self.directory, self.lake = directory, directory / "data_lake"
        self.config, self.output = directory / "shop.toml", directory / "lists.csv"
        self.log, self.catalogue = directory / "log", directory / "items.csv"

    @classmethod
    def create(cls, directory):
        project = cls(directory)
        project.log.mkdir(parents=True)
        project.config.write_text(CONFIG)
        project.write_catalogue()
        for _ in range(INITIAL_DAYS):
            project.add_day()
        return project

    def add_day(self):
        day_index = len(self.list_log_files())
        day, generator = date(2024, 1, 1) + timedelta(days=day_index), random.Random(day_index)
        items = generator.choices(ITEMS, range(1, len(ITEMS) + 1), k=40)
        rows = [
            f"user-{generator.randrange(60)},{item},{day} 12:{minute:02}:00\n"
            for minute, item in enumerate(items)
        ]
        path = self.log / f"{day}.csv"
        path.write_text("".join(["user_id,item_id,time\n", *rows]))
        return path

    def list_log_files(self):
        return sorted(self.log.glob("*.csv"))

    def write_catalogue(self, sold_out=()):
        rows = [f"{item},Title of {item},{int(item not in sold_out)}\n" for item in ITEMS]
        self.catalogue.write_text("".join(["item_id,title,stock\n", *rows]))

    def run_cli(self, command, exit_code=0):
        """Run `recmodels` with the arguments in `command`, assert `exit_code`, and return stdout and stderr."""
        with (
            chdir(self.directory),
            patch("recmodels.flows.cli.server.connect_to_server", nullcontext),
            patch.multiple(flows, recommend=flows.recommend.fn, get_run_logger=logging.getLogger),
            redirect_stdout(io.StringIO()) as text,
            redirect_stderr(text),
        ):
            actual_code = main(shlex.split(command))
        assert actual_code == exit_code, text.getvalue()
        return text.getvalue()

    def run_pipeline(self, flags="", exit_code=0):
        return self.run_cli(f"run --config shop.toml {flags}", exit_code)

    def run_blocked(self, flags=""):
        """Run on only the first log file, assert that the gate blocks, and return the output."""
        text = self.run_pipeline(f"{self.list_log_files()[0]} {flags}", exit_code=1)
        assert "the gate blocked" in text
        return text

    def publish_days(self, count, command="run --config shop.toml"):
        """Add one day of events and run `command`, `count` times. Returns the published releases."""
        releases = []
        for _ in range(count):
            self.add_day()
            self.run_cli(command)
            releases.append(self.dataset.get_live_release())
        return releases

    @property
    def dataset(self):
        return Dataset.find_by_name(self.lake, None)

    def read_output(self):
        return pl.read_csv(self.output)

    def assert_output_is_live(self, name=None):
        expected = recmodels.load(self.lake, name).lists()
        assert pl.read_csv(self.output, schema=expected.schema).equals(expected)

    def read_files(self):
        """Return the content of all files except the reports and their history, which every run updates."""
        paths = (path for path in self.directory.rglob("*") if path.is_file() and path.name != "history.json")
        return {path: path.read_bytes() for path in paths if not path.is_relative_to(self.lake / "reports")}
