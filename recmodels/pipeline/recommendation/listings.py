"""What earlier releases listed, which `frequency_cap` counts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from recmodels.lake.artifacts import Artifact, Recipe
from recmodels.lake.releases import Release
from recmodels.pipeline.run import Run
from recmodels.scenarios.spec import ScenarioSpec
from recmodels.serving.bundle import LISTINGS_FILE, LISTS_FILE, get_scenario_directory, read_specs

LISTINGS_SCHEMA = pl.Schema({"key": pl.String, "listed_id": pl.String})


def list_earlier_releases(newest: Release | None) -> list[Release]:
    """Return `newest` and the releases that were live before it, newest first, as far as they are retained."""
    releases = []
    while newest and newest.manifest:
        releases.append(newest)
        newest = newest.source.previous if newest.source.manifest else None
    return releases


def count_listings(run: Run, name: str, spec: ScenarioSpec, releases: Sequence[Release]) -> Artifact:
    """Return an artifact with `RuleData.listings` for the scenario `name` in `releases`."""
    traits = spec.traits

    def build_artifact(output_directory: Path) -> dict[str, Any]:
        frames = [LISTINGS_SCHEMA.to_frame().lazy()]
        for release in releases:
            earlier_spec = read_specs(release.directory).get(name) if release.is_intact() else None
            if earlier_spec and earlier_spec.type == spec.type:
                lists = pl.scan_parquet(
                    get_scenario_directory(release.directory, name) / LISTS_FILE, glob=False
                )
                frames.append(lists.select(key=traits.key_column, listed_id=traits.listed_column))
        counts = pl.concat(frames).group_by("key", "listed_id").len("count").sort("key", "listed_id")
        counts.collect().rechunk().write_parquet(output_directory / LISTINGS_FILE)
        return {}

    settings = ["listings", run.dataset.name, name, spec.type, [release.name for release in releases]]
    return run.get_or_build_artifact(Recipe("recommend", settings), build_artifact)
