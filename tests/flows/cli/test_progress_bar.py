"""The progress bar of `recmodels run`, on a pseudo-terminal."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from recmodels.flows.cli.progress_bar import format_remaining_time

# The stage waits for a line on stdin, so that the test does not depend on the refresh interval.
SCRIPT = """
import sys
from recmodels.flows.cli.main import main
from recmodels.pipeline import graph
from recmodels.pipeline.run import Run, logger

def train_model(run):
    logger.info("a [bold]message %s", 100 * "x")
    run.executor.create_progress_callback("Fitting")(0.5)
    sys.stdin.readline()

def run_pipeline(settings, rerun, until, force, executor):
    executor.expect_work({"train ease": 100, "publish": 100})
    Run(settings, "cpu", executor=executor).call_stage("train ease", train_model)
    return graph.Outcome("the summary")

graph.run_pipeline = run_pipeline
sys.exit(main())
"""
MESSAGE = f"a [bold]message {100 * 'x'}"
ERASE_LINE = "\x1b[2K"


def start_run(shop, stderr):
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT, "run", "--config", shop.config],
        env=os.environ | {"TERM": "xterm", "COLUMNS": "80", "FORCE_COLOR": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
    )


def test_terminal_shows_stage_and_estimate_below_log_lines(shop):
    controller, terminal = pty.openpty()
    with start_run(shop, terminal) as run, os.fdopen(controller, "rb", buffering=0) as screen:
        os.close(terminal)
        output = b""
        while not re.search(rb" 25%  about \d+ s left  train ease", output):
            output += screen.read(4096)
            assert len(output) < 2_000_000, output[-1000:]
        run.stdin.close()
        with suppress(OSError):  # Linux reports a closed terminal as EIO
            while chunk := screen.read(4096):
                output += chunk
        assert (run.stdout.read(), run.wait()) == ("the summary\n", 0)
    assert f"{ERASE_LINE}{MESSAGE}\r\n" in output.decode()
    assert output.decode().endswith(ERASE_LINE)


def test_pipe_receives_only_log_lines(shop):
    assert start_run(shop, subprocess.PIPE).communicate(timeout=300) == ("the summary\n", f"{MESSAGE}\n")


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(0, "1 s"), (89.5, "90 s"), (100, "2 min"), (3590, "1 h 0 min"), (7500, "2 h 5 min")],
)
def test_format_remaining_time(seconds, expected):
    assert format_remaining_time(seconds) == f"about {expected} left"
