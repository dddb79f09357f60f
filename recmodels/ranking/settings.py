"""The base class of model hyperparameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from recmodels.options import Options, merge_tables


@dataclass(frozen=True)
class Range:
    """A numeric search interval, sampled on a log scale unless `low` is 0."""

    low: float
    high: float


SearchSpace = Mapping[str, Range | tuple[Any, ...]]


class ModelSettings(Options):
    """A model's hyperparameters. The seed and the device are in `FitContext`; learned values are state."""

    search_space: ClassVar[SearchSpace] = {}
    """The settings that `tune` searches, each with a `Range` or a tuple of choices."""
    paper_preset: ClassVar[Mapping[str, Any]] = {}
    """The overrides that `preset = "paper"` applies."""

    preset: Literal["default", "paper"] = "default"
    """`paper` starts from the published settings, where the model has them."""

    @classmethod
    def from_overrides(cls, model_name: str, overrides: Mapping[str, Any]) -> Self:
        """The preset that `overrides` selects, updated with the other `overrides`."""
        preset = cls.paper_preset if overrides.get("preset") == "paper" else {}
        return cls.parse(merge_tables(preset, overrides), model_name)

    def get_feature_settings(self) -> dict[str, Options | None]:
        """The feature stages that the model needs, with their settings; None uses the run's settings."""
        return {}

    def get_member_names(self) -> tuple[str, ...]:
        """The names of the models that must be fitted before this one."""
        return ()
