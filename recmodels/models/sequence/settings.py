"""The settings of `sasrec`."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from recmodels.options import Options
from recmodels.ranking.settings import Range
from recmodels.training.settings import LoopSettings


class SASRecSettings(LoopSettings):
    search_space: ClassVar = {
        "dimensions": (64, 128),
        "layers": (1, 2, 3),
        "dropout": Range(0, 0.6),
        "rate": Range(0.01, 0.06),
        "weight_decay": Range(0.02, 0.5),
    }

    dimensions: int = Field(default=64, ge=1)
    """The length of each vector."""
    layers: int = Field(default=2, ge=1)
    """The number of layers."""
    heads: int = Field(default=1, ge=1)
    """The attention heads of a layer. It must divide `dimensions`."""
    expansion: int = Field(default=1, ge=1)
    """The width of a feed-forward layer, in multiples of `dimensions`."""
    length: int = Field(default=50, ge=1, le=4096)
    """The number of latest events that a score depends on."""
    text: bool = True
    """Whether item vectors include the catalogue's text, if it has any."""
    dropout: float | None = Field(default=None, ge=0, lt=1)
    """The limit of the dropout probability, which rises from 0 as epochs repeat the events. By default, this and
    `weight_decay` fall with the log's pairs per item."""
    weight_decay: float | None = Field(default=None, ge=0)
    """The decoupled decay of an item's own vector, in each step that reads it."""
    rate: float = Field(default=0.025, gt=0)
    """The learning rate of the item vectors. The other parameters use fixed fractions of it."""
    batch: int = Field(default=2048, ge=1)
    """The number of events per step."""
    negatives: int = Field(default=512, ge=1, le=2**14)
    """The number of sampled items that each target is compared with."""
    epoch_events: int = Field(default=1_000_000, ge=1)
    """An epoch samples about this many events of a longer log. `pair_budget` counts it as a full epoch."""
    validate_every: int = Field(default=2, ge=1)
    """The maximum number of epochs between validations."""
    ordered: bool | None = None
    """Whether the targets follow the histories in time; otherwise, a history is a set. By default, this and the
    next two settings are derived from the validation set."""
    forecast: bool | None = None
    """Whether the targets follow the log's reference time, so that trend and idle time apply."""
    horizon_share: float | None = Field(default=None, ge=0, le=1)
    """The share of training targets that are sampled from the horizon, instead of being the next event."""

    @model_validator(mode="after")
    def validate_heads(self) -> Self:
        if self.dimensions % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide dimensions ({self.dimensions})")
        return self

    def get_feature_settings(self) -> dict[str, Options | None]:
        return {"text": None} if self.text else {}
