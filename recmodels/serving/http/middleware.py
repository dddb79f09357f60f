"""What applies to every request: access control, size limits and timing. It is plain ASGI, for speed."""

import re
import secrets
import time

from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recmodels.serving.http.metrics import Metrics
from recmodels.serving.http.schemas import RequestError

TOKEN_VARIABLE = "RECMODELS_TOKEN"
MAX_BODY_BYTES, MAX_URL_BYTES = 1_000_000, 16_000
PUBLIC_PATH_PATTERN = re.compile(r"/(health|docs|openapi\.json|static/[\w.-]+)")
"""The paths that need no token. They reveal no data of the log."""
LOOPBACK_HOST_PATTERN = re.compile(rb"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)


def build_error_response(error: RequestError) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(error.status)
    return Response(
        to_json({"error": str(error), "field": error.field}), error.status, headers, "application/json"
    )


class RequestMiddleware:
    def __init__(self, app: ASGIApp, metrics: Metrics, token: str | None) -> None:
        self._app, self._metrics, self._token = app, metrics, token.encode() if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time, status = time.perf_counter(), 500

        async def send_message(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            self._check_request(scope)
            if scope["method"] == "POST":
                receive = await _buffer_body(receive)
            await self._app(scope, receive, send_message)
        except RequestError as error:
            await build_error_response(error)(scope, receive, send_message)
        finally:
            route = getattr(scope.get("route"), "path_format", "other")  # a template, which holds no id
            self._metrics.get_latencies(route, status).observe(time.perf_counter() - start_time)

    def _check_request(self, scope: Scope) -> None:
        headers = dict(scope["headers"])
        if len(scope["raw_path"]) + len(scope["query_string"]) > MAX_URL_BYTES:
            raise RequestError(
                414, "url", f"the limit is {MAX_URL_BYTES:,} bytes; POST long filters to /v1/recommend"
            )
        if self._token is None:
            # A web page can point its own host name at 127.0.0.1, and then read the responses.
            if not LOOPBACK_HOST_PATTERN.fullmatch(headers.get(b"host", b"localhost")):
                raise RequestError(
                    403, "Host", f"expected localhost or a loopback address, unless {TOKEN_VARIABLE} is set"
                )
        elif not PUBLIC_PATH_PATTERN.fullmatch(scope["path"]):
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not secrets.compare_digest(token, self._token):
                raise RequestError(
                    401, "Authorization", f"expected 'Bearer' and the value of {TOKEN_VARIABLE}"
                )


async def _buffer_body(receive: Receive) -> Receive:
    """Read the body, up to `MAX_BODY_BYTES` whatever its headers declare, and return a `Receive` that replays it."""
    body = bytearray()
    while True:
        message = await receive()
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES:
            raise RequestError(413, "body", f"the limit is {MAX_BODY_BYTES:,} bytes")
        if not message.get("more_body"):
            break
    pending_messages = [{**message, "body": bytes(body)}]

    async def replay_body() -> Message:
        return pending_messages.pop() if pending_messages else await receive()

    return replay_body
