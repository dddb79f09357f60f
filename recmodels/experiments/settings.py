"""The settings table `experiment`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from recmodels.lake.files import hash_json
from recmodels.options import Options

CONTROL = "control"
"""The name of the arm with the current settings."""
MIN_SHARE = 0.001

Metric = Literal["conversion", "revenue"]


def _validate_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,59}", name):
        raise ValueError(f"a name has up to 60 of a-z, 0-9, '_' and '-', got {name!r}")
    return name


Name = Annotated[str, AfterValidator(_validate_name)]


class ArmSettings(Options):
    share: float | None = Field(default=None, ge=MIN_SHARE, lt=1)
    """The fraction of users in this arm. The arms without a share, and `control`, divide the rest equally."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """The overrides that make this arm a challenger, such as `models = ["ease"]`."""
    baseline: bool = False
    """Give this arm each scenario's baseline: trending items for the main list."""

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.baseline and self.settings:
            raise ValueError("an arm has either 'settings' or 'baseline = true', got both")
        return self

    @property
    def digest(self) -> str:
        """A hash of what the arm's users get."""
        return hash_json(self.model_dump(mode="json", exclude={"share"}))


class ExperimentSettings(Options):
    name: Name
    """The name under which results are reported."""
    salt: str | None = Field(default=None, min_length=1)
    """The prefix of the hashed user id. By default it is `name`."""
    arms: dict[Name, ArmSettings] = Field(min_length=1)
    """The arms besides `control`, which has the current settings."""
    metric: Metric = "conversion"
    """The metric that decides the experiment. `revenue` requires `data.price`."""
    min_lift: float = Field(default=0.1, ge=0.001, le=1)
    """The smallest relative lift that matters. The intervals are tuned to it, and the time needed refers to it."""

    @model_validator(mode="after")
    def _check_arms(self) -> Self:
        if CONTROL in self.arms:
            raise ValueError(
                f"remove arms.{CONTROL}: that arm is implicit, with the current settings and the remaining share"
            )
        if self.shares[CONTROL] < MIN_SHARE - 1e-9:
            total = sum(arm.share or 0 for arm in self.arms.values())
            raise ValueError(f"the arms' shares sum to {total:g}, which leaves no users for '{CONTROL}'")
        return self

    @property
    def shares(self) -> dict[str, float]:
        """The share of each arm, in the order of their hash ranges: `control`, then the others by name."""
        shares = {CONTROL: None} | {name: self.arms[name].share for name in sorted(self.arms)}
        default_share = (1 - sum(filter(None, shares.values()))) / list(shares.values()).count(None)
        return {name: share or default_share for name, share in shares.items()}

    @property
    def digest(self) -> str:
        """A hash of who gets what. Events under different digests are never pooled."""
        arms = {name: arm.digest for name, arm in self.arms.items()}
        shares = {name: round(share, 9) for name, share in self.shares.items()}
        return hash_json([self.name, self.salt or self.name, shares, arms])
