"""The interface through which a run calls its stage functions and displays its results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from recmodels.lake.files import translate_os_errors
from recmodels.lake.journal import Journal
from recmodels.numerics.memory import translate_memory_errors

R = TypeVar("R")


@dataclass(frozen=True)
class StageCall(Generic[R]):
    """A stage function with its arguments."""

    label: str
    """The display name: the stage or operation, optionally followed by a qualifier, as in "train ease"."""
    function: Callable[..., R]
    arguments: tuple[Any, ...] = ()

    def call_function(self) -> R:
        """Return the function's result, translating the libraries' allocation and I/O errors."""
        with translate_memory_errors(self.label), translate_os_errors():
            return self.function(*self.arguments)


def is_cached(result: object) -> bool:
    """Whether the stage call that returned `result` was a cache hit."""
    return bool(getattr(result, "cached", False))


class Executor:
    """Calls stage functions sequentially in this process, and displays nothing.

    A subclass can add retries, a cluster and a UI. It must be picklable, because workers receive it.
    """

    is_speculative = False
    """Whether the executor may abandon the run at a cache miss, which must then leave no trace in the lake."""
    owns_process = True
    """Whether a run may leave the process's allocator, environment and thread pools changed."""

    def execute_call(self, call: StageCall[R]) -> R:
        """Return the result of `call`, computed in this process."""
        return call.call_function()

    def execute_batch(
        self, calls: Sequence[StageCall[R]], cluster_address: str | None, requires_gpu: bool
    ) -> list[R]:
        """Return the results of the independent `calls`, in order. This class ignores the cluster options."""
        return [self.execute_call(call) for call in calls]

    def expect_work(self, units_by_label: Mapping[str, float]) -> None:
        """Replace the estimated work of all stage calls that have not started, keyed by `StageCall.label`.

        One unit is about 1 s on two reference cores. A label may run more than once, and may be missing.
        """

    def prepare_build(self, journal: Journal) -> None:
        """Called on each cache miss of the run that owns `journal`. An exception cancels the build."""

    def show_markdown(self, key: str, title: str, markdown: str) -> None:
        """Display `markdown`. A UI renders it and `title` unescaped, so neither may contain user data."""

    def show_image(self, key: str, title: str, uri: str) -> None:
        """Display the image at `uri`."""

    def show_report(self, path: Path) -> None:
        """Display a link to the run's HTML page at `path`."""

    def create_progress_callback(self, description: str) -> Callable[[float], None]:
        """Return a function that displays the completed fraction, in [0, 1], under `description`."""
        return lambda fraction: None


DIRECT_EXECUTOR = Executor()
