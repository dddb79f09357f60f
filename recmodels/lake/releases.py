"""A dataset's releases, and the pointer that names the live one."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from recmodels.errors import InputError, RecmodelsError
from recmodels.lake.files import (
    FORMAT,
    MANIFEST,
    add_seal,
    commit_path,
    create_temporary_directory,
    hash_directory,
    hash_file,
    hold_lock,
    read_json,
    read_sealed_json,
    write_json,
)
from recmodels.lake.layout import (
    RECORD_NAME_PATTERN,
    RELEASE_NAME_PATTERN,
    REPLACEMENTS_DIRECTORY,
    RUN_ID_PATTERN,
    list_entries,
)

DEFAULT_LAKE = Path("data_lake")


@dataclass(frozen=True)
class Release:
    """An immutable, self-contained directory with the lists, the model and the report."""

    directory: Path

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def number(self) -> int:
        return parse_release_number(self.name)

    @property
    def source(self) -> "Release":
        """The release that trained the model: this release, unless a stock refresh derived it from another."""
        return Release(self.directory.with_name(self.manifest.get("derived_from", self.name)))

    @property
    def previous(self) -> "Release | None":
        """The source of the release that was live before this one."""
        name = self.manifest.get("previous")
        return Release(self.directory.with_name(name)) if name else None

    @property
    def replacement(self) -> Path:
        """The directory in which an erasure stages the rewritten release."""
        return self.directory.with_name(REPLACEMENTS_DIRECTORY) / self.name

    @property
    def lists(self) -> Path:
        return self.directory / "lists.parquet"

    @property
    def report(self) -> Path:
        return self.directory / "report.html"

    @property
    def manifest(self) -> dict[str, Any]:
        """The content of `manifest.json`, or an empty dict if the file is missing or corrupt."""
        manifest = read_sealed_json(self.directory / MANIFEST)
        if manifest.get("format", FORMAT) > FORMAT:
            raise InputError(
                f"{self.directory} has format {manifest['format']}, but the maximum supported is {FORMAT}: "
                "upgrade recmodels"
            )
        return manifest

    def list_corrupt_files(self) -> list[str]:
        """Return the files in the manifest that are missing or fail their checksum. Other files are ignored."""
        expected = self.manifest.get("checksums")
        if expected is None:
            return [MANIFEST]
        actual = {
            name: hash_file(self.directory / name) for name in expected if (self.directory / name).is_file()
        }
        return [name for name in expected if actual.get(name) != expected[name]]

    def is_intact(self) -> bool:
        return not self.list_corrupt_files()


Staging = Callable[[Release], AbstractContextManager[object]]
"""A context manager factory that wraps the pointer update. An exception on entry cancels the update."""


@dataclass(frozen=True)
class Dataset:
    """The releases, records, reports and journals that `lake` stores under `name`."""

    lake: Path
    name: str

    @classmethod
    def list_all(cls, lake: Path) -> list[Self]:
        datasets = [cls(lake, directory.name) for directory in sorted(lake.glob("datasets/*/"))]
        return [
            dataset
            for dataset in datasets
            if dataset.list_releases() or (dataset.directory / "live.json").exists()
        ]

    @classmethod
    def list_readable(cls, lake: Path) -> list[Self]:
        """Return the datasets in `lake` whose records the current account can read."""
        records = {
            dataset: list_entries(dataset.directory, RECORD_NAME_PATTERN) for dataset in cls.list_all(lake)
        }
        return [
            dataset for dataset, paths in records.items() if all(os.access(path, os.R_OK) for path in paths)
        ]

    @classmethod
    def list_with_data(cls, lake: Path) -> list[Self]:
        """Return `list_all(lake)`, and the datasets that have only had dry, stopped or failed runs."""
        names = {path.name for path in lake.glob("uses/*/") if list_entries(path, RUN_ID_PATTERN)}
        names |= {path.parent.name for path in lake.glob("datasets/*/history.json")}
        return [cls(lake, name) for name in sorted(names | {dataset.name for dataset in cls.list_all(lake)})]

    @classmethod
    def find_by_name(cls, lake: Path, name: str | None) -> Self:
        """Return the dataset `name` in `lake`, or the only dataset if `name` is None."""
        return cls.select_by_name(cls.list_all(lake), lake, name)

    @classmethod
    def select_by_name(cls, datasets: Sequence[Self], lake: Path, name: str | None) -> Self:
        names = [dataset.name for dataset in datasets]
        if not names:
            raise InputError(
                f"{lake}: the lake holds no dataset with a release; "
                "publish one with `recmodels run`, or specify another lake with `lake`"
            )
        if name is None and len(names) > 1:
            raise InputError(f"{lake} holds several datasets; choose one with `name`: {', '.join(names)}")
        if name is not None and name not in names:
            raise InputError(f"{lake} has no dataset '{name}'; available datasets: {', '.join(names)}")
        return cls(lake, name or names[0])

    @property
    def directory(self) -> Path:
        return self.lake / "datasets" / self.name

    @property
    def reports(self) -> Path:
        return self.lake / "reports" / self.name

    @property
    def journals(self) -> Path:
        return self.lake / "uses" / self.name

    @property
    def lock(self) -> Path:
        """The lock file that guards updates of the pointer, the outputs and the published settings."""
        return self.lake / "locks" / f"dataset-{self.name}"

    @property
    def pointer(self) -> dict[str, str]:
        """The content of `live.json`: the live `release` and the `fingerprint` of the last run that published."""
        return self.read_record("live")

    def read_record(self, record: str) -> dict[str, Any]:
        """Return the content of the JSON file named `record`, or an empty dict if it is missing or corrupt."""
        value = read_json(self.directory / f"{record}.json")
        return value if isinstance(value, dict) else {}

    def write_record(self, record: str, value: dict[str, Any]) -> None:
        write_json(self.directory / f"{record}.json", value)

    def list_releases(self) -> list[Release]:
        """Return the releases, oldest first."""
        return [
            Release(directory)
            for directory in list_entries(self.directory / "releases", RELEASE_NAME_PATTERN)
        ]

    def list_reports(self) -> list[Path]:
        """Return the paths of the run reports, oldest first."""
        return list_entries(self.reports, rf"{RUN_ID_PATTERN}\.html")

    def get_live_release(self) -> Release | None:
        name = str(self.pointer.get("release"))
        return (
            Release(self.directory / "releases" / name) if re.fullmatch(RELEASE_NAME_PATTERN, name) else None
        )

    def find_intact_release(self) -> Release | None:
        """Return the live release if intact, or else the newest intact one, preferring those not rolled back."""
        releases, live = self.list_releases()[::-1], self.get_live_release()
        releases.sort(key=lambda release: live is not None and release.number > live.number)
        return next((release for release in releases if release.is_intact()), None)

    def is_rolled_back(self) -> bool:
        """Return whether any release has a newer model than the live release."""
        live = self.get_live_release()
        return live is not None and any(
            other.source.number > live.source.number for other in self.list_releases()
        )

    def publish_release(
        self,
        build: Callable[[Path], None],
        manifest: dict[str, Any],
        expected_pointer: dict[str, str],
        staging: Staging = nullcontext,
    ) -> Release:
        """Create a release from the directory that `build` writes, and make it live.

        The pointer update is a compare-and-swap against `expected_pointer`. On a mismatch, return the live
        release if it has the fingerprint and catalogue of `manifest`, and otherwise raise `RecmodelsError`.
        """
        with (
            hold_lock(self.lock),
            create_temporary_directory(self.directory / "releases") as temporary_directory,
        ):
            live = self.get_live_release()
            if self.pointer != expected_pointer:
                identity_keys = ("fingerprint", "catalogue")
                if live and all(live.manifest.get(key) == manifest.get(key) for key in identity_keys):
                    with staging(live):
                        return live
                raise RecmodelsError(
                    f"the live release of dataset '{self.name}' changed to {live and live.name} "
                    "after the gate checked this run: run it again"
                )
            creation_time = datetime.now(UTC)
            number = 1 + max((release.number for release in self.list_releases()), default=0)
            release = Release(self.directory / "releases" / f"{number:05}-{creation_time:%Y%m%dT%H%M%S.%fZ}")
            staged_release = Release(temporary_directory / release.name)
            staged_release.directory.mkdir()
            build(staged_release.directory)
            lineage = {"previous": live and live.source.name}
            header = {"format": FORMAT, "created": creation_time.isoformat(timespec="seconds")}
            content = {"checksums": hash_directory(staged_release.directory)}
            write_json(staged_release.directory / MANIFEST, add_seal(lineage | manifest | header | content))
            # A derived release keeps the previous fingerprint, so an active rollback stays in effect.
            pointer = (
                expected_pointer if "derived_from" in manifest else {"fingerprint": manifest["fingerprint"]}
            )
            with staging(staged_release):
                commit_path(staged_release.directory, release.directory)
                self.write_record("live", pointer | {"release": release.name})
            return release

    def roll_back_release(self, to: str | None = None, staging: Staging = nullcontext) -> Release:
        """Make the release `to` (a name or number) live. The default is the previously live release."""
        with hold_lock(self.lock):
            target = self._find_rollback_target(to)
            if target is None:
                description = f"release '{to}'" if to else "earlier release"
                names = ", ".join(release.name for release in self.list_releases()) or "none"
                raise InputError(f"dataset '{self.name}' has no {description}; valid values of `to`: {names}")
            if not target.is_intact():
                raise InputError(f"{target.directory} is corrupt: specify another release with `to`")
            with staging(target):
                # The fingerprint is kept, so a run without new data does not republish the same lists.
                self.write_record("live", self.pointer | {"release": target.name})
            return target

    def _find_rollback_target(self, to: str | None) -> Release | None:
        releases, live = self.list_releases(), self.get_live_release()
        if to:
            matches = (
                release for release in releases if to.zfill(5) in (release.name, f"{release.number:05}")
            )
        elif live and live.manifest:
            matches = (release for release in releases if release.name == live.manifest["previous"])
        else:
            return self.find_intact_release()
        return next(matches, None)


def parse_release_number(name: str) -> int:
    return int(name.partition("-")[0])


def find_live_directory(lake: Path, name: str | None = None) -> Path:
    """Return the directory of the live release of dataset `name` in `lake`."""
    dataset = Dataset.find_by_name(lake, name)
    release = dataset.get_live_release()
    if release is None:
        raise InputError(f"dataset '{dataset.name}' in {lake} has no release yet: use `recmodels run`")
    if not release.directory.exists() and release.replacement.exists():  # between the two renames of a swap
        return release.replacement
    if not release.manifest:
        raise InputError(
            f"{release.directory} has a corrupt manifest: publish a new release with `recmodels run`"
        )
    return release.directory
