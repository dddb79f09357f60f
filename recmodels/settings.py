"""The settings tree that the config file, the flags and the flow parameters share."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import time
from fnmatch import fnmatchcase
from functools import reduce
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from recmodels.data.durations import Duration, parse_duration
from recmodels.data.edges import EdgeSettings
from recmodels.data.paths import find_files
from recmodels.data.settings import DataSettings
from recmodels.data.split import SplitSettings
from recmodels.errors import InputError
from recmodels.evaluation.tracking import MlflowSettings
from recmodels.experiments.settings import ExperimentSettings
from recmodels.gate import GateSettings
from recmodels.lake.artifacts import Lake
from recmodels.lake.cleanup import KeepSettings
from recmodels.lake.naming import resolve_dataset_name
from recmodels.lake.outputs import OutputRecord, contains_path
from recmodels.lake.published import read_published_settings
from recmodels.lake.releases import DEFAULT_LAKE, Dataset
from recmodels.locations.secrets import redact_embedded_urls, redact_url
from recmodels.locations.urls import is_url, resolve_location
from recmodels.models.plugins import REFERENCE_PATTERN
from recmodels.models.registry import (
    check_installed,
    is_model_name,
    list_configured_names,
    list_model_names,
    validate_model_name,
)
from recmodels.options import Options, format_unknown_name, merge_tables
from recmodels.scenarios.settings import ListSettings
from recmodels.scenarios.spec import MAIN, ScenarioName, ScenarioSettings, ScenarioSpec
from recmodels.sinks.address import Output, OutputSetting, SinkAddress, list_outputs, select_paths
from recmodels.sinks.destinations import check_not_input
from recmodels.sinks.files import check_output_path
from recmodels.sinks.record import SinkRecord, SinkTarget

DEFAULT_CONFIG = "recmodels.toml"
NO_LOG_MESSAGE = "no log was given: pass its files as `sources`, or set `sources` in the `config` file"
PATH_KEYS = (
    "sources",
    "test",
    "lake",
    "output",
    "data.catalogue",
    "data.users",
    "scenarios.*.output",
    "*output.url",
)
"""The settings that are relative to the config file's directory or, as flags, to the working directory."""
OWNER_KEYS = ("name", "sources", "lake", "output")
"""The settings that identify the dataset that owns a config's output."""


OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class ScheduleSettings(Options):
    at: time = time(2)
    """The time of day at which `recmodels up` starts the nightly run."""
    timezone: ZoneInfo = ZoneInfo("UTC")
    """The time zone of `at` and `cron`."""
    cron: str | None = None
    """A cron expression, for a schedule that is not daily."""

    @property
    def interval_days(self) -> float:
        """The median time between two scheduled runs."""
        if self.cron is None:
            return 1
        from croniter import croniter

        try:
            schedule = croniter(self.cron, 0)
            start_times = [schedule.get_next(float) for _ in range(16)]
        except ValueError as error:
            raise InputError(
                f"schedule.cron: '{self.cron}' is not a valid cron expression: {error}"
            ) from None
        return median(stop - start for start, stop in pairwise(start_times)) / 86_400


