"""Checksums, file locks and crash-safe atomic writes."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from recmodels.errors import RecmodelsError
from recmodels.lake.access import apply_access_marker

FORMAT = 4
"""The storage format that this version writes. Earlier formats are read, and later ones are rejected."""
MANIFEST = "manifest.json"


def hash_json(value: Any) -> str:
    """Return the first 32 hex digits of the SHA-256 of `value`, serialized as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_directory(directory: Path) -> dict[str, str]:
    """Return the SHA-256 of each file under `directory` by relative path, excluding the manifest."""
    files = (path for path in sorted(directory.rglob("*")) if path.is_file() and path != directory / MANIFEST)
    return {path.relative_to(directory).as_posix(): hash_file(path) for path in files}


def get_directory_bytes(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def read_json(path: Path) -> Any:
    """Return the JSON value in `path`, or None if the file is missing or invalid."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def add_seal(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return `manifest` with a `seal` key: a checksum that detects corruption which leaves valid JSON."""
    content = {key: value for key, value in manifest.items() if key != "seal"}
    return manifest | {"seal": hash_json(content)}


def read_sealed_json(path: Path) -> dict[str, Any]:
    """Return the manifest in `path`, or an empty dict if it is missing or fails its `seal` checksum."""
    manifest = read_json(path)
    return manifest if isinstance(manifest, dict) and manifest == add_seal(manifest) else {}


def write_json(path: Path, value: Any) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(value, indent=1))


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary file path, and rename it to `path` if the block succeeds."""
    with create_temporary_directory(path.parent) as directory:
        yield directory / path.name
        commit_path(directory / path.name, path)


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a new directory in `parent`, and delete it on exit. Clean-up deletes any left by a crash."""
    directory = parent / f".draft-{uuid.uuid4().hex}"
    directory.mkdir(parents=True)
    try:
        apply_access_marker(directory, parent)
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def commit_path(temporary_path: Path, path: Path) -> None:
    """Flush the file or directory `temporary_path` to disk, then rename it to `path`."""
    apply_access_marker(temporary_path, path.parent)
    for entry in (*temporary_path.rglob("*"), temporary_path):
        _fsync_path(entry)
    temporary_path.replace(path)
    _fsync_path(path.parent)


def remove_atomically(path: Path) -> None:
    """Delete the file or directory `path` by first renaming it, so that no reader sees a partial deletion."""
    with create_temporary_directory(path.parent) as directory:
        path.rename(directory / path.name)


@contextmanager
def hold_lock(path: Path, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Hold an `flock` on `path`, which the kernel releases if the process dies.

    With `wait=False`, a conflicting lock raises `BlockingIOError`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        yield


@contextmanager
def translate_os_errors() -> Iterator[None]:
    """Re-raise Polars and safetensors I/O errors, whose errno is only in the message, as `OSError`."""
    try:
        yield
    except Exception as error:
        match = re.search(r"\(os error (\d+)\)", str(error))
        if not match or isinstance(error, RecmodelsError) or getattr(error, "errno", None):
            raise
        error_number = int(match[1])
        raise OSError(error_number, os.strerror(error_number)) from error


def _fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
