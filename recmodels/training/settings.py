"""Settings of the training loop, which every gradient-trained model inherits."""

from typing import Literal

from pydantic import Field

from recmodels.ranking.settings import ModelSettings

BPR_PRESET = {
    **{"loss": "bpr", "averaging": 0, "precision": "float32"},
    **{"epochs": 10_000, "patience": 50, "pair_budget": 1e10},
}
"""The training settings that the `paper` presets share."""


class LoopSettings(ModelSettings):
    """The settings that `train_network` reads."""

    rate: float = Field(default=0.02, gt=0)
    """Adam's learning rate."""
    epochs: int = Field(default=200, ge=1)
    """The maximum number of epochs. The refit runs the number selected on validation."""
    warm_epochs: int = Field(default=10, ge=1)
    """The maximum number of epochs after a warm start."""
    validate_every: int = Field(default=5, ge=1)
    """The maximum number of epochs between validations."""
    patience: int = Field(default=4, ge=1)
    """Training stops after this many validations without an improvement in NDCG, or in its recovery from a dip."""
    validation_users: int = Field(default=3000, ge=1)
    """The maximum number of validation users sampled for early stopping."""
    pair_budget: float = Field(default=1e8, gt=0)
    """Training stops after the epoch in which the count of processed positives reaches this value. The training
    runs that select a setting share it."""


class TrainingSettings(LoopSettings):
    """The settings of a `Network`, which trains on (user, item) pairs."""

    averaging: float = Field(default=0.9, ge=0, lt=1)
    """The decay of the parameters' exponential moving average, which replaces a learning rate schedule."""
    loss: Literal["softmax", "bpr"] = "softmax"
    """`softmax` compares each positive with many unseen items, and `bpr` with one."""
    negatives: int | None = Field(default=None, ge=1)
    """The maximum number of negatives per user in a `softmax` step. The default is 1/16 of the item count,
    clipped to [512, 2048]."""
    steps: int = Field(default=2, ge=1)
    """The minimum number of steps per `softmax` epoch."""
    most_steps: int = Field(default=32, ge=1)
    """The maximum number of steps per `softmax` epoch, if each step covers the full graph."""
    block_users: int = Field(default=4096, ge=1)
    """The number of users per `softmax` step, subject to `steps` and `most_steps`."""
    subgraph_users: int = Field(default=250_000, ge=0)
    """With more users, a `softmax` step on a CPU reads and updates only the nodes of its batch. Such steps
    are far cheaper, but converge to a lower quality."""
    batch: int = Field(default=2048, ge=1)
    """The number of triples per `bpr` step."""
    precision: Literal["auto", "float32"] = "auto"
    """`auto` computes products in bfloat16 on CPUs that support it. Parameters are always float32."""
