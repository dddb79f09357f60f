"""Translating saved absolute paths after a project was moved or copied with its lake."""

import glob
from dataclasses import dataclass
from pathlib import Path

from recmodels.lake.releases import Dataset


@dataclass(frozen=True)
class Relocation:
    dataset: Dataset
    saved_lake: Path
    """The lake's path when the paths were saved."""

    @property
    def is_copy(self) -> bool:
        """Whether the dataset also still exists at its saved location."""
        original = Dataset(self.saved_lake, self.dataset.name)
        try:
            return original.get_live_release() is not None and not self.saved_lake.samefile(self.dataset.lake)
        except PermissionError:
            return True

    def locate_input(self, path: Path) -> Path:
        """Return `path` (a file or glob) rebased, or unchanged if it exists only at its saved location."""
        rebased = self._rebase_path(path)
        return path if _has_match(path) and not _has_match(rebased) else rebased

    def locate_output(self, path: Path) -> Path | None:
        """Return `path` rebased, or None if it is an output of the original of a copied project."""
        if not self.is_copy:
            return self.locate_input(path)
        rebased = self._rebase_path(path)
        return rebased if rebased.is_relative_to(self._find_roots()[1]) and rebased.parent.is_dir() else None

    def _find_roots(self) -> tuple[Path, Path]:
        """Return the old and new root of the moved directory: both lake paths without their common suffix."""
        old_root, new_root = self.saved_lake, self.dataset.lake.absolute()
        while old_root.name and old_root.name == new_root.name:
            old_root, new_root = old_root.parent, new_root.parent
        return old_root, new_root

    def _rebase_path(self, path: Path) -> Path:
        old_root, new_root = self._find_roots()
        return new_root / path.relative_to(old_root) if path.is_relative_to(old_root) else path


def _has_match(path: Path) -> bool:
    """Return whether `path` exists, either literally or as a glob pattern."""
    return any(glob.glob(pattern, recursive=True) for pattern in (glob.escape(str(path)), str(path)))  # noqa: PTH207
