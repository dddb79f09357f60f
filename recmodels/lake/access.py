"""File permissions that keep derived data no more readable than its sources."""

import os
import shutil
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from recmodels.errors import InputError

ACCESS_MARKER = ".access"
"""An empty file whose group and mode limit the entries that are committed to its directory."""


@dataclass(frozen=True)
class Readers:
    """The accounts that may read a file besides its owner: all of them, one group, or none."""

    everyone: bool = False
    gid: int | None = None

    @classmethod
    def from_files(cls, files: Iterable[Path], destination: Path) -> Self:
        """Return the accounts that can read all `files`.

        The permissions of `destination` and its ancestors are ignored, since they also apply to the derived data.
        """
        resolved_files = {file.resolve() for file in files}
        shared_directories = {destination.resolve(), *destination.resolve().parents}
        directories = {parent for file in resolved_files for parent in file.parents} - shared_directories
        gids: set[int | None] = set()
        for paths, other_bit, group_bit in (
            (resolved_files, stat.S_IROTH, stat.S_IRGRP),
            (directories, stat.S_IXOTH, stat.S_IXGRP),
        ):
            for file_status in map(os.stat, paths):
                if not file_status.st_mode & other_bit:
                    gids.add(file_status.st_gid if file_status.st_mode & group_bit else None)
        return cls(everyone=not gids, gid=gids.pop() if len(gids) == 1 else None)

    def restrict_path(self, path: Path) -> None:
        """Clear the mode bits of `path` that grant access to non-readers. No mode bit is ever set."""
        if self.everyone:
            return
        status = path.stat()
        mode = stat.S_IMODE(status.st_mode) & ~stat.S_IRWXO
        if self.gid is None or not (status.st_gid == self.gid or try_change_owner(path, -1, self.gid)):
            mode &= ~stat.S_IRWXG
        if mode != stat.S_IMODE(status.st_mode):
            path.chmod(mode)

    def restrict_tree(self, path: Path) -> None:
        """Apply `restrict_path` to `path` and its descendants, except symlinks."""
        for entry in (path, *path.rglob("*")):
            if not entry.is_symlink():
                self.restrict_path(entry)


def apply_access_marker(path: Path, directory: Path) -> None:
    """Restrict `path` to the readers of the access marker in `directory`, if the marker exists."""
    marker = directory / ACCESS_MARKER
    if marker.exists():
        Readers.from_files([marker], directory).restrict_tree(path)


def copy_permissions(target: Path, temporary_path: Path) -> None:
    """Copy the owner, group, mode and ACL of `target` to `temporary_path`. Only root can change the owner."""
    status = target.stat()
    has_group = any(try_change_owner(temporary_path, uid, status.st_gid) for uid in (status.st_uid, -1))
    keeps_readers = has_group and (
        temporary_path.stat().st_uid == status.st_uid or status.st_mode & stat.S_IRGRP
    )
    if not keeps_readers and not status.st_mode & stat.S_IROTH:
        raise InputError(
            f"the current account cannot preserve the file's owner (uid {status.st_uid}) "
            f"and group (gid {status.st_gid}): run as its owner, or as a member of a group that can read it"
        )
    shutil.copystat(target, temporary_path)


def try_change_owner(path: Path, uid: int, gid: int) -> bool:
    """Set the `uid` and `gid` of `path` (-1 leaves one unchanged), and return whether that succeeded."""
    try:
        os.chown(path, uid, gid)
    except OSError:  # EPERM, or EINVAL for an id outside the user namespace
        return False
    return True
