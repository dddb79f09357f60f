"""Runs a command in a process that sends itself SIGKILL at a given point."""

import os
import pkgutil
import signal
import subprocess
import sys
from pathlib import Path


def run_until_killed(project, command, kill_point):
    """`kill_point` is a function after which to die, or `rename:TEXT` to die before a matching `SOURCE -> TARGET`."""
    result = subprocess.run(
        [sys.executable, "-m", __name__, kill_point, *command.split()],
        cwd=project.directory,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)},
        timeout=300,
    )
    assert result.returncode == -signal.SIGKILL


def install_kill_point(kill_point):
    def kill_before_rename(event, arguments):
        if event == "os.rename" and kill_point.removeprefix("rename:") in f"{arguments[0]} -> {arguments[1]}":
            signal.raise_signal(signal.SIGKILL)

    def call_and_kill(*arguments, **options):
        function(*arguments, **options)
        signal.raise_signal(signal.SIGKILL)

    if kill_point.startswith("rename:"):
        return sys.addaudithook(kill_before_rename)
    owner_name, name = kill_point.rsplit(".", 1)
    owner = pkgutil.resolve_name(owner_name)
    function = getattr(owner, name)
    setattr(owner, name, call_and_kill)


if __name__ == "__main__":
    from recmodels.flows.cli.main import main

    install_kill_point(sys.argv[1])
    main(sys.argv[2:])
