"""A long-running Prefect command as a child process."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Self

import psutil

from recmodels.errors import RecmodelsError

HOST = "127.0.0.1"
REPORTS_PATH = "/reports"
MODULE_COMMAND = (sys.executable, "-P", "-m")
PREFECT_COMMAND = (*MODULE_COMMAND, "prefect", "--no-prompt")
STOP_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class ServerHandle:
    """A running Prefect server process, and the function that stops it."""

    api_url: str
    pid: int
    stop: Callable[[], None]


class Service:
    """A Prefect server or worker subprocess. Exiting the context stops it and all its descendants."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        log: IO[str] | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        # A new session does not receive Ctrl-C, so the server can be stopped after the worker.
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={**os.environ, **(environment or {})},
            start_new_session=True,
        )
        self.process_tree = {psutil.Process(self.process.pid)}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Send SIGTERM, then SIGKILL to any descendant that outlives `STOP_TIMEOUT_SECONDS`."""
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        self._update_process_tree()
        self.process.terminate()
        while self.process_tree:
            if time.monotonic() > deadline:
                for process in self.process_tree:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            time.sleep(0.1)
            self._update_process_tree()
        self.process.wait()

    def check_alive(self) -> None:
        """Raise `RecmodelsError` if the process has exited."""
        self._update_process_tree()
        if self.process.poll() is not None:
            raise RecmodelsError(f"the Prefect {self.name} stopped with exit code {self.process.returncode}")

    def _update_process_tree(self) -> None:
        """Refresh the set of live descendants. Flow runs start new sessions, so a process group misses them."""
        process_tree = set()
        for process in self.process_tree:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    process_tree |= {process, *process.children(recursive=True)}
        self.process_tree = process_tree
