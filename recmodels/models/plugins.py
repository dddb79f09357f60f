"""Models from other packages, named by an entry point or by a reference `package.module:Class`.

Only `import_class` runs a plug-in's code. The other functions read metadata and source files.
"""

import json
import re
import sys
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module, invalidate_caches
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.metadata import Distribution, distributions, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import unquote, urlparse

from recmodels.errors import InputError
from recmodels.lake.files import hash_file, hash_json

if TYPE_CHECKING:
    from recmodels.ranking.model import Model

ENTRY_POINT_GROUP = "recmodels.models"
REFERENCE_PATTERN = re.compile(r"(?:[A-Za-z_]\w*\.)*[A-Za-z_]\w*:[A-Za-z_]\w*", re.ASCII)
ENTRY_POINT_NAME_PATTERN = re.compile(r"\w[\w-]*", re.ASCII)
"""A name is also a directory's name and a part of a dotted setting."""

_imported_hashes: dict[str, str] = {}
"""The source hash of each top-level package at the time when `import_class` first imported it."""


def list_entry_point_names() -> list[str]:
    return sorted(filter(ENTRY_POINT_NAME_PATTERN.fullmatch, entry_points(group=ENTRY_POINT_GROUP).names))


@dataclass(frozen=True)
class Plugin:
    name: str
    module_name: str
    class_name: str
    is_entry_point: bool = False

    @classmethod
    def find_by_name(cls, name: str) -> Self | None:
        """Return the plug-in of a reference or of an installed entry point, and None for any other `name`."""
        if REFERENCE_PATTERN.fullmatch(name):
            module_name, class_name = name.split(":")
            return cls(name, module_name, class_name)
        if not ENTRY_POINT_NAME_PATTERN.fullmatch(name):
            return None
        references = sorted({point.value for point in entry_points(group=ENTRY_POINT_GROUP, name=name)})
        if not references:
            return None
        if len(references) > 1 or not REFERENCE_PATTERN.fullmatch(references[0]):
            raise InputError(
                f"model {name}: expected one entry point package.module:Class, got {' and '.join(references)}"
            )
        module_name, class_name = references[0].split(":")
        return cls(name, module_name, class_name, is_entry_point=True)

    @property
    def package_name(self) -> str:
        return self.module_name.partition(".")[0]

    @cached_property
    def source_files(self) -> dict[str, Path]:
        """The modules of the top-level package, by `package/module.py`. A script or a notebook has none."""
        invalidate_caches()  # the package may have been installed after this process started
        try:
            spec = None if self.package_name == "__main__" else find_spec(self.package_name)
        except ValueError:  # a module that was created at run time
            spec = None
        if spec is None:
            return {}
        if spec.submodule_search_locations is None:
            return {Path(spec.origin).name: Path(spec.origin)} if spec.has_location and spec.origin else {}
        return {
            f"{self.package_name}/{path.relative_to(directory).as_posix()}": path
            for directory in spec.submodule_search_locations
            for path in sorted(Path(directory).rglob("*"))
            if path.name.endswith((".py", *EXTENSION_SUFFIXES)) and path.is_file()
        }

    @cached_property
    def source_hash(self) -> str:
        return hash_json({name: hash_file(path) for name, path in self.source_files.items()})

    @cached_property
    def distribution(self) -> Distribution | None:
        """The installed distribution that contains the module, which may be an editable one."""
        for name, path in list(self._select_module_files().items())[:1]:
            return next((found for found in distributions() if _contains_file(found, name, path)), None)
        return None

    def describe(self, default_source: str) -> dict[str, Any]:
        """Return the plug-in's identity. `source` is `default_source` if no hash identifies the loaded code."""
        return {
            "class": f"{self.module_name}:{self.class_name}",
            "package": self.distribution and self.distribution.name,
            "version": self.distribution and self.distribution.version,
            "source": self.source_hash if self._is_source_current() else default_source,
        }

    def check_installed(self) -> None:
        """Raise `InputError` unless the class is safe to import on the word of a stored file.

        That is true of an entry point, of a module that is already imported, and of a class that an installed
        package which imports recmodels defines. A file can therefore not import any other module.
        """
        if self.is_entry_point or self.module_name in sys.modules:
            return
        class_pattern, import_pattern = rf"class {self.class_name}[(\[]", r"\s*(from|import) recmodels\b"
        if not (
            _has_matching_line(self._select_module_files(), class_pattern)
            and _has_matching_line(self.source_files, import_pattern)
            and self.distribution
        ):
            raise InputError(
                f"model {self.name}: a release loads only an installed plug-in, and no installed package defines "
                f"this model: install its package with pip, or import {self.module_name} before the query"
            )

    def import_class(self) -> "type[Model[Any]]":
        from recmodels.ranking.model import Model
        from recmodels.ranking.settings import ModelSettings

        if self.package_name not in sys.modules:
            _imported_hashes[self.package_name] = self.source_hash
        try:
            model_class = vars(import_module(self.module_name)).get(self.class_name)
        except ImportError as error:
            raise InputError(
                f"model {self.name}: cannot import {self.module_name} ({error}); "
                "install its package, or add its directory to PYTHONPATH"
            ) from error
        if model_class is None:
            raise InputError(f"model {self.name}: the module {self.module_name} has no '{self.class_name}'")
        if not (isinstance(model_class, type) and issubclass(model_class, Model)):
            raise InputError(f"model {self.name}: expected a subclass of recmodels.plugin.Model")
        if missing_methods := sorted(model_class.__abstractmethods__):
            raise InputError(f"model {self.name}: the class does not implement {', '.join(missing_methods)}")
        if not issubclass(model_class.Settings, ModelSettings):
            raise InputError(
                f"model {self.name}: `Settings` must be a subclass of recmodels.plugin.ModelSettings"
            )
        return model_class

    def _select_module_files(self) -> dict[str, Path]:
        """Return the source files of the module and of its submodules, whose classes it may re-export."""
        stem = self.module_name.replace(".", "/")
        return {
            name: path
            for name, path in self.source_files.items()
            if name == f"{stem}.py" or name.startswith(f"{stem}/")
        }

    def _is_source_current(self) -> bool:
        """Whether this process runs the code in `source_files`, which may have been edited after the import."""
        import psutil

        if not self.source_files:
            return False
        if (
            self.package_name not in sys.modules
            or _imported_hashes.get(self.package_name) == self.source_hash
        ):
            return True
        start_time = psutil.Process().create_time()
        return all(path.stat().st_mtime <= start_time for path in self.source_files.values())


def _has_matching_line(files: dict[str, Path], pattern: str) -> bool:
    return any(re.search(f"^{pattern}".encode(), path.read_bytes(), re.MULTILINE) for path in files.values())


def _contains_file(distribution: Distribution, name: str, path: Path) -> bool:
    """Whether `distribution` installed `path` as `name`, or is an editable install of a directory above it."""
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if origin.get("dir_info", {}).get("editable"):
        return path.resolve().is_relative_to(Path(unquote(urlparse(origin["url"]).path)).resolve())
    is_recorded = f"\n{name}," in f"\n{distribution.read_text('RECORD')}"
    return is_recorded and Path(str(distribution.locate_file(name))).resolve() == path.resolve()
