"""A `recmodels serve` subprocess on a free loopback port."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager

import httpx

from tests.shop import SCRIPTS


@contextmanager
def start_server(*flags, executable=SCRIPTS / "recmodels", cwd=None, environment=None):
    """Yield a client of the server, then stop the server with SIGTERM and assert that it logged no traceback."""
    command = [executable, "serve", "--port=0", *flags]
    with subprocess.Popen(
        command, cwd=cwd, env=environment or os.environ, stderr=subprocess.PIPE, text=True
    ) as process:
        log, match = "", None
        try:
            while not match and (line := process.stderr.readline()):
                log, match = log + line, re.search(r"Listening on (\S+);", line)
            assert match, log
            with httpx.Client(base_url=match[1], trust_env=False, timeout=120) as client:
                yield client
        finally:
            process.send_signal(signal.SIGTERM)
            log += process.stderr.read()
    assert "Traceback" not in log, log
