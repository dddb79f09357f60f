"""Exclusion of loopback traffic from HTTP_PROXY, HTTPS_PROXY and ALL_PROXY."""

import os

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


def bypass_proxy_for_loopback() -> None:
    """Add the loopback hosts to `no_proxy`, for this process and its children."""
    configured = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if configured != "*":  # urllib accepts the wildcard only as the entire value
        hosts = dict.fromkeys(host for host in (*configured.split(","), *LOOPBACK_HOSTS) if host)
        os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(hosts)))
