"""The routes. Stored lists are answered on the event loop, and scoring runs on a thread beside it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Annotated, Any, cast

from fastapi import FastAPI, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.routing import Route

from recmodels.serving.http.metrics import Metrics
from recmodels.serving.http.middleware import RequestMiddleware, build_error_response
from recmodels.serving.http.schemas import (
    MAX_TEXT_LENGTH,
    ErrorResponse,
    Health,
    ListParameters,
    ListResponse,
    RecommendRequest,
    ReleaseDescription,
    RequestError,
    RerankRequest,
    RerankResponse,
    SimilarParameters,
)
from recmodels.serving.http.shortcut import StoredListShortcut
from recmodels.serving.http.snapshot import Snapshot
from recmodels.serving.http.watcher import ReleaseWatcher

MAX_QUEUED_REQUESTS = 128
JSON_TYPE = "application/json"

PathId = Annotated[str, Path(min_length=1, max_length=MAX_TEXT_LENGTH)]


class ScoringQueue:
    """Runs queries one at a time, and rejects those that would wait behind `MAX_QUEUED_REQUESTS` others."""

    def __init__(self) -> None:
        self._executor, self._length = ThreadPoolExecutor(1, "scoring"), 0

    async def run_query(self, query: Callable[..., bytes], *arguments: Any) -> Response:
        if self._length >= MAX_QUEUED_REQUESTS:
            raise RequestError(503, None, f"{MAX_QUEUED_REQUESTS} requests are already waiting to be scored")
        self._length += 1
        try:
            body = await asyncio.get_running_loop().run_in_executor(self._executor, query, *arguments)
            return Response(body, media_type=JSON_TYPE)
        finally:
            self._length -= 1


def build_app(watcher: ReleaseWatcher, token: str | None = None) -> FastAPI:
    """Return the API for the snapshots of `watcher`. With a `token`, requests must present it."""
    app = FastAPIOffline(
        title="recmodels",
        summary="Recommendation lists from the live release.",
        version=version("recmodels"),
        redoc_url=None,
        static_url="/static",
        responses={"4XX": {"model": ErrorResponse, "description": "A bad request"}},
        exception_handlers=dict.fromkeys(
            (RequestError, RequestValidationError, HTTPException), _handle_error
        ),
        generate_unique_id_function=lambda route: route.name,
    )
    metrics, queue = Metrics(watcher), ScoringQueue()
    fitting_queue = ScoringQueue()  # without a `similar-items` scenario, the first query fits one

    def get_snapshot() -> Snapshot:
        if (snapshot := watcher.snapshot) is None:
            raise RequestError(503, None, "no release could be loaded; see the server's log")
        return snapshot

    async def answer_list(
        snapshot: Snapshot, scenario: str, key: str, parameters: ListParameters
    ) -> Response:
        if not parameters.to_arguments() and (body := snapshot.find_stored_list(scenario, key, parameters.k)):
            return Response(body, media_type=JSON_TYPE)
        return await queue.run_query(snapshot.compute_list, scenario, key, parameters)

    @app.get("/v1/lists/{scenario}/{key:path}", response_model=ListResponse)
    async def get_list(
        scenario: str, key: PathId, parameters: Annotated[ListParameters, Query()]
    ) -> Response:
        """The list of one user, item or category. The top-level list is the scenario `main`."""
        return await answer_list(get_snapshot(), scenario, key, parameters)

    app.add_middleware(StoredListShortcut, watcher, cast(Route, app.routes[-1]))
    app.add_middleware(RequestMiddleware, metrics, token)  # added last, so it runs first

    @app.get("/v1/similar/{item_id:path}", response_model=ListResponse)
    async def get_similar_items(
        item_id: PathId, parameters: Annotated[SimilarParameters, Query()]
    ) -> Response:
        """The items that are similar to one item."""
        snapshot = get_snapshot()
        if scenario := snapshot.resolve_similar_scenario(parameters.scenario):
            return await answer_list(snapshot, scenario, item_id, parameters)
        return await fitting_queue.run_query(snapshot.compute_similar, item_id, parameters)

    @app.post("/v1/recommend", response_model=ListResponse)
    async def recommend_items(request: RecommendRequest) -> Response:
        """A list for a history or a basket, which the model folds in."""
        return await queue.run_query(get_snapshot().fold_in, request)

    @app.post("/v1/rerank", response_model=RerankResponse)
    async def rerank_candidates(request: RerankRequest) -> Response:
        """The given candidates in the model's order, for a user, a history or a basket."""
        return await queue.run_query(get_snapshot().rerank_candidates, request)

    @app.get("/v1/release")
    async def describe_release() -> ReleaseDescription:
        """The served release and its scenarios."""
        return get_snapshot().description

    @app.get("/health", responses={503: {"model": Health}})
    async def check_health(response: Response) -> Health:
        """200 while a release is served. It needs no token."""
        if (snapshot := watcher.snapshot) is None:
            response.status_code = 503
            return Health(status="unavailable", release=None)
        return Health(status="stale" if watcher.is_stale else "ok", release=snapshot.release.name)

    @app.get("/metrics", response_class=Response)
    async def get_metrics() -> Response:
        """Metrics in the Prometheus text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    if token:  # gives the page at /docs its "Authorize" button
        schema = app.openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
    return app


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        detail = error.errors()[0]
        source, *path = detail["loc"]
        field = ".".join(map(str, path)) if path and detail["type"] != "json_invalid" else source
        message = detail["msg"].removeprefix("Value error, ")
        is_not_json = field == "body" and isinstance(detail["input"], bytes)
        error = RequestError(
            422, field, "expected JSON with 'Content-Type: application/json'" if is_not_json else message
        )
    elif isinstance(error, HTTPException):
        field = {400: "body", 404: "path", 405: "method"}.get(error.status_code)
        error = RequestError(error.status_code, field, error.detail)
    assert isinstance(error, RequestError)
    return build_error_response(error)
