"""The process of `recmodels serve`: uvicorn, and a thread that watches the live release."""

import gc
import ipaddress
import logging
import os
import socket
from threading import Event, Thread

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from recmodels.errors import InputError
from recmodels.lake.releases import Dataset
from recmodels.serving.http.app import build_app
from recmodels.serving.http.middleware import MAX_BODY_BYTES, TOKEN_VARIABLE
from recmodels.serving.http.watcher import ReleaseWatcher

MIN_TOKEN_LENGTH = 16
KEEP_ALIVE_SECONDS = 75
"""It exceeds the 60 s after which common proxies close an idle connection, so they never reuse a closed one."""
SHUTDOWN_TIMEOUT_SECONDS = 10

logger = logging.getLogger("recmodels")


class LimitedProtocol(HttpToolsProtocol):
    """Closes a connection whose request headers exceed `MAX_BODY_BYTES`. httptools would buffer them all."""

    _header_bytes: int | None = None
    """The bytes received while the headers were incomplete; None outside the headers."""

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._header_bytes is not None and not self.transport.is_closing():
            self._header_bytes += len(data)
            if self._header_bytes > MAX_BODY_BYTES:
                self.send_400_response(f"headers: the limit is {MAX_BODY_BYTES:,} bytes")


def read_token(host: str) -> str | None:
    """Return the token in the environment. Raises `InputError` if it is weak, or if `host` requires a missing one."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if token and (len(token) < MIN_TOKEN_LENGTH or not token.isascii()):
        raise InputError(f"{TOKEN_VARIABLE} must have at least {MIN_TOKEN_LENGTH} characters, all ASCII")
    if not token and not _is_loopback(host):
        raise InputError(
            f"host '{host}' is not a loopback address, so a token is required: set the environment variable "
            f"{TOKEN_VARIABLE}, for example to the output of `openssl rand -hex 24`"
        )
    return token or None


def serve_dataset(dataset: Dataset, host: str, port: int, token: str | None) -> None:
    """Serve the live release of `dataset` until SIGINT or SIGTERM. Port 0 selects a free port."""
    with _bind_socket(host, port) as listener:
        watcher, stop = ReleaseWatcher(dataset), Event()
        config = uvicorn.Config(
            build_app(watcher, token),
            loop="uvloop",
            http=LimitedProtocol,
            ws="none",
            log_level="warning",
            access_log=False,  # paths hold user ids
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        _collect_garbage()
        Thread(target=watcher.watch_release, args=(stop, _collect_garbage), daemon=True).start()
        listener.listen(config.backlog)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        logger.info("Listening on %s; the API is described at %s/docs", url, url)
        try:
            uvicorn.Server(config).run([listener])
        finally:
            stop.set()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _bind_socket(host: str, port: int) -> socket.socket:
    """Bind before the slow load, so that a used port fails at once. Connections are refused until `listen`."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise InputError(f"cannot listen on host '{host}', port {port}: {error}") from None
    return listener


def _collect_garbage() -> None:
    """Free a replaced release, and exempt the survivors from later collections, which would pause requests."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
