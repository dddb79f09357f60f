"""Durations as text, such as `90m`, `3h`, `14d` and `2w`."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator

UNIT_DAYS = {"w": 7, "d": 1, "h": 1 / 24, "m": 1 / 1440}
MAX_DAYS = 36_500


def parse_duration(text: str) -> float:
    """Return the duration `text` in days, or raise `ValueError`."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([wdhm])", text)
    if not match or not 0 < (days := float(match[1]) * UNIT_DAYS[match[2]]) <= MAX_DAYS:
        raise ValueError(
            f"'{text}' is not a duration; use minutes, hours, days or weeks, as in 30m, 3h, 14d or 4w"
        )
    return days


def format_duration(days: float) -> str:
    """Return `days` in days, hours or minutes, whichever is the largest unit that it reaches."""
    unit = next((unit for unit in "dh" if days >= 0.999 * UNIT_DAYS[unit]), "m")
    return f"{float(f'{days / UNIT_DAYS[unit]:.3g}'):g}{unit}"


def _validate_duration(value: Any) -> str:
    parse_duration(str(value))
    return str(value)


Duration = Annotated[str, BeforeValidator(_validate_duration)]
