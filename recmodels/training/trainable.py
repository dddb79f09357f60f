"""The base class of a model's trainable form: all that the training loop needs."""

import math
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import torch
from torch import Tensor

from recmodels.data.histories import Array
from recmodels.numerics.devices import to_tensor
from recmodels.numerics.memory import require_memory
from recmodels.ranking.model import FitContext
from recmodels.training.batch import B, Sampler
from recmodels.training.optimizer import Optimizer
from recmodels.training.settings import LoopSettings

BYTES_PER_PARAMETER = 48
"""Training memory per parameter, including its gradient, Adam moments, averages and temporaries."""

L = TypeVar("L", bound=LoopSettings)


class Trainable(ABC, Generic[L, B]):
    """Named parameters, a loss function on batches of type `B`, and their conversion to the state of a `Model`."""

    def __init__(self, settings: L, context: FitContext) -> None:
        self.settings, self.context = settings, context
        self.generator = torch.Generator(context.device).manual_seed(context.seed)
        self.parameter_count = self.completed_epochs = 0
        self.parameters: dict[str, Tensor] = {}
        self.initialize_parameters()

    @abstractmethod
    def build_sampler(self) -> Sampler[B]: ...

    @abstractmethod
    def build_optimizer(self) -> Optimizer:
        """An optimizer of `parameters`."""

    @abstractmethod
    def initialize_parameters(self) -> None:
        """Fill `parameters`."""

    @abstractmethod
    def compute_loss(self, batch: B) -> Tensor:
        """The scalar training loss of `batch`."""

    @abstractmethod
    def build_state(self) -> dict[str, Tensor]:
        """The model state for the current parameters, as used in validation."""

    def build_final_state(self) -> dict[str, Tensor]:
        """The model state that is stored after training."""
        return self.build_state()

    def start_epoch(self) -> None:
        """Recompute any values that the steps of an epoch share."""

    def create_parameter(self, *shape: int, scale: float = 0.1) -> Tensor:
        """A tensor sampled from N(0, `scale`^2). Raises `TrainingError` if training would exceed the memory limit."""
        self.parameter_count += math.prod(shape)
        if self.context.device == "cpu":
            name = type(self.settings).__name__.removesuffix("Settings")
            require_memory(name, BYTES_PER_PARAMETER * self.parameter_count, "lower the `dimensions` setting")
        return scale * torch.randn(shape, generator=self.generator, device=self.context.device)

    def sample_dropout_mask(self, shape: tuple[int, ...], dropout: float) -> Tensor:
        """A mask that is 0 with probability `dropout`, and 1 / (1 - `dropout`) otherwise."""
        draws = torch.rand(shape, generator=self.generator, device=self.context.device)
        return (draws >= dropout) / (1 - dropout)

    def apply_warm_start(self, name: str, initial_values: Tensor) -> Tensor:
        """`warm_state[name]` with NaN rows taken from `initial_values`; without a matching array, `initial_values`."""
        warm_array = (self.context.warm_state or {}).get(name)
        if warm_array is None or warm_array.shape != initial_values.shape:
            return initial_values
        warm_values = self.to_device(warm_array)
        return torch.where(warm_values.isnan(), initial_values, warm_values)

    def to_device(self, array: Array) -> Tensor:
        return to_tensor(array, self.context.device)
