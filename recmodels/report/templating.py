"""The Jinja environment of the pages. It escapes all values, and each page's CSP forbids scripts and requests."""

import re
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from recmodels.report.outcome import describe_live_release, format_time


def render_template(name: str, /, **values: Any) -> str:
    return _create_environment().get_template(name).render(**values)


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "describe_live_release": describe_live_release,
        "format_count": "{:,}".format,
        "format_percent": "{:.1%}".format,
        "format_seconds": _format_seconds,
        "format_setting": _format_setting,
        "format_time": format_time,
        "mark_code": _mark_code,
    }
    return environment


def _format_seconds(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 100 else f"{seconds / 60:.1f} min"


def _format_setting(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_setting, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _mark_code(text: str) -> Markup:
    """Escape `text`, and set its spans between backticks as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))
