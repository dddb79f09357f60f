"""A fitted model on disk: `model.json`, `state.safetensors`, and its members under `parts/NAME/`."""

import json
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import safe_open

from recmodels.errors import InputError
from recmodels.lake.arrays import save_arrays
from recmodels.models.registry import find_plugin, get_model_class

if TYPE_CHECKING:
    from recmodels.data.histories import Arrays
    from recmodels.ranking.model import Model
    from recmodels.ranking.settings import ModelSettings

DESCRIPTION_FILE, STATE_FILE, MEMBERS_DIRECTORY = "model.json", "state.safetensors", "parts"

logger = logging.getLogger("recmodels")


def save_model(
    directory: Path,
    name: str,
    settings: "ModelSettings",
    state: "Arrays",
    plugin: Mapping[str, Any] | None = None,
) -> None:
    """Write a fit deterministically. `settings` must include `FitResult.selected_settings`.

    `plugin` is the result of `Plugin.describe`. It puts the plug-in's source in the cache keys of later stages.
    """
    directory.mkdir(parents=True, exist_ok=True)
    description = {
        "name": name,
        "settings": settings.model_dump(mode="json"),
        "parts": settings.get_member_names(),
        **({"plugin": plugin} if plugin else {}),
    }
    (directory / DESCRIPTION_FILE).write_text(json.dumps(description, indent=1))
    save_arrays(directory / STATE_FILE, state)


def load_model(
    directory: Path, device: str = "cpu", members: "Mapping[str, Model[Any]] | None" = None
) -> "Model[Any]":
    """The model that a run saved in `directory`. By default its `members` are in `directory/parts/NAME/`."""
    return SavedModel(directory).build_model(device, members, is_trusted=True)


def copy_model(source: Path, target: Path, member_directories: Mapping[str, Path]) -> None:
    """Copy a model and, recursively, its members, which `member_directories` locates by name."""
    target.mkdir(parents=True)
    for file_name in (DESCRIPTION_FILE, STATE_FILE):
        shutil.copyfile(source / file_name, target / file_name)
    for name in SavedModel(source).member_names:
        member_source = member_directories.get(name, source / MEMBERS_DIRECTORY / name)
        copy_model(member_source, target / MEMBERS_DIRECTORY / name, member_directories)


class SavedModel:
    """An opened model directory. Its arrays are memory-mapped, so they stay readable after it is deleted."""

    def __init__(self, directory: Path) -> None:
        description = json.loads((directory / DESCRIPTION_FILE).read_text())
        self.name: str = description["name"]
        self.settings: dict[str, Any] = description["settings"]
        self.member_names: list[str] = description["parts"]
        self.plugin: dict[str, Any] | None = description.get("plugin")
        self._arrays = safe_open(directory / STATE_FILE, "numpy")
        member_directories = {name: directory / MEMBERS_DIRECTORY / name for name in self.member_names}
        self.members = {name: SavedModel(path) for name, path in member_directories.items() if path.is_dir()}

    def load_state(self) -> "Arrays":
        """The stored arrays, without importing torch."""
        names = self._arrays.keys()
        return {name: self._arrays.get_tensor(name) for name in names}

    def build_model(
        self, device: str = "cpu", members: "Mapping[str, Model[Any]] | None" = None, is_trusted: bool = False
    ) -> "Model[Any]":
        """Without `is_trusted`, as for a release, a plug-in must be installed."""
        if members is None:
            members = {
                name: member.build_model(device, None, is_trusted) for name, member in self.members.items()
            }
        if self.plugin and not is_trusted:
            self._check_plugin(self.plugin)
        model_class = get_model_class(self.name, is_trusted)
        settings, state = model_class.migrate(self.settings, self.load_state())
        return model_class(model_class.Settings.parse(settings, self.name), state, device, members)

    def _check_plugin(self, stored: Mapping[str, Any]) -> None:
        """Raise `InputError` if the plug-in is missing, and warn if its package has another version than `stored`."""
        package = f"{stored.get('package')} {stored.get('version')}"
        if (plugin := find_plugin(self.name)) is None:
            raise InputError(
                f"model {self.name}: the release needs this plug-in; install the package {package}"
            )
        if stored.get("package") and plugin.distribution:
            installed_package = f"{plugin.distribution.name} {plugin.distribution.version}"
            if installed_package != package:
                logger.warning(
                    "The model %s was fitted with %s, and now runs with %s.",
                    self.name,
                    package,
                    installed_package,
                )
