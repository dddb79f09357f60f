"""A small generated dataset with a config and a lake, and helpers for subprocess tests."""

import os
import socket
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import polars as pl

from recmodels.data.demo import END, generate_shop
from recmodels.lake.releases import Dataset
from recmodels.settings import Settings

ROOT = Path(__file__).parent.parent
SCRIPTS = Path(sys.executable).parent
CONFIG = """\
name = "shop"
sources = "log"
lake = "lake"
output = "lists.csv"
models = ["svd"]
k = 5
split.window_days = 6
biinfgcn.epochs = 8
lightgcn.epochs = 8
graph-mlp.epochs = 4
"""


class Shop:
    """A project whose log is `log/old.csv`. `add_day` adds up to four more files, one per day."""

    def __init__(self, directory):
        self.directory, self.config, self.output = directory, directory / "shop.toml", directory / "lists.csv"
        self.lake, self.log_file = directory / "lake", directory / "log" / "old.csv"
        self.dataset = Dataset(self.lake, "shop")
        self.events, self.catalogue = generate_shop(users=250, items=80, events=5000, days=50)
        self.until = END - timedelta(days=4)
        self.log_file.parent.mkdir(parents=True)
        self.events.filter(pl.col("time") < self.until).write_csv(self.log_file)
        self.config.write_text(CONFIG)

    def add_day(self):
        start, self.until = self.until, self.until + timedelta(days=1)
        path = self.log_file.with_name(f"{start:%Y-%m-%d}.csv")
        self.events.filter(pl.col("time").is_between(start, self.until, "left")).write_csv(path)
        return path

    def edit_log(self, transform):
        transform(pl.read_csv(self.log_file, try_parse_dates=True)).write_csv(self.log_file)

    def load_settings(self, *overrides, **arguments):
        return Settings.load(str(self.config), overrides, **arguments)

    def run_pipeline(self, *overrides, **run_options):
        """Call `run_pipeline` with `overrides` applied to the config, without Prefect."""
        from recmodels.pipeline.graph import run_pipeline

        return run_pipeline(self.load_settings(*overrides), **run_options)

    def read_lists(self):
        return pl.read_parquet(self.dataset.get_live_release().lists)


def list_computed_stages(outcome):
    """Return the stages of `outcome` that had at least one cache miss."""
    return {timing.stage for timing in outcome.timings if not timing.cached} - {"plan"}


def run_command(*arguments, cwd=None, **variables):
    """Run `recmodels` or `prefect` from this environment."""
    command = [SCRIPTS / arguments[0], *arguments[1:]]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, timeout=600
    )


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds=300):
    """Poll `condition` and return its first truthy value. Fails after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition {condition} is still false after {timeout_seconds} s"
        time.sleep(0.1)
    return value
