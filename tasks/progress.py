"""The overall progress of a run, and the estimate of its remaining time."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Lock, get_ident

DEFAULT_UNITS = 0.2
"""The work of a stage call that has no estimate."""
PRIOR_UNITS = 2.0
"""The weight of the initial rate, 1 s per unit, which keeps the first short calls from dominating."""
MAX_INFERRED_FRACTION = 0.9
"""The limit of a completed fraction that is inferred from the elapsed time."""


@dataclass(eq=False)
class TrackedWork:
    """A running stage call, or a batch of calls on a cluster."""

    description: str
    units: float
    start_time: float
    is_measured: bool
    """Whether the duration counts toward the rate. False without an estimate, and for a cache hit."""
    thread_id: int = field(default_factory=get_ident)
    fraction: float = 0.0
    fraction_seconds: float = 0.0
    """The time from `start_time` to the last report of `fraction`."""


@dataclass(frozen=True)
class ProgressStatus:
    description: str
    fraction: float | None = None
    """None until the run has estimated its work, as is `remaining_seconds`."""
    remaining_seconds: float | None = None


class ProgressTracker:
    """Accounts for pending, running and completed work units. It is thread-safe."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, Lock()
        self._units_by_label: dict[str, float] = {}
        self._started_labels: set[str] = set()
        self._running: list[TrackedWork] = []
        self._last_description = "starting"
        self._completed_units = 0.0
        self._measured_units = self._measured_seconds = PRIOR_UNITS

    def expect_work(self, units_by_label: Mapping[str, float]) -> None:
        """Replace the estimates. That of a label which has started counts only if the label starts again."""
        with self._lock:
            self._units_by_label = dict(units_by_label)

    @contextmanager
    def track_work(self, labels: Sequence[str]) -> Iterator[TrackedWork]:
        """Count the calls `labels` as running for the duration of the block, and then as completed."""
        description = labels[0] + (f" and {len(labels) - 1} more" if len(labels) > 1 else "")
        with self._lock:
            units = sum(self._units_by_label.get(label, DEFAULT_UNITS) for label in labels)
            is_estimated = all(label in self._units_by_label for label in labels)
            work = TrackedWork(description, units, self._clock(), is_estimated)
            self._started_labels.update(labels)
            self._running.append(work)
            self._last_description = description
        try:
            yield work
        finally:
            with self._lock:
                self._running.remove(work)
                self._completed_units += work.units
                if work.is_measured:
                    self._measured_units += work.units
                    self._measured_seconds += self._clock() - work.start_time

    def report_fraction(self, fraction: float) -> None:
        """Set the completed fraction of the call that is running in this thread."""
        with self._lock:
            for work in self._running:
                if work.thread_id == get_ident():
                    work.fraction, work.fraction_seconds = fraction, self._clock() - work.start_time

    def get_status(self) -> ProgressStatus:
        with self._lock:
            description = ", ".join(work.description for work in self._running) or self._last_description
            if not any(self._units_by_label.values()):
                return ProgressStatus(description)
            seconds_per_unit = self._compute_seconds_per_unit()
            completed_units = self._completed_units
            remaining_units = sum(
                units for label, units in self._units_by_label.items() if label not in self._started_labels
            )
            for work in self._running:
                elapsed_units = (self._clock() - work.start_time) / seconds_per_unit
                units = work.fraction * work.units or min(elapsed_units, MAX_INFERRED_FRACTION * work.units)
                completed_units += units
                remaining_units += work.units - units
        fraction = completed_units / (completed_units + remaining_units) if remaining_units else 1.0
        return ProgressStatus(description, fraction, remaining_units * seconds_per_unit)

    def _compute_seconds_per_unit(self) -> float:
        """Return the rate of the completed calls and of the reported fractions of the running calls."""
        running = [work for work in self._running if work.is_measured]
        seconds = self._measured_seconds + sum(work.fraction_seconds for work in running)
        return seconds / (self._measured_units + sum(work.fraction * work.units for work in running))


_active_trackers: list[ProgressTracker] = []


@contextmanager
def use_tracker(tracker: ProgressTracker) -> Iterator[None]:
    """Make flows that start in the block report to `tracker`, which cannot be a flow parameter."""
    _active_trackers.append(tracker)
    try:
        yield
    finally:
        _active_trackers.remove(tracker)


def get_active_tracker() -> ProgressTracker | None:
    return _active_trackers[-1] if _active_trackers else None
