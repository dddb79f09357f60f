"""The settings that a dataset's live release was published with."""

from pathlib import Path
from typing import Any

from recmodels.data.settings import TABLE_KEYS
from recmodels.lake.files import add_seal, read_sealed_json
from recmodels.lake.releases import Dataset, Release
from recmodels.lake.relocation import Relocation
from recmodels.locations.urls import is_url


def save_published_settings(dataset: Dataset, settings: dict[str, Any], release: Release | None) -> None:
    """Store the `settings` of a run that published or confirmed `release` (None while a rollback is active)."""
    dataset.write_record("settings", add_seal({"release": release and release.name, "settings": settings}))


def read_published_settings(dataset: Dataset) -> dict[str, Any]:
    """Return the published settings of `dataset`, or an empty dict if it has no release.

    Input paths are rebased to the lake's current location; `lake` and the outputs are omitted.
    """
    record, live = read_sealed_json(dataset.directory / "settings.json"), dataset.get_live_release()
    if live and record.get("release") == live.name:
        settings = record["settings"]
    else:
        release = live if live and live.manifest else dataset.find_intact_release()
        settings = release.manifest.get("settings", {}) if release else {}
        if record:  # a rollback does not restore older retention settings
            settings["keep"] = record["settings"].get("keep", {})
    relocation = Relocation(dataset, Path(settings.get("lake", dataset.lake)))

    def relocate_path(path: str) -> str:
        return path if is_url(path) else str(relocation.locate_input(Path(path)))

    if "sources" in settings:
        settings["sources"] = [relocate_path(source) for source in settings["sources"]]
    for table, key in ((settings, "test"), *((settings.get("data", {}), key) for key in TABLE_KEYS)):
        if table.get(key):
            table[key] = relocate_path(table[key])
    return remove_locations(settings)


def remove_locations(settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` without `lake` and the outputs, which the dataset's records locate."""
    table = {key: value for key, value in settings.items() if key not in ("lake", "output")}
    if scenarios := table.get("scenarios"):
        table["scenarios"] = {name: remove_locations(values) for name, values in scenarios.items()}
    return table
