"""The per-run log of cache keys and stage timings. Clean-up retains the keys of each retained journal."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recmodels.lake.artifacts import Artifact


@dataclass(frozen=True)
class StageTiming:
    stage: str
    seconds: float
    cached: bool


@dataclass(frozen=True)
class Journal:
    """A JSON Lines file to which every process of a run appends."""

    path: Path

    def record_key(self, key: str) -> None:
        self._append_entry({"key": key})

    def record_artifact(self, artifact: Artifact) -> None:
        self._append_entry({"key": artifact.key, "work": [artifact.stage, artifact.seconds, artifact.cached]})

    def read_keys(self) -> set[str]:
        return {entry["key"] for entry in self._read_entries()}

    def read_timings(self) -> list[StageTiming]:
        """Return one timing per cache key, from the first entry that records its artifact."""
        timings_by_key = {
            entry["key"]: entry["work"] for entry in self._read_entries()[::-1] if "work" in entry
        }
        return [StageTiming(*values) for values in timings_by_key.values()]

    def _append_entry(self, entry: dict[str, Any]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            file.write(f"{json.dumps(entry)}\n")

    def _read_entries(self) -> list[dict[str, Any]]:
        entries = []
        for line in self.path.read_bytes().splitlines():
            with suppress(ValueError):  # a full disk can truncate a line
                entries.append(json.loads(line))
        return [entry for entry in entries if isinstance(entry, dict) and "key" in entry]
