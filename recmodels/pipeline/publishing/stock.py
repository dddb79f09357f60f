"""Derived releases: the live model, refiltered by the current catalogue when no new model is published."""

import shutil
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from recmodels.data.catalogue import complete_catalogue
from recmodels.errors import InputError
from recmodels.gate import format_block_reasons, run_catalogue_gate
from recmodels.lake.files import hash_json, translate_os_errors
from recmodels.lake.privacy import restrict_lake
from recmodels.lake.published import read_published_settings
from recmodels.lake.releases import Dataset, Release
from recmodels.pipeline.fits.lists import hash_visibility, select_rule_columns
from recmodels.pipeline.outputs.output import select_restored_outputs, stage_outputs
from recmodels.pipeline.publishing.gate import load_live_release
from recmodels.scenarios.rules import RuleData, validate_rules
from recmodels.serving.bundle import LISTS_FILE, Bundle, get_scenario_directory, write_sorted_lists
from recmodels.serving.recommender import Recommender
from recmodels.settings import Settings
from recmodels.sources.catalogue import build_catalogue


def refresh_stock(
    dataset: Dataset, settings: Settings, catalogue: pl.DataFrame | None = None
) -> Release | None:
    """Publish a derived release for `catalogue`, by default the file in `settings`. None if nothing changed.

    Raises `InputError` if the catalogue is unreadable or fails its checks.
    """
    pointer, live, path = dataset.pointer, dataset.get_live_release(), settings.data.catalogue
    if live is None or path is None:
        return None
    if not live.is_intact():
        raise InputError(f"{live.directory} is corrupt, so its lists cannot be refiltered")
    recommender = Recommender(live.directory)
    bundle = recommender.bundle
    if catalogue is None:
        titles = bundle.catalogue.select("item_id", "title", count=1).drop_nulls()
        catalogue = complete_catalogue(build_catalogue(bundle.items, titles, settings.data)[0])
        restrict_lake(dataset, [path] if isinstance(path, Path) else [])
    rule_data = RuleData(catalogue, bundle.users_table, datetime.now(UTC))
    specs = {name: stored.spec for name, stored in bundle.scenarios.items()}
    arms = recommender.arms.values()
    for arm in arms:
        for stored in arm.bundle.scenarios.values():
            validate_rules(stored.spec.lists, replace(rule_data, users=arm.bundle.users_table))
    visibility = hash_visibility(specs, rule_data)
    has_same_stock = all(
        _select_stock(catalogue, arm.bundle).equals(_select_stock(bundle.catalogue, arm.bundle))
        for arm in arms
    )
    if has_same_stock and visibility == live.manifest.get("visibility", {}):
        return None
    lists = {
        get_scenario_directory(arm.bundle.directory, name): arm.rank_all_keys(
            name, replace(rule_data, users=arm.bundle.users_table, listings=stored.listings)
        )
        for arm in arms
        for name, stored in arm.bundle.scenarios.items()
    }
    verdict = run_catalogue_gate(catalogue, lists[live.directory], load_live_release(live), settings.gate)
    if not verdict["passed"]:
        raise InputError(f"{path}: the catalogue failed its checks.\n{format_block_reasons(verdict)}")

    def write_files(directory: Path) -> None:
        for name in live.manifest["checksums"]:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(live.directory / name, directory / name)
        for arm in arms:
            catalogue.write_parquet(
                directory / arm.bundle.directory.relative_to(live.directory) / "catalogue.parquet"
            )
        for source, scenario_lists in lists.items():
            write_sorted_lists(scenario_lists, directory / source.relative_to(live.directory) / LISTS_FILE)

    def stage_live_outputs(release: Release) -> AbstractContextManager[None]:
        outputs = select_restored_outputs(dataset, settings.configured_outputs, live)
        return stage_outputs(dataset, release, outputs)

    manifest = live.manifest | {
        "derived_from": live.source.name,
        "catalogue": hash_json(catalogue.write_json()),
        "visibility": visibility,
        "settings": _merge_catalogue_settings(dataset, settings),
    }
    with translate_os_errors():
        return dataset.publish_release(write_files, manifest, pointer, stage_live_outputs)


def describe_refresh(release: Release | None) -> list[str]:
    if release is None:
        return []
    return [
        f"Stock was refreshed: release {release.name} is {release.source.name} with the current catalogue."
    ]


def _select_stock(catalogue: pl.DataFrame, bundle: Bundle) -> pl.DataFrame:
    """Return the columns of `catalogue` that rules read, with a row for each item that `bundle` can list."""
    rules = [stored.spec.lists for stored in bundle.scenarios.values()]
    stock = select_rule_columns(catalogue, rules).hstack(catalogue.select("category", "available"))
    return bundle.list_known_items().to_frame("item_id").join(stock, "item_id", "left", maintain_order="left")


def _merge_catalogue_settings(dataset: Dataset, settings: Settings) -> dict[str, Any]:
    """Return the published settings of `dataset`, with the `data.catalogue*` keys taken from `settings`."""
    published = read_published_settings(dataset)
    data = {key: value for key, value in published.get("data", {}).items() if not key.startswith("catalogue")}
    data |= {key: value for key, value in settings.to_table()["data"].items() if key.startswith("catalogue")}
    return published | {"data": data, "lake": str(dataset.lake)}
