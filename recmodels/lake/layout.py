"""Name patterns and listings that distinguish the lake's entries from user files in the same directories."""

import os
import re
from pathlib import Path

from recmodels.lake.files import MANIFEST, hash_directory, hash_json, read_sealed_json

HASH_PATTERN = "[0-9a-f]{32}"
KEY_PATTERN = rf"[a-z][\w-]*-{HASH_PATTERN}"
"""`STAGE-HASH` for any stage name. A user's file can match too, so the name alone does not show ownership."""
RUN_ID_PATTERN = r"\d{8}T\d{6}\.\d{6}Z"
RELEASE_NAME_PATTERN = r"\d{5,}-\d{8}T\d{6}(?:\.\d{6})?Z"
"""The microseconds (absent in format 1) make release names unique across datasets."""
RECORD_NAME_PATTERN = r"(live|settings|output|last_run|erased|sinks|tuned|trials-[\w-]+)\.json"
REPLACEMENTS_DIRECTORY = ".replacements"
TEMPORARY_NAME_PATTERN = rf"\.draft-{HASH_PATTERN}"


def list_entries(directory: Path, pattern: str) -> list[Path]:
    """Return the sorted entries of `directory` whose names fully match the regex `pattern`, except symlinks."""
    matches = (path for path in directory.glob("*") if re.fullmatch(pattern, path.name))
    return sorted(path for path in matches if not path.is_symlink())


def list_key_files(lake: Path) -> list[Path]:
    """Return the readable key files of `lake` whose sealed manifest matches the stage in the file name."""
    return [
        path
        for path in list_entries(lake / "keys", rf"{KEY_PATTERN}\.json")
        if path.is_file()
        and os.access(path, os.R_OK)
        and read_sealed_json(path).get("stage") == path.stem.rpartition("-")[0]
    ]


def list_checkpoints(lake: Path) -> list[Path]:
    return list_entries(lake / "checkpoints", rf"{KEY_PATTERN}\.({HASH_PATTERN}|cold)\.safetensors")


def list_artifacts(lake: Path) -> list[Path]:
    """Return the artifact directories of `lake`: those whose name equals the digest of their content."""
    return [
        path
        for path in list_entries(lake / "artifacts", HASH_PATTERN)
        if path.name == hash_json(read_sealed_json(path / MANIFEST).get("checksums"))
        or path.name == hash_json(hash_directory(path))
    ]
