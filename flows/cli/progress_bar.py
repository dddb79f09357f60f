"""The progress bar of `recmodels run`."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from recmodels.tasks.progress import ProgressStatus, ProgressTracker, use_tracker

if TYPE_CHECKING:
    from rich.table import Table

BAR_WIDTH = 24


@contextmanager
def show_progress() -> Iterator[None]:
    """If stderr is a terminal, show the progress of the block's flow on its last line, and erase it on exit."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live

    tracker = ProgressTracker()
    # `Live` replaces `sys.stderr` to print above the bar. `soft_wrap` leaves long paths unbroken.
    console = Console(stderr=True, soft_wrap=True)
    live = Live(
        console=console,
        get_renderable=lambda: _render_status(tracker.get_status()),
        transient=True,
        redirect_stdout=False,
    )
    with live, use_tracker(tracker):
        console.show_cursor()  # a killed process could not restore it
        yield


def format_remaining_time(seconds: float) -> str:
    if seconds <= 90:
        return f"about {max(math.ceil(seconds), 1)} s left"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"about {hours} h {minutes} min left" if hours else f"about {minutes} min left"


def _render_status(status: ProgressStatus) -> "Table":
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    cells = [status.description]
    if status.fraction is not None and status.remaining_seconds is not None:
        cells = [f"{status.fraction:4.0%}", format_remaining_time(status.remaining_seconds), *cells]
    bar = ProgressBar(1, status.fraction or 0, BAR_WIDTH, pulse=status.fraction is None)
    table = Table.grid(padding=(0, 1))
    table.add_row(bar, Text("  ".join(cells), no_wrap=True, overflow="ellipsis"))
    return table
