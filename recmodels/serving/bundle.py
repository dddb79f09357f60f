"""The files of a release directory that serve queries. They depend on no other file in the lake.

log/               the events that the model was fitted on, and the users' exclusions
catalogue.parquet  item_id, title, category, available and any other columns; may have no rows
users.parquet      the columns of the users table that rules read, if any
model/  trending/  the published model, and the fallback for empty histories
new-items/         the scorer that fills `new_item_slots`, if any
lists.parquet      the main lists: user_id, item_id, rank, score, source; sorted by key and rank
listings.parquet   the counts that the main scenario's frequency cap reads, if it has one
scenarios/NAME/    the last two files and `fit/`, for each other scenario
serving.json       the format version, k, the list settings, and the spec of each other scenario
experiment.json    the `experiment` table, if any. The files above are then those of the arm `control`
arms/NAME/         a complete bundle for each other arm, with the scenarios that are keyed by user
"""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl
from safetensors import SafetensorError

from recmodels.data.attributes import get_column
from recmodels.data.catalogue import complete_catalogue
from recmodels.errors import InputError
from recmodels.experiments.settings import ExperimentSettings
from recmodels.lake.files import FORMAT
from recmodels.models.storage import SavedModel, copy_model
from recmodels.scenarios.rules import RuleData
from recmodels.scenarios.spec import MAIN, ScenarioSpec
from recmodels.scenarios.storage import SavedScenario, copy_scenario

if TYPE_CHECKING:
    from recmodels.data.log import Log

LISTS_FILE, LISTINGS_FILE, EXPERIMENT_FILE = "lists.parquet", "listings.parquet", "experiment.json"


@dataclass(frozen=True)
class ScenarioFiles:
    spec: ScenarioSpec
    lists: pl.DataFrame
    fit: Path | None = None
    """A `save_scenario` directory; None for the main scenario."""
    listings: Path | None = None


def write_bundle(
    directory: Path,
    *,
    log: "Log",
    rule_data: RuleData,
    model: Path,
    trending: Path,
    scenarios: Mapping[str, ScenarioFiles],
    members: Mapping[str, Path] | None = None,
    new_item_fit: Path | None = None,
) -> None:
    """Write the bundle's files to `directory`, which may contain other files.

    `model`, `trending` and `members` (by member name) are `save_model` directories of models fitted on `log`.
    """
    log.save(directory / "log")
    complete_catalogue(rule_data.catalogue).write_parquet(directory / "catalogue.parquet")
    user_columns = {name for files in scenarios.values() for name in files.spec.lists.user_columns}
    if user_columns and (users := rule_data.users) is not None:
        names = {get_column(users, name, "users").name for name in user_columns} - {"user_id"}
        users.select("user_id", *sorted(names)).write_parquet(directory / "users.parquet")
    copy_model(model, directory / "model", members or {})
    copy_model(trending, directory / "trending", {})
    if new_item_fit:
        copy_scenario(new_item_fit, directory / "new-items")
    for name, files in scenarios.items():
        scenario_directory = get_scenario_directory(directory, name)
        if files.fit:
            copy_scenario(files.fit, scenario_directory / "fit")
        if files.listings:
            shutil.copyfile(files.listings, scenario_directory / LISTINGS_FILE)
        write_sorted_lists(files.lists, scenario_directory / LISTS_FILE)
    specs = {name: files.spec.model_dump(mode="json") for name, files in scenarios.items()}
    main = specs.pop(MAIN)
    metadata = {"format": FORMAT, "k": main["k"], "lists": main["lists"], "scenarios": specs}
    (directory / "serving.json").write_text(json.dumps(metadata, indent=1))


def get_scenario_directory(directory: Path, name: str) -> Path:
    return directory if name == MAIN else directory / "scenarios" / name


def get_arm_directory(directory: Path, name: str) -> Path:
    return directory / "arms" / name


def write_sorted_lists(lists: pl.DataFrame, path: Path) -> None:
    """Write `lists` by key, which is the first column, and rank. A sort would copy rows that are in order."""
    key, previous, current = lists.columns[0], lists.head(-1), lists.slice(1)
    is_next_rank = (previous[key] == current[key]) & (previous["rank"] < current["rank"])
    is_sorted = (is_next_rank | (previous[key] < current[key])).all()
    (lists if is_sorted else lists.sort(key, "rank")).write_parquet(path, compression_level=1)


