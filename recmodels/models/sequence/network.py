"""The trainable form of `sasrec`."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from recmodels.models.sequence.events import GAP_BUCKET_COUNT
from recmodels.models.sequence.item_vectors import embed_by_text, embed_by_users, fit_projection
from recmodels.models.sequence.sampler import WindowBatch, WindowSampler, spawn_rng
from recmodels.models.sequence.settings import SASRecSettings
from recmodels.models.sequence.transformer import (
    QUERY_KIND_COUNT,
    TYPE_PREFIX,
    count_layer_matrices,
    embed_tokens,
    encode_tokens,
    gather_rows,
)
from recmodels.numerics.dense import rescale_rows
from recmodels.training.optimizer import Optimizer
from recmodels.training.subgraph import select_rows
from recmodels.training.trainable import Trainable

RELATIVE_RATES = {
    "item_vectors": 1,
    "distance_biases": 1,
    "gap_increments": 0.08,
    "projection": 0.08,
    "output_scales": 0.04,
}
OTHER_RELATIVE_RATE = 0.4
"""Learning rates, as fractions of `settings.rate`."""
MATRIX_DECAY, AVERAGING_POWER = 0.03, 6
NOISE_SCALE, USER_SCALE, TEXT_SCALE = 0.1, 0.5, 0.3
"""The scales of the terms of an initial item vector."""
ITEM_SCALE, OUTPUT_SCALE = 0.7, 8
"""The root mean square of an item vector, and of an initial output times `dimensions`."""
SPARSE_DROPOUT, SPARSE_WEIGHT_DECAY, SPARSE_DEGREE = 0.3, 0.1, 32
"""The default regularization, and the mean pairs per item up to which it applies in full."""
WARM_START_EPOCHS = 3
"""The epochs that a warm start counts as in the dropout schedule."""
DROPOUT_EPOCHS = 2
"""The number of passes over the events after which dropout reaches half of its limit."""


class SASRecNetwork(Trainable[SASRecSettings, WindowBatch]):
    """An item's vector is its own parameter plus a learned projection of its text, at a fixed norm.

    With free norms, rare items overfit the few histories that hold them.
    """

    def initialize_parameters(self) -> None:
        self._initialize_items()
        self.parameters |= {
            name: self.apply_warm_start(name, value) for name, value in self._create_transformer().items()
        }

    def _initialize_items(self) -> None:
        context, dimensions = self.context, self.settings.dimensions
        vectors = self.create_parameter(context.train.item_count, dimensions, scale=NOISE_SCALE)
        warm_vectors = self.apply_warm_start("item_vectors", torch.full_like(vectors, torch.nan))
        is_cold = bool(warm_vectors.isnan().all())
        if is_cold:
            vectors += USER_SCALE * embed_by_users(context.train, dimensions, context.seed).to(context.device)
        text_vectors = embed_by_text(context, dimensions) if self.settings.text else None
        self.text_vectors = None if text_vectors is None else text_vectors.to(context.device)
        if self.text_vectors is not None:
            # The basis of the text vectors changes with the items, so a warm start cannot reuse the projection.
            self.parameters["projection"] = fit_projection(self.text_vectors, warm_vectors)
            warm_vectors -= self.text_vectors @ self.parameters["projection"]
            if is_cold:
                vectors += TEXT_SCALE * self.text_vectors
        self.parameters["item_vectors"] = torch.where(warm_vectors.isnan(), vectors, warm_vectors)

    def _create_transformer(self) -> dict[str, Tensor]:
        """Parameters with which the output is about a mean of the inputs in which recent ones weigh more."""
        settings, counts = self.settings, count_layer_matrices(self.settings)
        dimensions, device = settings.dimensions, self.context.device
        shape = settings.layers, sum(counts), dimensions, dimensions
        matrices = self.create_parameter(*shape, scale=dimensions**-0.5)
        to_queries, _, to_values, to_output, _, contract = matrices.split(counts, 1)
        to_queries.mul_(0.3)
        to_values.copy_(torch.eye(dimensions, device=device))
        to_output.copy_(to_values / 2)
        contract.zero_()
        distance_biases = -torch.arange(settings.length, device=device).log1p() * bool(settings.ordered)
        return {
            "matrices": matrices.flatten(0, 1),
            "distance_biases": distance_biases.repeat(settings.layers, settings.heads, 1),
            "gap_increments": matrices.new_zeros(2, GAP_BUCKET_COUNT, dimensions),
            "query_kinds": matrices.new_zeros(QUERY_KIND_COUNT, dimensions),
            "output_scales": matrices.new_full((dimensions,), OUTPUT_SCALE / dimensions),
            **{TYPE_PREFIX + name: matrices.new_zeros(dimensions) for name in self.context.train.event_types},
        }

    @cached_property
    def sampler(self) -> WindowSampler:
        return WindowSampler(self.settings, self.context)

    def build_sampler(self) -> WindowSampler:
        return self.sampler

    def resolve_regularization(self, setting: float | None, sparse_value: float) -> float:
        """`setting`, or by default `sparse_value` divided by up to 3, since a dense log would underfit with it."""
        train = self.context.train
        divisor = np.clip((len(train.items) / train.item_count / SPARSE_DEGREE) ** 0.5, 1, 3)
        return sparse_value / float(divisor) if setting is None else setting

    def build_optimizer(self) -> Optimizer:
        rates = {
            name: self.settings.rate * RELATIVE_RATES.get(name, OTHER_RELATIVE_RATE)
            for name in self.parameters
        }
        weight_decay = self.resolve_regularization(self.settings.weight_decay, SPARSE_WEIGHT_DECAY)
        return Optimizer(
            self.parameters,
            self.settings.rate,
            rates,
            averaging_power=AVERAGING_POWER,
            muon_rates={"matrices": rates["matrices"]},
            weight_decays={"item_vectors": weight_decay, "matrices": MATRIX_DECAY},
        )

    def start_epoch(self) -> None:
        settings, event_count = self.settings, len(self.sampler.events.items)
        # Only repeated events can be overfitted. A warm start has seen most of them before.
        epochs = self.completed_epochs + (WARM_START_EPOCHS if self.context.warm_state else 0)
        passes = epochs * min(1, settings.epoch_events / event_count)
        dropout = self.resolve_regularization(settings.dropout, SPARSE_DROPOUT)
        mask_size = 2 * max(settings.batch, settings.length) * settings.dimensions
        self.dropout_mask = self.sample_dropout_mask(
            (mask_size,), dropout * passes / (passes + DROPOUT_EPOCHS)
        )
        self.rng = spawn_rng(self.generator)

    def _apply_dropout(self, values: Tensor) -> Tensor:
        """Dropout by a random slice of the epoch's mask. Sampling a mask costs more than a layer's products."""
        start = self.rng.integers(len(self.dropout_mask) - values.numel())
        return values * self.dropout_mask[start : start + values.numel()].view_as(values)

    def _build_item_vectors(self, vectors: Tensor, items: Tensor | slice) -> Tensor:
        """The full vectors of `items`, from their own `vectors`."""
        if self.text_vectors is not None:
            vectors = vectors.addmm(self.text_vectors[items], self.parameters["projection"])
        return rescale_rows(vectors, ITEM_SCALE * self.settings.dimensions**0.5)

    def compute_loss(self, batch: WindowBatch) -> Tensor:
        """The sampled softmax loss, with the target in the denominator."""
        vectors = self._build_item_vectors(
            select_rows(self.parameters["item_vectors"], batch.items), batch.items
        )
        inputs = embed_tokens(self.parameters, vectors, batch.tokens, self.context.train.event_types)
        outputs = encode_tokens(self.parameters, self.settings, inputs, self._apply_dropout)
        positives = (outputs * gather_rows(vectors, batch.targets)).sum(2) + batch.target_offsets
        grouped_outputs = outputs.view(len(batch.negatives), -1, outputs.shape[2])
        negatives = _LogSumExp.apply(
            grouped_outputs, gather_rows(vectors, batch.negatives), batch.negative_offsets
        )
        return softplus(negatives.ravel() - positives.ravel()) @ batch.weights.ravel()

    def build_state(self) -> dict[str, Tensor]:
        state = {name: value for name, value in self.parameters.items() if name != "projection"}
        state["item_vectors"] = self._build_item_vectors(state["item_vectors"], slice(None))
        horizon_days = self.to_device(np.array([self.context.horizon_days], np.float32))
        return state | {"item_biases": self.sampler.log_counts[-1], "horizon_days": horizon_days}


class _LogSumExp(torch.autograd.Function):
    """`(offsets + outputs @ vectors.mT).logsumexp(2)`, in about half the time."""

    @staticmethod
    def forward(ctx: Any, outputs: Tensor, vectors: Tensor, offsets: Tensor) -> Tensor:
        logits = torch.baddbmm(offsets, outputs, vectors.mT)
        probabilities = logits.softmax(2)
        ctx.save_for_backward(outputs, vectors, probabilities)
        return logits.amax(2) - probabilities.amax(2).log()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        outputs, vectors, probabilities = ctx.saved_tensors
        scales = gradient[:, :, None]
        return (probabilities @ vectors).mul_(scales), probabilities.mT @ (outputs * scales), None
