"""Which experiment was live when. Each manifest holds the whole timeline, so it outlives old releases.

Times are those of the log, in microseconds: a release's period starts at the reference time of its events.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from recmodels.experiments.settings import ExperimentSettings
from recmodels.lake.releases import Dataset, Release

MANIFEST_KEY = "experiments"


@dataclass(frozen=True)
class Period:
    """The time from one published release to the next."""

    start: int
    digest: str | None
    """The digest of the release's experiment; None without one."""
    control: str
    """A hash of the current settings."""
    is_rolled_back: bool = False
    """Whether a release with another `digest` replaced this one, at an unknown time in the period."""


@dataclass(frozen=True)
class Timeline:
    periods: tuple[Period, ...] = ()
    definitions: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The latest `experiment` table of each digest."""

    @classmethod
    def from_release(cls, release: Release) -> Self:
        record = release.manifest.get(MANIFEST_KEY, {})
        return cls(
            tuple(Period(**period) for period in record.get("periods", ())), record.get("definitions", {})
        )

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        """Return the timeline of the newest trained release, with a current rollback marked."""
        releases = (release for release in reversed(dataset.list_releases()) if release.manifest)
        newest = next((release for release in releases if release.source == release), None)
        timeline, live = cls.from_release(newest) if newest else cls(), dataset.get_live_release()
        is_replaced = live and live.manifest and cls.from_release(live).digest != timeline.digest
        if not (is_replaced and timeline.periods):
            return timeline
        *earlier_periods, last_period = timeline.periods
        return replace(timeline, periods=(*earlier_periods, replace(last_period, is_rolled_back=True)))

    @property
    def digest(self) -> str | None:
        return self.periods[-1].digest if self.periods else None

    def add_period(self, start: int, experiment: ExperimentSettings | None, control: str) -> Self:
        """Return the timeline with the period of a new release."""
        if experiment is None and self.digest is None:
            return self
        definitions = {experiment.digest: experiment.model_dump(mode="json")} if experiment else {}
        # A log that was cut back must not reassign the events of earlier periods.
        start = max([start, *(period.start for period in self.periods[-1:])])
        period = Period(start, experiment.digest if experiment else None, control)
        return replace(self, periods=(*self.periods, period), definitions=self.definitions | definitions)

    def list_experiments(self) -> list[ExperimentSettings]:
        """Return every version of every experiment, the most recently live one first."""
        digests = dict.fromkeys(period.digest for period in reversed(self.periods))
        return [ExperimentSettings.parse(self.definitions[digest]) for digest in digests if digest]

    def to_manifest(self) -> dict[str, Any]:
        return {MANIFEST_KEY: asdict(self)} if self.periods else {}
