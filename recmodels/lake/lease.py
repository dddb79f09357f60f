"""A file lock with a heartbeat, which waiters take over from a suspended holder (SIGSTOP, a paused VM)."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

from recmodels.lake.files import hold_lock

POLL_SECONDS = 0.1
HEARTBEAT_SECONDS = 1.0
HEARTBEAT_TIMEOUT_SECONDS = 30.0


@contextmanager
def hold_lease(path: Path) -> Iterator[None]:
    """Lock `path`. A suspended holder can resume after a takeover, so the guarded work must be idempotent."""
    with ExitStack() as stack:
        _acquire_lock(path, stack)
        released = Event()
        heartbeat = Thread(target=_send_heartbeats, args=(path, released), daemon=True)
        heartbeat.start()
        stack.callback(released.set)
        yield


def _acquire_lock(path: Path, stack: ExitStack) -> None:
    """Lock `path` in `stack`, replacing the file if its mtime is unchanged for `HEARTBEAT_TIMEOUT_SECONDS`."""
    last_heartbeat, deadline = None, 0.0
    while True:
        with suppress(BlockingIOError):
            return stack.enter_context(hold_lock(path, wait=False))
        # Opening the file refreshes NFS's attribute cache. The clocks of two hosts are never compared.
        with suppress(FileNotFoundError), path.open("rb") as file:
            heartbeat = os.fstat(file.fileno()).st_mtime_ns
            if heartbeat != last_heartbeat:
                last_heartbeat, deadline = heartbeat, time.monotonic() + HEARTBEAT_TIMEOUT_SECONDS
            elif time.monotonic() > deadline:
                path.unlink()  # the holder keeps its lock on the old inode
            time.sleep(POLL_SECONDS)


def _send_heartbeats(path: Path, released: Event) -> None:
    while True:
        with suppress(OSError):
            os.utime(path)
        if released.wait(HEARTBEAT_SECONDS):
            return
