"""The base class of the models that train on (user, item) pairs."""

import math
from typing import ClassVar, TypeVar

import numpy as np
import torch

from recmodels.data.histories import Array
from recmodels.numerics.dense import has_bfloat16
from recmodels.ranking.model import FitContext
from recmodels.training.batch import Batch, Sampler
from recmodels.training.block_sampler import BlockSampler, SubgraphSampler
from recmodels.training.optimizer import Optimizer
from recmodels.training.settings import TrainingSettings
from recmodels.training.trainable import Trainable
from recmodels.training.triple_sampler import TripleSampler

MIN_SUBGRAPH_STEPS, MAX_SUBGRAPH_STEPS = 32, 64
"""The steps of an epoch on subgraphs. More steps converge in fewer epochs, but read each item more often."""
MAX_SUBGRAPH_USERS = 2**14
"""The maximum users of one step, which takes precedence and bounds its memory."""

T = TypeVar("T", bound=TrainingSettings)


class Network(Trainable[T, Batch]):
    """A `Trainable` whose parameters use Adam at `settings.rate`, unless `sgd_rates` or `adam_rates` names them."""

    supports_subgraphs: ClassVar[bool] = False
    """Whether `compute_loss` accepts a batch with a `subgraph`."""

    def __init__(self, settings: T, context: FitContext) -> None:
        use_bfloat16 = settings.precision == "auto" and has_bfloat16(context.device)
        self.dtype = torch.bfloat16 if use_bfloat16 else torch.float32
        is_wide = len(context.train) > settings.subgraph_users and context.device == "cpu"
        self.uses_subgraphs = self.supports_subgraphs and is_wide and settings.loss == "softmax"
        self.sgd_rates: dict[str, float] = {}
        self.adam_rates: dict[str, float] = {}
        super().__init__(settings, context)

    def build_optimizer(self) -> Optimizer:
        settings = self.settings
        return Optimizer(self.parameters, settings.rate, self.adam_rates, self.sgd_rates, settings.averaging)

    def compute_loss_weights(self) -> Array:
        """The weight of each positive in the loss; shape (nnz,)."""
        return self.context.train.weights

    def build_sampler(self) -> Sampler[Batch]:
        settings, train, device = self.settings, self.context.train, self.context.device
        weights = self.compute_loss_weights()
        if settings.loss == "bpr":
            return TripleSampler(train, weights, settings.batch, device)
        block_count = max(
            settings.steps, min(math.ceil(len(train) / settings.block_users), settings.most_steps)
        )
        max_negatives = settings.negatives or min(max(train.item_count // 16, 512), 2048)
        if self.uses_subgraphs:
            # The negatives of a user cost about as much as 16 times as many positives.
            max_negatives = settings.negatives or min(max_negatives, max(512, 16 * int(train.lengths.mean())))
            step_count = np.clip(len(train) / settings.block_users, MIN_SUBGRAPH_STEPS, MAX_SUBGRAPH_STEPS)
            block_count = math.ceil(max(settings.steps, step_count, len(train) / MAX_SUBGRAPH_USERS))
            return SubgraphSampler(train, weights, block_count, max_negatives, device, self.dtype)
        return BlockSampler(train, weights, block_count, max_negatives, device, self.dtype)
