"""The settings tables `[scenarios.NAME]`, and their resolution against the defaults in `[lists]`."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from recmodels.options import Options, format_unknown_name
from recmodels.scenarios.registry import SCENARIO_TYPES, ScenarioType
from recmodels.scenarios.settings import ListSettings
from recmodels.sinks.address import OutputSetting

MAIN = "main"
"""The name of the scenario that the top-level `k`, `output` and `[lists]` define."""
MEASURED_RULES = {
    "filters": ("allow", "deny", "allow_categories", "deny_categories", "where"),
    "caps": ("per_category", "group_column"),
    "pins": ("pins",),
    "new-item slots": ("new_item_slots",),
    "boosts": ("boosts",),
    "diversity": ("diversity",),
}
"""The rules whose cost is measured, in order of precedence. The others depend on the day of the run."""


def _validate_name(name: str) -> str:
    if name == MAIN:
        raise ValueError(f"the name '{MAIN}' is reserved for the top-level k, output and [lists]")
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,59}", name):
        raise ValueError(f"a scenario's name has up to 60 of a-z, 0-9, '_' and '-', got {name!r}")
    return name


def _validate_type(name: str) -> str:
    if name not in SCENARIO_TYPES:
        raise ValueError(format_unknown_name("scenario type", name, SCENARIO_TYPES))
    return name


ScenarioName = Annotated[str, AfterValidator(_validate_name)]
TypeName = Annotated[str, AfterValidator(_validate_type)]


class ScenarioSpec(Options):
    """A scenario's resolved settings, as a release stores them."""

    type: TypeName
    k: int
    lists: ListSettings

    @property
    def traits(self) -> ScenarioType:
        return SCENARIO_TYPES[self.type]

    @property
    def has_new_item_slots(self) -> bool:
        traits = self.traits
        return (
            bool(self.lists.new_item_slots)
            and traits.listed_column == "item_id"
            and not traits.lists_new_items
        )


class ScenarioSettings(ListSettings):
    type: TypeName
    """The list type, such as `buy-again` or `similar-items`."""
    k: int | None = Field(default=None, ge=1)
    """The length of a list. By default it is the top-level `k`."""
    output: OutputSetting = None
    """Where the lists are written, like the top-level `output`."""

    @model_validator(mode="after")
    def _check_keep_seen(self) -> Self:
        default = SCENARIO_TYPES[self.type].keep_seen
        is_fixed = self.type not in ("personalized", "audience")
        if is_fixed and "keep_seen" in self.model_fields_set and self.keep_seen != default:
            raise ValueError(f"keep_seen is always {str(default).lower()} for the type '{self.type}'")
        return self

    def resolve_spec(self, defaults: ListSettings, default_k: int) -> ScenarioSpec:
        """Return the spec in which each rule that this table sets replaces the one in `defaults`."""
        keep_seen = SCENARIO_TYPES[self.type].keep_seen
        rules = {} if keep_seen is None else {"keep_seen": keep_seen}
        rules |= {
            name: getattr(self, name) for name in self.model_fields_set & set(ListSettings.model_fields)
        }
        return ScenarioSpec(type=self.type, k=self.k or default_k, lists=defaults.model_copy(update=rules))


def list_measured_rules(spec: ScenarioSpec) -> dict[str, dict[str, Any]]:
    """Return the settings of each group in `MEASURED_RULES` that `spec` uses."""
    used_names = spec.lists.model_dump(exclude_defaults=True)
    groups = {
        label: {name: getattr(spec.lists, name) for name in names if name in used_names}
        for label, names in MEASURED_RULES.items()
    }
    return {label: values for label, values in groups.items() if values}
