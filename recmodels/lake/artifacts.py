"""The content-addressed cache of stage results: a key file maps each recipe to the hash of an artifact."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from pydantic_core import to_jsonable_python

from recmodels.lake.files import (
    FORMAT,
    MANIFEST,
    add_seal,
    commit_path,
    create_temporary_directory,
    hash_directory,
    hash_file,
    hash_json,
    hold_lock,
    read_sealed_json,
    remove_atomically,
    write_json,
)
from recmodels.lake.lease import hold_lease

VERSIONED_LIBRARIES = (
    "faiss-cpu",
    "fastexcel",
    "gensim",
    "numpy",
    "polars",
    "pyarrow",
    "scikit-learn",
    "scipy",
    "torch",
)
TOP_LEVEL_NAMES = ("artifacts", "checkpoints", "datasets", "keys", "lock", "locks", "reports", "uses")


@dataclass(frozen=True)
class Artifact:
    """A reference to an immutable directory of stage results."""

    directory: Path
    checksums: Mapping[str, str]
    key: str
    stage: str
    seconds: float
    facts: dict[str, Any] = field(default_factory=dict)
    """Metadata that the stage returned, such as row counts. Downstream cache keys do not depend on it."""
    cached: bool = False

    @property
    def digest(self) -> str:
        return hash_json(self.checksums)

    def __truediv__(self, name: str) -> Self:
        """Return the subdirectory `name` as an artifact, whose digest covers only its own files."""
        checksums = {
            path.removeprefix(f"{name}/"): value
            for path, value in self.checksums.items()
            if path.startswith(f"{name}/")
        }
        return replace(self, directory=self.directory / name, checksums=checksums)


@dataclass(frozen=True)
class Recipe:
    """The inputs that determine a stage's cache key: its settings and its parent artifacts."""

    stage: str
    settings: Any
    parents: Mapping[str, Artifact] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable inputs of the cache key, including the code version."""
        parents = {name: parent.digest for name, parent in self.parents.items()}
        settings = to_jsonable_python(self.settings)
        return {"stage": self.stage, "settings": settings, "parents": parents, "code": get_code_version()}

    @cached_property
    def key(self) -> str:
        return f"{self.stage}-{hash_json(self.to_dict())}"


@dataclass(frozen=True)
class Lake:
    """The artifact cache under the directory `root`."""

    root: Path

    def hold_shared_lock(self) -> AbstractContextManager[None]:
        """Hold the lake's lock in shared mode, which blocks clean-up but not other runs."""
        return hold_lock(self.root / "lock", shared=True)

    def is_managed_path(self, path: Path) -> bool:
        """Return whether `path` is under one of the top-level entries that the lake manages."""
        return any(path.is_relative_to(self.root.resolve() / name) for name in TOP_LEVEL_NAMES)

    def find_artifact(self, key: str) -> Artifact | None:
        """Return the artifact of `key`, or None if it is missing or fails its checksums."""
        manifest = read_sealed_json(self.root / "keys" / f"{key}.json")
        if not manifest:
            return None
        directory = self.root / "artifacts" / hash_json(manifest["checksums"])
        if not directory.is_dir() or hash_directory(directory) != manifest["checksums"]:
            return None
        stage, seconds, facts = manifest["stage"], manifest["seconds"], manifest["facts"]
        return Artifact(directory, manifest["checksums"], key, stage, seconds, facts, cached=True)

    def get_or_build(
        self, recipe: Recipe, build: Callable[[Path], dict[str, Any]], force: bool = False
    ) -> Artifact:
        """Return the cached artifact of `recipe`, or build it on a cache miss or with `force`.

        `build` writes to the directory that it receives, and returns the artifact's metadata.
        """
        key = recipe.key
        # A cache hit needs no lease. After a miss, the previous holder of the lease may have built the artifact.
        if not force and (cached_artifact := self.find_artifact(key)):
            return cached_artifact
        with hold_lease(self.root / "locks" / key):
            if not force and (cached_artifact := self.find_artifact(key)):
                return cached_artifact
            with create_temporary_directory(self.root / "artifacts") as temporary_directory:
                start_time = time.perf_counter()
                facts = to_jsonable_python(build(temporary_directory))
                seconds = time.perf_counter() - start_time
                checksums = hash_directory(temporary_directory)
                manifest = {"format": FORMAT, **recipe.to_dict(), "seconds": seconds, "facts": facts}
                manifest = add_seal(manifest | {"checksums": checksums})
                write_json(temporary_directory / MANIFEST, manifest)
                directory = self._store_directory(temporary_directory, checksums)
            write_json(self.root / "keys" / f"{key}.json", manifest)
            return Artifact(directory, checksums, key, recipe.stage, seconds, facts)

    def _store_directory(self, temporary_directory: Path, checksums: dict[str, str]) -> Path:
        """Move `temporary_directory` to its content address, unless an intact copy is already there."""
        directory = self.root / "artifacts" / hash_json(checksums)
        with hold_lease(self.root / "locks" / "artifacts"):
            if directory.exists() and hash_directory(directory) != checksums:
                remove_atomically(directory)
            if not directory.exists():
                commit_path(temporary_directory, directory)
        return directory


@cache
def get_code_version() -> str:
    """Return a hash of the package's source files and the versions of `VERSIONED_LIBRARIES`."""
    package = Path(__file__).parent.parent
    walk = os.walk(package, followlinks=True)
    files = [Path(directory, name) for directory, _, names in walk for name in names if name.endswith(".py")]
    source_checksums = {file.relative_to(package).as_posix(): hash_file(file) for file in files}
    return hash_json([source_checksums, [version(library) for library in VERSIONED_LIBRARIES]])
