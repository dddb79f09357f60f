"""Descriptions of all settings and models, from their classes: for the commands and for docs/settings.md."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from recmodels.errors import InputError
from recmodels.models.registry import MODELS, get_model_class, is_model_name, list_model_names
from recmodels.options import Options, format_unknown_name
from recmodels.pipeline.starter.toml_text import format_value
from recmodels.scenarios.settings import ListSettings
from recmodels.settings import Settings

Schema = Mapping[str, Any]

_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_TYPE_NAMES = {"array": "list", "object": "table"}
_INTRODUCTION = """\
# Settings

This page lists every setting with its type and default. It is the output of `recmodels settings --reference`, so edit
the settings classes rather than this file. [Running](running.md#settings) explains how to set them.

```sh
recmodels settings data.since ease --set ease.l2=100   # the values in effect, with their descriptions
```

A scenario's table also takes every key of `lists`. The tables after the general ones belong to [the models](models.md).
"""


@dataclass(frozen=True)
class SettingDescription:
    key: str
    type: str
    value: Any
    description: str


def describe_settings(settings: Settings, prefixes: Iterable[str] = ()) -> list[SettingDescription]:
    """Return the settings under the dotted `prefixes`, with their values in `settings`; by default all general ones."""
    general = [row for row in _describe_options(settings) if row.key != "by_model"]
    rows = []
    for prefix in prefixes:
        name = prefix if is_model_name(prefix) else prefix.partition(".")[0]
        candidates = _describe_model_settings(name, settings) if is_model_name(name) else general
        matches = [row for row in candidates if f"{row.key}.".startswith(f"{prefix}.")]
        if not matches:
            names = [*(row.key for row in candidates), *list_model_names()]
            raise InputError(format_unknown_name("setting", prefix, names))
        rows += matches
    return rows or general


def describe_model(name: str) -> str:
    """Return a one-line summary of the model `name`, or the reason why a plug-in cannot be loaded."""
    try:
        model_class = get_model_class(name, is_trusted=True)
    except InputError as error:
        return str(error).partition("\n")[0]
    # A built-in model has its own module, and the docstring of its class starts with a formula.
    documented = inspect.getmodule(model_class) if name in MODELS else model_class
    return (documented.__doc__ or "").strip().partition("\n")[0]


def format_reference() -> str:
    """Return the Markdown page of the defaults of the general settings and of the built-in models."""
    settings = Settings.parse({})
    rows = sorted(describe_settings(settings), key=lambda row: "." in row.key) + describe_settings(
        settings, MODELS
    )
    lines = [_INTRODUCTION.rstrip()]
    for table, group in groupby(
        rows, lambda row: row.key.partition(".")[0] if "." in row.key else "Top level"
    ):
        lines += ["", f"## {table}", "", "| Key | Type | Default | Description |", "|---|---|---|---|"]
        for row in group:
            default = "" if row.value is None else f"`{format_value(row.value)}`"
            cells = (f"`{row.key}`", row.type, default, row.description)
            lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines)


def _describe_model_settings(name: str, settings: Settings) -> list[SettingDescription]:
    settings_class = get_model_class(name, is_trusted=True).Settings
    return _describe_options(settings_class.from_overrides(name, settings.by_model.get(name, {})), f"{name}.")


def _describe_options(options: Options, key_prefix: str = "") -> list[SettingDescription]:
    schema = options.model_json_schema()
    return list(_describe_table(schema, schema.get("$defs", {}), options.model_dump(mode="json"), key_prefix))


def _describe_table(
    schema: Schema, definitions: Schema, values: Mapping[str, Any], key_prefix: str
) -> Iterator[SettingDescription]:
    """Yield the settings of the JSON `schema` of a table, and those of its nested tables."""
    list_defaults = ListSettings().model_dump(mode="json")
    for name, field in schema["properties"].items():
        key, value = key_prefix + name, values.get(name, field.get("default"))
        if key.startswith("scenarios.") and name in list_defaults and value == list_defaults[name]:
            continue  # the scenario inherits it from `lists`
        if table := _find_table(field, definitions):
            yield from _describe_table(table, definitions, value or {}, f"{key}.")
        elif table := _find_table(field.get("additionalProperties"), definitions):
            for inner_name, inner_values in (value or {"NAME": {}}).items():
                yield from _describe_table(table, definitions, inner_values, f"{key}.{inner_name}.")
        else:
            description = " ".join(field.get("description", "").split())
            yield SettingDescription(key, _format_type(field, definitions), value, description)


def _find_table(field: Any, definitions: Schema) -> Schema | None:
    """Return the schema of the settings class that `field` refers to, if there is one."""
    options = field.get("anyOf", [field]) if isinstance(field, Mapping) else []
    tables = (definitions[option["$ref"].rpartition("/")[2]] for option in options if "$ref" in option)
    return next((table for table in tables if "properties" in table), None)


def _format_type(field: Schema, definitions: Schema) -> str:
    if "anyOf" in field:
        options = [option for option in field["anyOf"] if option.get("type") != "null"]
        return " or ".join(dict.fromkeys(_format_type(option, definitions) for option in options))
    if table := _find_table(field, definitions):
        return f"table of {', '.join(table['properties'])}"
    if "enum" in field:
        return ", ".join(map(format_value, field["enum"]))
    name = field.get("format", field.get("type", "any"))
    name = _TYPE_NAMES.get(name, name)
    if field.get("items"):
        return f"{name} ({_format_type(field['items'], definitions)})"
    bounds = ", ".join(f"{sign} {field[key]:.12g}" for key, sign in _BOUNDS.items() if key in field)
    return f"{name} {bounds}".rstrip()
