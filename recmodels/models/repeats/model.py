"""A small network that gives each history entry its log-odds of a target event within the horizon.

    log-odds = x . w + v . relu(H x + b) + c

x holds the entry's features. The odds are conditional on the user having any target event in that time.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from recmodels.data.histories import Array, Arrays, Histories
from recmodels.data.time_scales import TimeScales
from recmodels.models.repeats.events import PairEvents, PairSummary
from recmodels.models.repeats.examples import Examples, build_examples, sample_rows
from recmodels.models.repeats.features import build_features, compute_statistics
from recmodels.models.repeats.neighbours import find_neighbours
from recmodels.training.optimizer import Optimizer

STATE_PREFIX = "repeats."
STATISTIC_PREFIX, WEIGHT_PREFIX = "statistic.", "weight."
PRIOR_WEIGHTS = {"events.rate": 1.0, "events.event_count": 0.3, "events.trend_32d": 0.1}
"""w in a log without times or repeats, and the centre of the L2 penalty in others."""
MAX_EVENTS = 2_000_000
"""A larger log is fitted on a sample of its users."""
MIN_DEVIATION = 0.2
"""Features are logarithms. One that barely varies in training must not be scaled up, because it may vary later."""
HIDDEN_UNITS, L2 = 24, 30
STEP_COUNT, BATCH_SIZE, LEARNING_RATE = 300, 1024, 0.015


@dataclass(frozen=True)
class RepeatModel:
    arrays: Arrays
    """`statistic.KEY`; `weight.KEY`, a feature's w and column of H; `biases`, c and b; `output_weights`, v."""

    @classmethod
    def fit(cls, histories: Histories, scales: TimeScales, seed: int) -> Self:
        rows = sample_rows(histories, np.arange(len(histories)), MAX_EVENTS, seed)
        events = PairEvents.from_histories(histories.take(rows), scales.unit_days)
        statistics = compute_statistics(events) | find_neighbours(PairSummary(events))
        blocks = list(build_examples(events, scales.target_days, seed))
        new_target_count = (1 + sum(block.new_target_count for block in blocks)) / (1 + len(blocks))
        statistics["new_item_log_odds"] = np.log([new_target_count / histories.item_count], dtype=np.float32)
        statistics["unit_days"] = np.array([scales.unit_days])
        arrays = {STATISTIC_PREFIX + key: values for key, values in statistics.items()}
        if any(block.labels.any() for block in blocks):
            return cls(arrays | _train_network(blocks, seed))
        arrays |= {
            WEIGHT_PREFIX + key: np.array([weight], np.float32) for key, weight in PRIOR_WEIGHTS.items()
        }
        return cls(arrays | {"biases": np.zeros(1, np.float32), "output_weights": np.zeros(0, np.float32)})

    def to_state(self) -> Arrays:
        return {STATE_PREFIX + key: values for key, values in self.arrays.items()}

    @classmethod
    def from_state(cls, state: Mapping[str, Array | Tensor]) -> Self | None:
        """Return the model that `to_state` stored in `state`, if any."""
        arrays = {
            key: values.cpu().numpy() if isinstance(values, Tensor) else values
            for key, values in _select_by_prefix(state, STATE_PREFIX).items()
        }
        return cls(arrays) if arrays else None

    @property
    def new_item_log_odds(self) -> float:
        """The log-odds of an item outside the history, if all items were equally likely."""
        return float(self.arrays[STATISTIC_PREFIX + "new_item_log_odds"][0])

    def predict_log_odds(self, histories: Histories) -> Array:
        """Return the log-odds of each entry of `histories`; shape (nnz,)."""
        statistics = _select_by_prefix(self.arrays, STATISTIC_PREFIX)
        (unit_days,) = statistics.get("unit_days", [1])  # earlier stored models count in days
        features = build_features(PairEvents.from_histories(histories, unit_days), statistics)
        keys = sorted(weights := _select_by_prefix(self.arrays, WEIGHT_PREFIX))
        inputs = np.stack([features[key] for key in keys], dtype=np.float32).T
        parameters = (
            np.stack([weights[key] for key in keys]),
            self.arrays["biases"],
            self.arrays["output_weights"],
        )
        return _forward(torch.from_numpy(inputs), *map(torch.tensor, parameters)).numpy()


def _train_network(blocks: list[Examples], seed: int) -> Arrays:
    """Minimize the logistic loss by Adam, on batches that are drawn in proportion to the examples' weights."""
    keys = list(blocks[0].features)
    inputs = torch.from_numpy(
        np.concatenate([np.stack([*block.features.values()], 1, dtype=np.float32) for block in blocks])
    )
    labels = torch.from_numpy(np.concatenate([block.labels for block in blocks])).float()
    weights = np.concatenate([block.weights for block in blocks])
    generator = np.random.default_rng(seed)
    draws = np.repeat(
        np.arange(len(weights)), generator.multinomial(STEP_COUNT * BATCH_SIZE, weights / weights.sum())
    )
    batches = torch.from_numpy(generator.permutation(draws)).view(STEP_COUNT, BATCH_SIZE)
    means = inputs.mean(0)
    deviations = inputs.sub_(means).square().mean(0).sqrt().clamp(min=MIN_DEVIATION)
    inputs /= deviations

    prior = torch.zeros(len(keys), 1 + HIDDEN_UNITS)
    prior[:, 0] = torch.tensor([PRIOR_WEIGHTS.get(key, 0) for key in keys]) * deviations
    noise = torch.from_numpy(generator.normal(0, len(keys) ** -0.5, prior.shape)).float()
    noise[:, 0] = 0
    biases = torch.zeros(1 + HIDDEN_UNITS)
    biases[0] = labels.mean().logit(1e-4)
    parameters = {"weights": prior + noise, "biases": biases, "output_weights": torch.zeros(HIDDEN_UNITS)}
    optimizer = Optimizer(parameters, LEARNING_RATE, averaging=0.95)
    with torch.enable_grad():
        for batch in batches:
            log_odds = _forward(inputs.index_select(0, batch), **parameters)
            penalty = (parameters["weights"] - prior).square().sum() + parameters[
                "output_weights"
            ].square().sum()
            optimizer.step(
                binary_cross_entropy_with_logits(log_odds, labels[batch]) + L2 / len(labels) * penalty
            )

    # The standardization is folded into the first layer.
    feature_weights = optimizer.averages["weights"] / deviations[:, None]
    return {WEIGHT_PREFIX + key: row for key, row in zip(keys, feature_weights.numpy(), strict=True)} | {
        "biases": (optimizer.averages["biases"] - means @ feature_weights).numpy(),
        "output_weights": optimizer.averages["output_weights"].numpy(),
    }


def _forward(inputs: Tensor, weights: Tensor, biases: Tensor, output_weights: Tensor) -> Tensor:
    """The log-odds of `inputs` of shape (entries, features). Column 0 of `weights` and `biases` is the linear term."""
    linear, hidden = torch.addmm(biases, inputs, weights).split([1, len(output_weights)], 1)
    return linear[:, 0] + hidden.relu() @ output_weights


def _select_by_prefix(arrays: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): values for key, values in arrays.items() if key.startswith(prefix)}