def read_specs(directory: Path) -> dict[str, ScenarioSpec]:
    """Return the scenarios of the release in `directory`, with the main one first."""
    metadata = json.loads((directory / "serving.json").read_text())
    if metadata["format"] > FORMAT:
        raise InputError(
            f"{directory}: the release has format {metadata['format']}, and this version of recmodels "
            f"reads formats up to {FORMAT}; upgrade recmodels, or publish a new release"
        )
    tables = {MAIN: {"type": "personalized", "k": metadata["k"], "lists": metadata["lists"]}}
    return {
        name: ScenarioSpec.parse(table) for name, table in (tables | metadata.get("scenarios", {})).items()
    }


def _read_experiment(directory: Path) -> ExperimentSettings | None:
    path = directory / EXPERIMENT_FILE
    return ExperimentSettings.model_validate_json(path.read_bytes()) if path.exists() else None


class StoredScenario:
    """A scenario's files. Its tables are decoded on first use, so a query pays only for its own scenario."""

    def __init__(self, directory: Path, spec: ScenarioSpec, is_main: bool) -> None:
        self.spec, self._directory = spec, directory
        self.fit = None if is_main else SavedScenario(directory / "fit")
        self._lists_file = (directory / LISTS_FILE).read_bytes()
        self._listings_file = (directory / LISTINGS_FILE).read_bytes() if spec.lists.frequency_cap else None

    @cached_property
    def lists(self) -> pl.DataFrame:
        with _translate_read_errors(self._directory):
            return pl.read_parquet(self._lists_file).rechunk()

    @cached_property
    def listings(self) -> pl.DataFrame | None:
        with _translate_read_errors(self._directory):
            return pl.read_parquet(self._listings_file) if self._listings_file else None


class Bundle:
    """The loaded files of a release.

    The constructor reads or memory-maps every file, so the bundle stays usable after `directory` is deleted.
    """

    def __init__(self, directory: Path) -> None:
        def read_table(name: str) -> pl.DataFrame:
            return pl.read_parquet(directory / f"{name}.parquet", glob=False).rechunk()

        self.directory = directory
        with _translate_read_errors(directory):
            specs = read_specs(directory)
            self.scenarios = {
                name: StoredScenario(get_scenario_directory(directory, name), spec, name == MAIN)
                for name, spec in specs.items()
            }
            self.experiment = _read_experiment(directory)
            self.model, self.trending = SavedModel(directory / "model"), SavedModel(directory / "trending")
            has_slots = any(spec.has_new_item_slots for spec in specs.values())
            self.new_item_fit = SavedScenario(directory / "new-items") if has_slots else None
            self.lists, self.catalogue = self.scenarios[MAIN].lists, read_table("catalogue")
            has_user_rules = any(spec.lists.user_columns for spec in specs.values())
            self.users_table = read_table("users") if has_user_rules else None
            self.users = read_table("log/users").to_series()
            self.items = read_table("log/items").to_series()
            # Decoded lazily, because a lookup of stored lists does not need the events.
            self._log_files = {
                path.name: path.read_bytes() for path in (directory / "log").iterdir() if path.is_file()
            }

    def list_known_items(self) -> pl.Series:
        """Return the sorted ids of the items that the release can list, with or without events."""
        fits = [self.new_item_fit, *(stored.fit for stored in self.scenarios.values())]
        return pl.concat([self.items, *(fit.item_ids for fit in fits if fit)]).unique().sort()

    @cached_property
    def log(self) -> "Log":
        from recmodels.data.log import Ids, Log  # deferred, because it imports SciPy

        with _translate_read_errors(self.directory):
            log = Log.from_files(self._log_files)
        return replace(log, ids=Ids(self.users, self.items), events=log.events.rechunk())


@contextmanager
def _translate_read_errors(directory: Path) -> Iterator[None]:
    """Re-raise the errors of a missing or corrupt file as `InputError`."""
    try:
        yield
    except (FileNotFoundError, KeyError, ValueError, SafetensorError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"{directory} is corrupt ({error}): run `recmodels rollback` or `recmodels run`"
        ) from None