class Settings(Options):
    sources: Annotated[tuple[Annotated[str, AfterValidator(redact_url)], ...], OneOrMany] = ()
    """The log's files, directories, globs and URLs."""
    test: Annotated[str, AfterValidator(redact_url)] | None = None
    """A predefined test set. If set, only validation is held out from `sources`."""
    name: str | None = None
    """The dataset's name. By default its output or its sources identify it."""
    lake: Path = DEFAULT_LAKE
    """The directory of the cached stages, the releases and the reports."""
    output: OutputSetting = None
    """Where the lists are written: a file, a SQL table, a Redis key prefix, an object, or a list of them."""
    models: Annotated[tuple[Annotated[str, AfterValidator(validate_model_name)], ...], OneOrMany] = ()
    """The models to select from. By default, `blend` and its members."""
    budget_minutes: float | None = Field(None, gt=0, le=10_080)
    """The planned work of a run without `models`, in minutes on two cores. The default grows with the log."""
    k: int = Field(20, ge=1)
    """The length of a list."""
    horizon: Duration | None = None
    """How long the lists will serve, such as `3h` or `14d`. The default is the schedule's interval."""
    seed: int = Field(0, ge=0, lt=2**31)
    """The seed of the split and of every fit."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where torch computes. `auto` uses a GPU if there is one."""
    publish: bool = True
    """False makes a dry run, which writes only the report and an output given in that invocation."""
    warm_start: bool = True
    """Whether tower models initialize from the live release's fits."""
    stale_days: float | None = Field(None, gt=0)
    """Fail if the log has not changed for this many days. The nightly deployment's default is 14."""
    cluster: str | None = None
    """The address of a Dask scheduler, for fits and ranking."""
    data: DataSettings = Field(default_factory=DataSettings)
    split: SplitSettings = Field(default_factory=SplitSettings)
    edges: EdgeSettings = Field(default_factory=EdgeSettings)
    lists: ListSettings = Field(default_factory=ListSettings.model_construct)
    scenarios: dict[ScenarioName, ScenarioSettings] = Field(default_factory=dict)
    """Further lists by name, which share the main one's data, models and release."""
    experiment: ExperimentSettings | None = None
    """An A/B test, which divides the users between the current settings and other arms."""
    gate: GateSettings = Field(default_factory=GateSettings.model_construct)
    schedule: ScheduleSettings = Field(default_factory=ScheduleSettings)
    keep: KeepSettings = Field(default_factory=KeepSettings)
    mlflow: MlflowSettings = Field(default_factory=MlflowSettings)
    by_model: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Overrides by model name. They are validated during planning, because validation imports torch."""

    _configured_outputs: tuple[Output, ...] = ()
    _has_explicit_output: bool = False
    _explicit_scenario_outputs: frozenset[str] = frozenset()
    """The scenarios whose output this invocation gave."""
    _resolved_name: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _collect_model_tables(cls, values: Any) -> Any:
        """Move the tables named after models into `by_model`, and reject unknown keys."""
        if not isinstance(values, Mapping):
            return values
        tables = {key: value for key, value in values.items() if key not in cls.model_fields}
        for key, value in tables.items():
            if not is_model_name(key):
                raise ValueError(
                    format_unknown_name("setting", key, [*cls.model_fields, *list_model_names()])
                )
            if not isinstance(value, Mapping):
                raise ValueError(f"'{key}' must be a table of settings, got {value!r}: write {key}.KEY=VALUE")
        other_values = {key: value for key, value in values.items() if key not in tables}
        return merge_tables(other_values, {"by_model": tables})

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"\w[\w. -]{0,59}", name):
            raise ValueError(
                f"use up to 60 letters, digits, spaces, dots and dashes, starting with a letter or digit; got {name!r}"
            )
        return name

    @model_validator(mode="after")
    def _check_frequency_caps(self) -> Self:
        for rules in (self.lists, *self.scenarios.values()):
            if rules.frequency_cap and (count := rules.frequency_cap.releases) > self.keep.releases:
                raise ValueError(
                    f"frequency_cap counts {count} releases, but keep.releases retains only {self.keep.releases}"
                )
        return self

    @classmethod
    def load(
        cls,
        config: str | None = None,
        overrides: Iterable[str] | None = None,
        base: Mapping[str, Any] | None = None,
        **arguments: Any,
    ) -> Self:
        """Merge, in increasing precedence: `base`, the TOML file `config`, `KEY=VALUE` `overrides`, and `arguments`."""
        stored = merge_tables(_resolve_paths({"lake": str(DEFAULT_LAKE)}, Path.cwd()), base or {})
        if config and (config != DEFAULT_CONFIG or Path(config).exists()):
            config_path = Path(config)
            stored = merge_tables(
                stored, _resolve_paths(_read_toml(config_path), config_path.absolute().parent)
            )
        arguments = {key: value for key, value in arguments.items() if value not in (None, "", [])}
        invocation = _resolve_paths(merge_tables(parse_overrides(overrides or ()), arguments), Path.cwd())
        values = merge_tables(stored, invocation)
        # Under `data`, "none" marks an absent column; elsewhere it means null, which TOML lacks.
        settings = cls.parse(
            {key: value if key == "data" else _parse_nulls(value) for key, value in values.items()}
        )
        settings._has_explicit_output = "output" in invocation
        tables = invocation.get("scenarios", {})
        settings._explicit_scenario_outputs = frozenset(name for name in tables if "output" in tables[name])
        has_stored_output = bool(stored.get("output") and settings.output)
        if has_stored_output or settings.scenarios:
            owner = cls.parse({key: _parse_nulls(stored[key]) for key in OWNER_KEYS if key in stored})
            if "name" in invocation and not settings._can_inherit_output(owner):
                return settings._keep_explicit_outputs()
            settings._configured_outputs = list_outputs(owner.output) if has_stored_output else ()
        return settings

    def _keep_explicit_outputs(self) -> Self:
        """Return the settings with only the outputs that this invocation gave."""
        scenarios = {
            name: scenario
            if name in self._explicit_scenario_outputs
            else scenario.model_copy(update={"output": None})
            for name, scenario in self.scenarios.items()
        }
        changes = {"scenarios": scenarios} if scenarios else {}
        return self.model_copy(update=changes | ({} if self._has_explicit_output else {"output": None}))

    def _can_inherit_output(self, owner: "Settings") -> bool:
        """Whether this dataset is the dataset of `owner`, or already publishes to an output of `owner`."""
        if self.name is None:
            return owner.name is None
        record = OutputRecord.read(Dataset(self.lake, self.name))
        return owner.named_dataset in (None, self.name) or any(path in record for path in owner.outputs)

    @classmethod
    def from_published(
        cls, dataset: Dataset, overrides: Iterable[str] | None = None, **arguments: Any
    ) -> Self:
        """Return the published settings and regular outputs of `dataset`, with `overrides` and `arguments` applied."""
        published, record = read_published_settings(dataset), OutputRecord.read(dataset)
        sinks = SinkRecord.read(dataset).active_targets
        for output, name in (*record.scenarios.items(), *sinks):
            published.get("scenarios", {}).get(name, {}).setdefault("output", []).append(output)
        settings = cls.load(None, overrides, published, **arguments, lake=dataset.lake)
        settings = settings.model_copy(update={"name": dataset.name} if settings.name else {})
        settings._resolved_name = dataset.name
        if settings.output or not settings._has_explicit_output:
            settings._configured_outputs = (
                *record.regular_paths,
                *(address for address, name in sinks if name == MAIN),
            )
        return settings

    def select_rerun_settings(self, overrides: Iterable[str] | None = None, **arguments: Any) -> Self:
        """Return the published settings of this dataset, or `self` if it has no release yet."""
        if self.sources and Dataset(self.lake, self.dataset).get_live_release() is None:
            return self
        dataset = Dataset.find_by_name(self.lake, self.named_dataset)
        settings = self.from_published(dataset, overrides, **arguments)
        check_installed(list_configured_names(settings.models, settings.by_model))
        return settings

    def to_table(self) -> dict[str, Any]:
        """Return the explicitly set values as JSON, in the form that `load` accepts as `base`."""
        values = self.model_dump(mode="json", exclude_unset=True)
        return values.pop("by_model", {}) | values

    @property
    def horizon_days(self) -> float:
        return parse_duration(self.horizon) if self.horizon else self.schedule.interval_days

    @property
    def named_dataset(self) -> str | None:
        """The dataset's name, or None if neither `name` nor `sources` is set."""
        return self.dataset if self.name or self.sources else None

    @property
    def dataset(self) -> str:
        if name := self.name or self._resolved_name:
            return name
        if not self.sources:
            raise InputError(NO_LOG_MESSAGE)
        settings = [
            self._configured_outputs,
            self.output,
            *(table.output for table in self.scenarios.values()),
        ]
        paths = [path for setting in settings for path in select_paths(list_outputs(setting))]
        return resolve_dataset_name(self.lake, self.sources, paths)

    @property
    def configured_outputs(self) -> Sequence[Path]:
        """The output files that come from the config or the published settings, not from this invocation."""
        return select_paths(self._configured_outputs)

    @property
    def outputs(self) -> list[Path]:
        """The files to which the run writes the main lists."""
        paths = select_paths(output for output, name in self._list_targets() if name == MAIN)
        return list({path.resolve(): path for path in paths}.values())

    @property
    def scenario_by_output(self) -> dict[Path, str]:
        """The name of the scenario for each file that the run writes."""
        outputs = dict.fromkeys(self.outputs, MAIN)
        for output, name in self._list_targets():
            if isinstance(output, Path) and name != MAIN:
                if contains_path(outputs, output):
                    raise InputError(f"scenarios.{name}.output: another scenario also writes {output}")
                outputs[output] = name
        return outputs

    @property
    def sink_targets(self) -> list[SinkTarget]:
        """The outputs other than files that the run writes, each with the name of its scenario."""
        return [(output, name) for output, name in self._list_targets() if isinstance(output, SinkAddress)]

    def _list_targets(self) -> list[tuple[Output, str]]:
        """Return each distinct output with its scenario. A dry run has only those that its invocation gave."""
        settings = self if self.publish else self._keep_explicit_outputs()
        main_outputs = (*list_outputs(settings.output), *(self._configured_outputs if self.publish else ()))
        outputs = {name: list_outputs(table.output) for name, table in settings.scenarios.items()}
        return [
            (output, name)
            for name, scenario_outputs in ({MAIN: main_outputs} | outputs).items()
            for output in dict.fromkeys(scenario_outputs)
        ]

    @property
    def scenario_specs(self) -> dict[str, ScenarioSpec]:
        """The resolved settings of every scenario, with the main one first."""
        main = ScenarioSpec(type="personalized", k=self.k, lists=self.lists)
        return {MAIN: main} | {
            name: table.resolve_spec(self.lists, self.k) for name, table in self.scenarios.items()
        }

    @property
    def input_patterns(self) -> list[str]:
        """The paths, directories and globs that a run reads."""
        return [str(path) for path in (*self.sources, self.test, *self.data.table_paths) if path]

    def list_source_files(self) -> list[Path]:
        """Return the files that `sources` and `test` match. Raises `InputError` if one is missing."""
        if not self.sources:
            raise InputError(NO_LOG_MESSAGE)
        return find_files([*self.sources, *([self.test] if self.test else [])])

    def list_input_files(self) -> list[Path]:
        """Return the files whose data is copied into the lake: the sources, the catalogue and the users table."""
        log_files = [file for file in self.list_source_files() if not Lake(self.lake).is_managed_path(file)]
        return [*log_files, *(path for path in self.data.table_paths if path.exists())]

    def has_paper_preset(self, model: str) -> bool:
        return self.by_model.get(model, {}).get("preset") == "paper"

    def merge_tuned(self, tuned: Mapping[str, Any]) -> dict[str, Any]:
        """Return `by_model` merged over `tuned`. Tuned values are ignored for models with the paper preset."""
        applicable = {model: values for model, values in tuned.items() if not self.has_paper_preset(model)}
        return merge_tables(applicable, self.by_model)

    def check_outputs(self) -> None:
        """Raise `InputError` if an output is not writable or matches one of `input_patterns`."""
        for output in self.scenario_by_output:
            check_output_path(output)
            check_not_input(output, self.input_patterns, self.lake)

    def check_files(self) -> None:
        """Raise `InputError` if a source is missing or an output is invalid."""
        self.list_source_files()
        self.check_outputs()


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    """Parse `KEY=VALUE` strings with dotted keys into one nested table."""
    return reduce(merge_tables, map(_parse_override, overrides), {})


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def _parse_override(override: str) -> dict[str, Any]:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not key or not equals:
        raise InputError(f"'{redact_embedded_urls(override)}' is not KEY=VALUE, like biinfgcn.layers=4")
    value = _parse_value(text)
    names = key.split(".")
    if names[0] not in Settings.model_fields and (reference := REFERENCE_PATTERN.match(key)):
        names = [reference[0], *key[reference.end() :].split(".")[1:]]  # `package.module:Class.key`
    for name in reversed(names):
        value = {name: value}
    return value


def _parse_value(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    with suppress(ValueError):
        return tomllib.loads(f"value = {text}")["value"]
    return text


def _parse_nulls(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _parse_nulls(inner) for key, inner in value.items()}
    return None if value == "none" else value


def _resolve_paths(value: Any, directory: Path, key: str = "") -> Any:
    """Return `value` with the settings in `PATH_KEYS` made absolute, relative to `directory`."""
    if isinstance(value, Mapping):
        return {
            name: _resolve_paths(inner, directory, f"{key}.{name}".lstrip("."))
            for name, inner in value.items()
        }
    if isinstance(value, list | tuple):
        return [_resolve_paths(inner, directory, key) for inner in value]
    if any(fnmatchcase(key, pattern) for pattern in PATH_KEYS) and isinstance(value, str | Path):
        if key == "lake" and is_url(value):
            raise InputError(f"lake: expected a local directory, got {redact_url(str(value))}")
        return None if value == "none" else resolve_location(value, directory)
    return value
