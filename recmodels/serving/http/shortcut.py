"""The most frequent request, a stored list, answered without FastAPI's routing, which would double its cost."""

import re

from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from recmodels.serving.http.watcher import ReleaseWatcher

QUERY_PATTERN = re.compile(rb"(?:k=([1-9]\d{0,2}))?")


class StoredListShortcut:
    """Passes on every request that is not a stored list of `route` without filters."""

    def __init__(self, app: ASGIApp, watcher: ReleaseWatcher, route: Route) -> None:
        self._app, self._watcher, self._route = app, watcher, route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "GET" and (body := self._find_body(scope)):
            scope["route"] = self._route
            await Response(body, media_type="application/json")(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _find_body(self, scope: Scope) -> bytes | None:
        path, query = (
            self._route.path_regex.fullmatch(scope["path"]),
            QUERY_PATTERN.fullmatch(scope["query_string"]),
        )
        if not (path and query and (snapshot := self._watcher.snapshot)):
            return None
        return snapshot.find_stored_list(path["scenario"], path["key"], int(query[1]) if query[1] else None)
