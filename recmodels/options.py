"""The base class of all settings classes, and helpers for settings tables."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from recmodels.errors import InputError


class Options(BaseModel):
    """An immutable settings model that rejects unknown keys. Attribute docstrings become field descriptions."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            for key in values:
                if key not in cls.model_fields:
                    raise ValueError(format_unknown_name("setting", key, cls.model_fields))
        return values

    @classmethod
    def parse(cls, values: Mapping[str, Any], key_prefix: str = "") -> Self:
        """Validate `values`, or raise an `InputError` that names the invalid key, prefixed with `key_prefix`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first_error = error.errors()[0]
            location = ".".join(str(part) for part in (key_prefix, *first_error["loc"]) if part != "")
            cause = first_error["msg"].removeprefix("Value error, ")
            raise InputError(f"{location}: {cause}" if location else cause) from None


def format_unknown_name(kind: str, name: str, known_names: Iterable[str]) -> str:
    """Return an error message for the unknown `name` of this `kind`, with the closest of `known_names`."""
    nearest = get_close_matches(name, list(known_names), n=1, cutoff=0)
    return f"unknown {kind} '{name}'" + (f"; the nearest is '{nearest[0]}'" if nearest else "")


def merge_tables(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` recursively updated with `changes`."""
    result = dict(base)
    for key, value in changes.items():
        is_nested = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merge_tables(result[key], value) if is_nested else value
    return result
