"""Prefect's ephemeral server as a child process, which imports Prefect at the same time as its parent."""

import atexit
import gc
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from threading import Thread

from recmodels.flows.cli import prefect_internals
from recmodels.flows.cli.service import HOST, STOP_TIMEOUT_SECONDS

SERVER_COMMAND = (sys.executable, "-P", "-m", "recmodels.flows.cli.ephemeral_server")


class EphemeralServer:
    """A process that only imports modules until `start_serving`. It stops when its parent exits."""

    def __init__(self) -> None:
        # The socket listens from the start, so a request waits for the server, and fails if the server exits.
        with socket.create_server((HOST, 0)) as listener:
            self.port: int = listener.getsockname()[1]
            # A new session does not receive Ctrl-C, so the server can record the interrupted run.
            self.process = subprocess.Popen(
                [*SERVER_COMMAND, str(listener.fileno())],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        atexit.register(self.stop)

    def start_serving(self, environment: Mapping[str, str], log_path: Path) -> None:
        """Send the server its settings and its log file. Raise `BrokenPipeError` if it has exited."""
        assert self.process.stdin
        self.process.stdin.write(f"{json.dumps([dict(environment), str(log_path)])}\n".encode())

    def stop(self) -> None:
        """Send SIGTERM, on which the server writes its buffered records, and then SIGKILL after a timeout."""
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(STOP_TIMEOUT_SECONDS)
        self.process.kill()
        self.process.wait()


def serve_requests() -> None:
    """The child process: serve on the socket whose descriptor is the first argument."""
    gc.disable()  # the imports allocate millions of objects that stay alive
    import uvicorn

    create_app = prefect_internals.import_app_factory()
    if create_app is None or not (message := sys.stdin.readline()):
        sys.exit(1)
    environment, log_path = json.loads(message)
    os.environ.update(environment)
    with Path(log_path).open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    Thread(target=_terminate_with_parent, daemon=True).start()
    config = uvicorn.Config(create_app(), log_level="error", lifespan="on")
    gc.freeze()
    gc.enable()
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])


def _terminate_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe is closed
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    serve_requests()
