"""Safetensors files of named arrays, and training checkpoints."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from recmodels.lake.files import replace_atomically

if TYPE_CHECKING:
    from recmodels.data.histories import Array, Arrays

CHECKSUM_KEY = "sha256"


def save_arrays(path: Path, arrays: "Arrays") -> None:
    """Write `arrays` to `path` in the safetensors format."""
    path.touch()
    mode = path.stat().st_mode
    # safetensors copies raw memory, so a strided array must be made contiguous.
    contiguous_arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    save_file(contiguous_arrays, path)
    path.chmod(mode)  # safetensors creates the file with mode 0600


@dataclass(frozen=True)
class CheckpointFile:
    """The training state of an unfinished fit, stored at `path` with a checksum."""

    path: Path

    def load(self) -> "Arrays | None":
        """Return the saved arrays, or None if the file is missing or corrupt."""
        try:
            arrays = load_file(self.path)
        except (FileNotFoundError, SafetensorError):
            return None
        checksum = arrays.pop(CHECKSUM_KEY, np.empty(0))
        return arrays if np.array_equal(checksum, _compute_checksum(arrays)) else None

    def save(self, arrays: "Arrays") -> None:
        """Replace the file atomically with `arrays` and their checksum."""
        with replace_atomically(self.path) as temporary_path:
            save_arrays(temporary_path, {**arrays, CHECKSUM_KEY: _compute_checksum(arrays)})


def _compute_checksum(arrays: "Arrays") -> "Array":
    """Return the SHA-256 of the names, dtypes, shapes and data of `arrays`; uint8, shape (32,)."""
    hasher = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        hasher.update(f"{name} {array.dtype} {array.shape}".encode())
        hasher.update(np.ravel(array).data)
    return np.frombuffer(hasher.digest(), np.uint8)
