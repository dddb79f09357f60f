"""The snapshot of a dataset's live release, replaced after a publish, a rollback or an erasure."""

import logging
import time
from collections.abc import Callable
from threading import Event

from recmodels.errors import InputError, RecmodelsError
from recmodels.lake.releases import Dataset, Release, find_live_directory
from recmodels.serving.http.snapshot import Snapshot

POLL_SECONDS = 0.5
RETRY_SECONDS = 10
"""The delay before a release that failed to load is tried again, since verifying it reads every file."""

logger = logging.getLogger("recmodels")


class ReleaseWatcher:
    """`snapshot` is replaced only by a completely loaded one, so no request waits for a load."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.is_stale, self.failure_count = dataset, False, 0
        self.snapshot: Snapshot | None = Snapshot(self._get_live_release())
        self._failure_times: dict[tuple[str, str | None], float] = {}
        logger.info("Serving release %s of %s.", self.snapshot.release.name, dataset.name)

    def watch_release(self, stop: Event, after_switch: Callable[[], object]) -> None:
        while not stop.wait(POLL_SECONDS):
            if self.refresh_snapshot():
                after_switch()

    def refresh_snapshot(self) -> bool:
        """Load the live release if it differs from the snapshot, and return whether the snapshot changed."""
        snapshot_id = id(self.snapshot)
        try:
            self.is_stale = not self._try_loading(self._get_live_release())
        except (RecmodelsError, OSError) as error:  # the pointer or a manifest is unreadable
            if not self.is_stale:
                logger.error("The live release cannot be found: %s", error)
            self.is_stale = True
        # An erasure also applies to a release that is served only because the live one is broken.
        served = self.snapshot
        if self.is_stale and served and self._is_rewritten(served) and not self._try_loading(served.release):
            self.snapshot = None
        return id(self.snapshot) != snapshot_id

    def _get_live_release(self) -> Release:
        return Release(find_live_directory(self.dataset.lake, self.dataset.name))

    def _is_rewritten(self, snapshot: Snapshot) -> bool:
        try:
            return snapshot.release.manifest.get("seal", snapshot.seal) != snapshot.seal
        except (InputError, OSError):
            return False

    def _try_loading(self, release: Release) -> bool:
        """Make `release` the snapshot unless it is already, and return whether that succeeded."""
        version = release.name, release.manifest.get("seal")
        if self.snapshot and version == (self.snapshot.release.name, self.snapshot.seal):
            return True
        if version in self._failure_times and time.monotonic() < self._failure_times[version] + RETRY_SECONDS:
            return False
        try:
            self.snapshot = Snapshot(release)
        except Exception as error:  # any failure must leave the server running
            if release.manifest.get("seal") not in (version[1], None):
                return self._try_loading(release)
            logger.error(
                "Release %s failed to load: %s",
                release.name,
                error,
                exc_info=not isinstance(error, RecmodelsError),
            )
            self._failure_times[version] = time.monotonic()
            self.failure_count += 1
            return False
        logger.info("Serving release %s of %s.", release.name, self.dataset.name)
        return True
