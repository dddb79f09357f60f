"""The server of `recmodels up`: Prefect's app, with a route that serves the lakes' reports under its login."""

import hmac
import re
from base64 import b64encode
from hashlib import sha256
from http import HTTPStatus
from pathlib import Path

from prefect.server.api.server import create_app as create_prefect_app
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from recmodels.flows.cli.credentials import get_configured_auth_string
from recmodels.flows.cli.service import REPORTS_PATH
from recmodels.lake.layout import RUN_ID_PATTERN

PAGE_PATTERN = rf".*/reports/[^/]+/({RUN_ID_PATTERN}|history)\.html"
# A browser's navigation carries no credentials: Prefect's UI keeps them in the origin's local storage.
LOADER_SCRIPT = """
const headers = {Authorization: `Basic ${localStorage.getItem("prefect-password")}`};
fetch(location.pathname, {headers}).then(async response => {
  if (response.status === 401) return document.body.hidden = false;
  const html = await response.text();
  document.open(); document.write(html); document.close();
});
"""
LOADER_PAGE = (
    '<!doctype html><meta name="color-scheme" content="light dark"><title>recmodels</title><body hidden>'
    f'<p><a href="/v2/">Log in to Prefect</a>, and open this address again.</p><script>{LOADER_SCRIPT}</script>'
)
SCRIPT_HASH = b64encode(sha256(LOADER_SCRIPT.encode()).digest()).decode()
HEADERS = {
    # The policy outlives `document.write`, so that no page can run a script with the origin's credentials.
    "Content-Security-Policy": f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{SCRIPT_HASH}'; "
    "connect-src 'self'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
}


def create_app() -> Starlette:
    app = create_prefect_app(final=True)
    app.router.routes.insert(0, Route(f"{REPORTS_PATH}/{{path:path}}", serve_page))
    return app


def serve_page(request: Request) -> Response:
    """Serve the page whose absolute path follows `REPORTS_PATH`, since each run may name another lake."""
    auth_string = get_configured_auth_string()
    assert auth_string
    expected_header = b"Basic " + b64encode(auth_string.encode())
    if not hmac.compare_digest(request.headers.get("Authorization", "").encode(), expected_header):
        return HTMLResponse(LOADER_PAGE, HTTPStatus.UNAUTHORIZED, HEADERS)
    path = Path("/", request.path_params["path"])
    if not re.fullmatch(PAGE_PATTERN, str(path)) or not path.is_file() or path.is_symlink():
        return HTMLResponse(
            "<p>No such report. <code>clean</code> may have deleted it.", HTTPStatus.NOT_FOUND, HEADERS
        )
    return HTMLResponse(path.read_bytes(), headers=HEADERS)
