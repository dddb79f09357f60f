"""The record of the output files that a dataset has published to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from recmodels.lake.files import hash_file
from recmodels.lake.releases import Dataset
from recmodels.lake.relocation import Relocation


@dataclass(frozen=True)
class OutputRecord:
    """The content of a dataset's `output.json`, with paths rebased to the lake's current location."""

    dataset: Dataset
    checksums: Mapping[Path, str | None]
    """The SHA-256 of each published file at write time, or None if unknown."""
    regular_paths: Sequence[Path]
    """The outputs that every rerun and rollback writes, which excludes a path given once with `--output`."""
    originals: Mapping[Path, Path]
    """In a copied project, maps each output path of the original project to the original lake."""
    scenarios: Mapping[Path, str]
    """The scenario of each output that does not hold the main lists."""

    @classmethod
    def read(cls, dataset: Dataset) -> Self:
        record = dataset.read_record("output")
        if "path" in record:
            record = _migrate_record(dataset, record)
        relocation = Relocation(dataset, Path(record.get("lake", dataset.lake)))
        saved_checksums = record.get("checksums", {})
        relocated_paths = {path: relocation.locate_output(Path(path)) for path in saved_checksums}
        originals = {
            path: relocation.saved_lake for path in saved_checksums if relocated_paths[path] != Path(path)
        }
        originals |= record.get("originals", {})
        return cls(
            dataset,
            {path: saved_checksums[saved_path] for saved_path, path in relocated_paths.items() if path},
            [path for saved_path in record.get("regular", ()) if (path := relocated_paths.get(saved_path))],
            {
                Path(path): Path(lake)
                for path, lake in originals.items()
                if Relocation(dataset, Path(lake)).is_copy
            },
            {
                path: name
                for saved_path, name in record.get("scenarios", {}).items()
                if (path := relocated_paths.get(saved_path))
            },
        )

    def __contains__(self, path: Path) -> bool:
        return contains_path(self.checksums, path)

    def is_unmodified(self, path: Path) -> bool:
        """Return whether the checksum of `path` equals that of a published output."""
        return path.is_file() and hash_file(path) in self.checksums.values()

    def select_regular_paths(self, configured: Sequence[Path], written: Sequence[Path]) -> Sequence[Path]:
        """Return the regular outputs after a run that wrote `written`.

        A path that is not in `configured` qualifies only if it is the first output or was published before.
        """
        recurring_paths = [path for path in written if path in configured or path in self]
        return recurring_paths or self.regular_paths or written

    def save(self, written: Sequence[Path], regular: Sequence[Path], scenarios: Mapping[Path, str]) -> None:
        """Update `output.json` with the checksums of `written`, and the outputs `regular` and `scenarios`."""
        # A removed scenario's file is dropped from the record, or a rollback would write the main lists to it.
        retained = {
            path: value
            for path, value in self.checksums.items()
            if path in regular or path in scenarios or (path.exists() and path not in self.scenarios)
        }
        checksums = dict.fromkeys(regular) | retained | {path: hash_file(path) for path in written}
        record = {
            "lake": str(self.dataset.lake),
            "checksums": {str(path): value for path, value in checksums.items()},
            "regular": [str(path) for path in regular if path not in scenarios],
            "scenarios": {str(path): name for path, name in scenarios.items()},
            "originals": {
                str(path): str(lake) for path, lake in self.originals.items() if path not in written
            },
        }
        if record != self.dataset.read_record("output"):
            self.dataset.write_record("output", record)


def contains_path(paths: Iterable[Path], path: Path) -> bool:
    """Return whether `paths` contains `path` after resolving symlinks."""
    return path.resolve() in {other.resolve() for other in paths}


def _migrate_record(dataset: Dataset, record: dict[str, Any]) -> dict[str, Any]:
    """Convert a version 0.1.0 `record`, which has only the last output, using the release manifests."""
    release_settings = [release.manifest.get("settings", {}) for release in dataset.list_releases()]
    lake = next(
        (settings["lake"] for settings in reversed(release_settings) if "lake" in settings), str(dataset.lake)
    )
    paths = [
        settings["output"]
        for settings in release_settings
        if settings.get("output") and settings["lake"] == lake
    ]
    paths += [] if paths[-1:] == [record["path"]] else [record["path"]]
    repeated_paths = [path for path in paths if paths.count(path) > 1]
    checksums = dict.fromkeys(paths) | {record["path"]: record["checksum"]}
    return {"lake": lake, "checksums": checksums, "regular": repeated_paths[-1:] or paths[:1]}
