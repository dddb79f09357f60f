"""Ranking with a fitted model: for held-out users in `evaluate`, and for all users in `recommend`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import polars as pl

from recmodels.data.attributes import get_column
from recmodels.data.log import Log
from recmodels.evaluation.evaluator import evaluate_model
from recmodels.lake.artifacts import Artifact, Recipe
from recmodels.lake.files import hash_json
from recmodels.pipeline.fits.train import FittedModel
from recmodels.pipeline.ingestion.ingest import read_catalogue, read_users
from recmodels.pipeline.run import Run
from recmodels.ranking.search_policy import SearchReport
from recmodels.scenarios.rules import RuleData, hash_hidden_items
from recmodels.scenarios.settings import ListSettings
from recmodels.scenarios.spec import ScenarioSpec
from recmodels.scenarios.storage import SavedScenario
from recmodels.serving.bundle import LISTINGS_FILE, LISTS_FILE

if TYPE_CHECKING:
    from recmodels.scenarios.filters import CatalogueFilter
    from recmodels.scenarios.lister import Lister
    from recmodels.scenarios.scenario import ScenarioContext


@dataclass(frozen=True)
class StaticFilters:
    """The list filters that evaluation applies: all except availability, whose past values are unknown."""

    settings: ListSettings
    catalogue: Artifact
    columns_digest: str
    """A hash of the catalogue columns that `settings` read."""

    @classmethod
    def from_settings(cls, settings: ListSettings, catalogue: Artifact) -> Self:
        columns = (
            select_rule_columns(read_catalogue(catalogue), [settings]) if settings.catalogue_columns else None
        )
        return cls(settings, catalogue, "" if columns is None else hash_json(columns.write_csv()))

    @property
    def cache_key(self) -> list[Any]:
        return [self.settings, self.columns_digest]

    def build_filter(self) -> "CatalogueFilter | None":
        from recmodels.scenarios.filters import CatalogueFilter

        if not self.settings.model_dump(exclude={"keep_seen"}, exclude_defaults=True):
            return None
        catalogue = read_catalogue(self.catalogue).with_columns(available=pl.lit(True))
        return CatalogueFilter(catalogue, self.settings)


def evaluate_fit(run: Run, fitted: FittedModel, split: Artifact, max_users: int | None = None) -> Artifact:
    """Evaluate `fitted` on validation and test, and return an artifact that `Result.load` reads."""
    name, k, keep_seen = fitted.spec.name, run.settings.k, run.settings.lists.keep_seen
    filters = StaticFilters.from_settings(run.settings.lists, fitted.catalogue)

    def build_artifact(output_directory: Path) -> dict[str, Any]:
        train, validation, test = (
            Log.load(split.directory / part) for part in ("train", "validation", "test")
        )
        model, list_filter = fitted.load_model(run.device), filters.build_filter()
        result = evaluate_model(
            name, model, train, validation, test, k, keep_seen, list_filter=list_filter, max_users=max_users
        )
        result.save(output_directory)
        return {}

    parents = {"split": split} | fitted.collect_artifacts("model")
    return run.get_or_build_artifact(
        Recipe("evaluate", [name, k, filters.cache_key, max_users, run.device], parents), build_artifact
    )


@dataclass(frozen=True)
class ListInputs:
    """What the lists of every scenario are computed from."""

    source: Artifact
    """The ingested sources, with the subdirectories `catalogue` and `users`."""
    model: FittedModel
    trending: FittedModel
    new_item_fit: Artifact | None = None
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    """The time with which publication and expiry times are compared."""

    def collect_artifacts(self) -> dict[str, Artifact]:
        """Return the inputs as recipe parents."""
        tables = {name: self.source / name for name in ("catalogue", "users")}
        parents = {"log": self.model.log, "trending": self.trending.artifact} | tables
        parents |= {"new items": self.new_item_fit} if self.new_item_fit else {}
        return parents | self.model.collect_artifacts("model")

    def load_context(self, device: str) -> "ScenarioContext":
        from recmodels.scenarios.scenario import ScenarioContext, list_item_ids

        log, catalogue = Log.load(self.model.log.directory), read_catalogue(self.source / "catalogue")
        model, trending = self.model.load_model(device), self.trending.load_model(device)
        return ScenarioContext(log, catalogue, list_item_ids(log, catalogue), model, trending=trending)

    def load_rule_data(self, listings: Artifact | None = None) -> RuleData:
        counts = pl.read_parquet(listings.directory / LISTINGS_FILE, glob=False) if listings else None
        return replace(read_rule_data(self.source), now=self.now, listings=counts)

    def build_lister(
        self, spec: ScenarioSpec, context: "ScenarioContext", rule_data: RuleData, fit: Artifact | None = None
    ) -> "Lister":
        from recmodels.scenarios.lister import Lister

        fits = (
            SavedScenario(artifact.directory) if artifact else None for artifact in (fit, self.new_item_fit)
        )
        return Lister.from_saved(spec, context, rule_data, *fits)


def read_rule_data(source: Artifact) -> RuleData:
    return RuleData(read_catalogue(source / "catalogue"), read_users(source / "users"))


def select_rule_columns(catalogue: pl.DataFrame, rules: Iterable[ListSettings]) -> pl.DataFrame:
    """Return `item_id` and the columns of `catalogue` that `rules` name."""
    names = sorted({name for settings in rules for name in settings.catalogue_columns})
    return catalogue.select(
        "item_id", *(get_column(catalogue, name, "catalogue").rename(f"rule {name}") for name in names)
    )


def hash_visibility(specs: Mapping[str, ScenarioSpec], rule_data: RuleData) -> dict[str, str]:
    """Return a digest of the unpublished and expired items, for each scenario with such a rule."""
    return {
        name: hash_hidden_items(spec.lists, rule_data)
        for name, spec in specs.items()
        if spec.lists.publish_column or spec.lists.expiry_column
    }


def rank_shard(
    run: Run,
    spec: ScenarioSpec,
    inputs: ListInputs,
    fit: Artifact | None,
    listings: Artifact | None,
    shard_index: int,
    shard_count: int,
) -> Artifact:
    """Return an artifact with the lists of shard `shard_index`. `fit` is None for the main scenario."""
    device = "cpu" if fit else run.device

    def build_artifact(output_directory: Path) -> dict[str, Any]:
        lister = inputs.build_lister(spec, inputs.load_context(device), inputs.load_rule_data(listings), fit)
        searches: list[SearchReport] = []
        lists = lister.build_stored_lists(shard_index, shard_count, searches.append)
        lists.rechunk().write_parquet(output_directory / LISTS_FILE)
        candidates = lister.measure_candidates() if fit and shard_index == 0 else None
        return {"rows": len(lists), "searches": searches, "candidates": candidates}

    visibility = hash_hidden_items(spec.lists, inputs.load_rule_data())
    settings = [inputs.model.spec.name, spec, visibility, shard_index, shard_count, device]
    parents = {name: artifact for name, artifact in (("fit", fit), ("listings", listings)) if artifact}
    return run.get_or_build_artifact(
        Recipe("recommend", settings, parents | inputs.collect_artifacts()), build_artifact
    )
