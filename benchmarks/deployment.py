"""A temporary `recmodels up` server for benchmarks, bound to loopback."""

import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def start_deployment(*flags: str | Path) -> Iterator[Callable[[], object]]:
    """Start `recmodels up FLAGS`, and yield a function that runs `recommend/nightly` to completion."""
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    recmodels, prefect = map(Path(sys.executable).with_name, ("recmodels", "prefect"))
    with TemporaryDirectory() as home:
        env = os.environ | {"PREFECT_HOME": home, "DO_NOT_TRACK": "1"}
        env["PREFECT_API_AUTH_STRING"] = f"benchmark:{secrets.token_urlsafe()}"
        up_command: list[str | Path] = [recmodels, "up", f"--port={port}", *flags]
        with subprocess.Popen(
            up_command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as process:
            try:
                if not any("Worker" in line for line in process.stdout or ()):
                    sys.exit(f"`recmodels up --port={port}` exited before its worker started")
                env["PREFECT_API_URL"] = f"http://127.0.0.1:{port}/api"
                run_command: list[str | Path] = [
                    prefect,
                    "deployment",
                    "run",
                    "recommend/nightly",
                    "--watch",
                    "--watch-interval=1",
                ]
                yield lambda: subprocess.run(run_command, env=env, check=True, capture_output=True)
            finally:
                process.terminate()
                process.communicate()
