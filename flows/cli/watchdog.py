"""Reports a process that dies without an exception: the OOM killer's SIGKILL, or an abort in Polars."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from recmodels.numerics.memory import MEMORY_ADVICE, format_memory_limit

# `read` fails if the pipe closes without a line. The OOM killer is unlikely to select a small shell.
WATCHDOG_SCRIPT = 'exec 3<&0; { read -r line <&3 || { echo "$0" >&2; for pid do kill "$pid"; done; }; } &'


@contextmanager
def report_abrupt_exit(*child_pids: int) -> Iterator[None]:
    """If this process dies inside the block, print one message and terminate `child_pids`."""
    cause = f"probably for lack of memory ({format_memory_limit()})"
    message = f"recmodels: the process was killed, {cause}: {MEMORY_ADVICE}"
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb") as stdin:
        command = ["/bin/sh", "-c", WATCHDOG_SCRIPT, message, *map(str, child_pids)]
        subprocess.run(command, stdin=stdin, stdout=subprocess.DEVNULL, check=True)
    try:
        yield
    finally:
        with suppress(BrokenPipeError):  # a signal to the process group also ends the shell
            os.write(write_descriptor, b"\n")
        os.close(write_descriptor)
