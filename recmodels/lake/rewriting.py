"""Replacing files of a release under its own name, which only erasure does."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from recmodels.lake.access import copy_permissions
from recmodels.lake.files import (
    MANIFEST,
    add_seal,
    commit_path,
    create_temporary_directory,
    hash_directory,
    write_json,
)
from recmodels.lake.layout import REPLACEMENTS_DIRECTORY
from recmodels.lake.releases import Dataset, Release


def rewrite_release(release: Release, write_changes: Callable[[Path], dict[str, Any]]) -> bool:
    """Replace `release` with a changed and resealed copy. Returns False if nothing changes.

    `write_changes` writes the changed files to the directory that it receives, and returns the new manifest.
    """
    with create_temporary_directory(release.directory.parent) as temporary_directory:
        directory = temporary_directory / release.name
        directory.mkdir()
        manifest = write_changes(directory)
        if not (checksums := hash_directory(directory)):
            return False
        write_json(
            directory / MANIFEST, add_seal(manifest | {"checksums": manifest["checksums"] | checksums})
        )
        for source in sorted(release.directory.rglob("*")):
            target = directory / source.relative_to(release.directory)
            if source.is_dir():
                target.mkdir(exist_ok=True)
            elif not target.exists():
                shutil.copyfile(source, target)
            copy_permissions(source, target)
        copy_permissions(release.directory, directory)
        release.replacement.parent.mkdir(exist_ok=True)
        commit_path(directory, release.replacement)
    _swap_release(release)
    return True


def finish_rewrites(dataset: Dataset) -> None:
    """Complete the swaps that an interruption left, and remove their staging directory."""
    directory = dataset.directory / "releases" / REPLACEMENTS_DIRECTORY
    if directory.exists():
        for replacement in sorted(directory.iterdir()):
            _swap_release(Release(directory.with_name(replacement.name)))
        directory.rmdir()


def _swap_release(release: Release) -> None:
    """No portable call exchanges two directories, so `find_live_directory` covers the gap between the renames."""
    with create_temporary_directory(release.directory.parent) as temporary_directory:
        if release.directory.exists():
            release.directory.rename(temporary_directory / release.name)
        release.replacement.rename(release.directory)
