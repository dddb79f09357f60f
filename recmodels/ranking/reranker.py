"""A small network that scores candidates from named features.

    score = x . (w + V u) + v . tanh(H x)

x holds a candidate's standardized features, and u the user features among them. For f features and h hidden
units, w has shape (f,), V (f, user features), H (h, f) and v (h,). The loss is a softmax over each user's
candidates (ListNet's top-one loss: Cao et al., ICML 2007).
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from recmodels.data.histories import Arrays
from recmodels.errors import RecmodelsError
from recmodels.numerics.minimization import minimize_by_adam, minimize_by_lbfgs
from recmodels.ranking.examples import Examples, Features

USER_PREFIX = "user."
"""Features with this key prefix are constant across a user's candidates."""
STATE_PREFIX, OUTPUT_WEIGHTS = "reranker.", "reranker_output_weights"
RESTART_COUNT = 3
"""Fits from different random hidden units, which are averaged."""
CONSTANT_DEVIATION = 1e30
"""The deviation assigned to a feature that was constant in training, so that it standardizes to 0."""
HIDDEN_PENALTY, USER_SCALE = 0.4, 0.5


@dataclass(frozen=True)
class Prior:
    """The linear scores on which a reranker's L2 penalty is centred."""

    l2: float
    """The strength of the penalty, as an equivalent number of positives."""
    standardized_weights: Mapping[str, float] = field(default_factory=dict)
    """Weights by feature key, per standard deviation of the feature."""
    weights: Mapping[str, float] = field(default_factory=dict)
    """Weights by feature key, per unit of the feature."""
    item_deviation: float = 0
    """The standard deviation of a random effect per item, which training adds to the scores and then discards.

    The examples of one period share each item's forecast error. Without a term that absorbs it, the
    weights would treat one outlier item as independent evidence from each of its users.
    """


@dataclass(frozen=True)
class Reranker:
    keys: Sequence[str]
    """The feature of each row of the tensors below, with user features last."""
    means: Tensor
    deviations: Tensor
    weights: Tensor
    """w, V and H' side by side; shape (features, 1 + user features + hidden units)."""
    output_weights: Tensor

    def score(self, features: Features) -> Tensor:
        """The score of each candidate. Raises `RecmodelsError` if `features` lacks one of `keys`."""
        if missing_keys := [key for key in self.keys if key not in features]:
            raise RecmodelsError(f"the reranker needs the missing features {', '.join(missing_keys)}")
        inputs = torch.stack([features[key] for key in self.keys])
        return _forward(_standardize(inputs, self.means, self.deviations), self.weights, self.output_weights)

    def get_linear_weights(self) -> dict[str, float]:
        """w by feature key, per standard deviation of the feature."""
        return dict(zip(self.keys, self.weights[:, 0].tolist(), strict=True))

    def to_state(self) -> Arrays:
        """One array per feature key (mean, deviation, then its row of `weights`), and `output_weights`."""
        rows = torch.column_stack([self.means, self.deviations, self.weights]).numpy()
        state = {STATE_PREFIX + key: row for key, row in zip(self.keys, rows, strict=True)}
        return state | {OUTPUT_WEIGHTS: self.output_weights.numpy()}

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor]) -> Self | None:
        """The reranker that `to_state` stored in `state`, if any."""
        if OUTPUT_WEIGHTS not in state:
            return None
        keys = _order_keys(
            sorted(key.removeprefix(STATE_PREFIX) for key in state if key.startswith(STATE_PREFIX))
        )
        rows = torch.stack([state[STATE_PREFIX + key] for key in keys])
        return cls(keys, rows[:, 0], rows[:, 1], rows[:, 2:], state[OUTPUT_WEIGHTS])

    @classmethod
    def fit(
        cls,
        examples: Examples,
        prior: Prior,
        hidden_units: int,
        seed: int,
        max_iterations: int = 40,
        batch_size: int | None = None,
        restart_count: int = RESTART_COUNT,
    ) -> Self:
        """Minimize the softmax loss on the CPU: by L-BFGS or, with a `batch_size` of rows, by Adam."""
        keys = _order_keys(examples.features)
        inputs = torch.stack([examples.features[key] for key in keys])
        shares = examples.offsets.ravel().softmax(0)
        means = inputs.flatten(1) @ shares
        deviations = ((inputs.flatten(1) - means[:, None]).square_() @ shares).sqrt()
        # The rounding error of the mean alone can give a constant feature a deviation of 1e-3.
        is_varying = (deviations > 1e-4) & (inputs.amax((1, 2)) > inputs.amin((1, 2)))
        deviations = deviations.where(is_varying, CONSTANT_DEVIATION)
        inputs = _standardize(inputs, means, deviations)
        offsets, targets = examples.offsets, examples.targets / examples.targets.sum()

        linear_count = 1 + sum(key.startswith(USER_PREFIX) for key in keys)
        centre = torch.zeros(len(keys) + 1, linear_count + hidden_units)  # the last row holds v
        for key, weight in prior.standardized_weights.items():
            centre[keys.index(key), 0] = weight
        for key, weight in prior.weights.items():
            if deviations[index := keys.index(key)] < CONSTANT_DEVIATION:
                centre[index, 0] = weight * deviations[index]
        # The inverse of the effective number of positives, which unequal weights lower.
        inverse_sample_size = targets.square().sum()
        penalties = (
            prior.l2
            * inverse_sample_size
            * torch.tensor([1.0] * linear_count + [HIDDEN_PENALTY] * hidden_units)
        )
        generator = torch.Generator().manual_seed(seed)
        effect_indices, effect_scales = _index_item_effects(examples.items, targets, prior.item_deviation)

        def compute_loss(point: Tensor, rows: slice = slice(None)) -> Tensor:
            parameters = point[: centre.numel()].view_as(centre)
            logits = _forward(inputs[:, rows], parameters[:-1], parameters[-1, linear_count:]) + offsets[rows]
            penalty = (penalties * (parameters - centre).square()).sum()
            if prior.item_deviation:
                effects = point[centre.numel() :] * effect_scales
                logits = logits + effects.index_select(0, effect_indices[rows].ravel()).view_as(logits)
                penalty = penalty + inverse_sample_size * (effects / prior.item_deviation).square().sum() / 2
            return penalty - (logits.log_softmax(1) * targets[rows]).sum() / targets[rows].sum()

        def draw_initial_point() -> Tensor:
            parameters = centre.clone()
            parameters[:-1, linear_count:].normal_(0, 0.3, generator=generator)
            return torch.cat([parameters.ravel(), torch.zeros_like(effect_scales)])

        initial_points = [
            draw_initial_point() for _ in range(restart_count if hidden_units and not batch_size else 1)
        ]
        if batch_size:
            # After one shuffle, a batch is a range of rows, which needs no copy.
            order = torch.randperm(len(targets), generator=generator)
            inputs = inputs[:, order]
            offsets, targets, effect_indices = offsets[order], targets[order], effect_indices[order]
            starts = torch.randint(
                -batch_size // 2, len(order) - batch_size // 2, (max_iterations,), generator=generator
            )
            batches = [slice(max(start, 0), start + batch_size) for start in starts.tolist()]
            points = minimize_by_adam(compute_loss, initial_points[0], batches)[None]
        else:
            points = minimize_by_lbfgs(compute_loss, initial_points, max_iterations)
        fits = points[:, : centre.numel()].unflatten(1, centre.shape)
        return cls.average([cls(keys, means, deviations, fit[:-1], fit[-1, linear_count:]) for fit in fits])

    @classmethod
    def average(cls, rerankers: Sequence[Self]) -> Self:
        """The mean of `rerankers` that were fitted on the same examples: one network with all their hidden units."""
        first = rerankers[0]
        linear_count = first.weights.shape[1] - len(first.output_weights)
        linear_weights = torch.stack([reranker.weights[:, :linear_count] for reranker in rerankers]).mean(0)
        weights = torch.cat(
            [linear_weights, *(reranker.weights[:, linear_count:] for reranker in rerankers)], 1
        )
        output_weights = torch.cat([reranker.output_weights for reranker in rerankers]) / len(rerankers)
        return replace(first, weights=weights, output_weights=output_weights)


def _index_item_effects(items: Tensor, targets: Tensor, deviation: float) -> tuple[Tensor, Tensor]:
    """The index of each candidate's random effect, and a scale per effect that makes their curvatures similar."""
    if not deviation:
        return items, torch.zeros(0)
    indices = items.unique(return_inverse=True)[1]
    curvatures = indices.ravel().bincount(targets.ravel()) + targets.square().sum() / deviation**2
    return indices, curvatures.rsqrt()


def _order_keys(keys: Iterable[str]) -> list[str]:
    """`keys` in their order, but with the user features last and sorted, as the columns of V are."""
    return sorted(keys, key=lambda key: key if key.startswith(USER_PREFIX) else "")


def _standardize(inputs: Tensor, means: Tensor, deviations: Tensor) -> Tensor:
    return inputs.sub_(means[:, None, None]).div_(deviations[:, None, None])


def _forward(inputs: Tensor, weights: Tensor, output_weights: Tensor) -> Tensor:
    """The scores of standardized `inputs` of shape (features, rows, candidates)."""
    user_feature_count = weights.shape[1] - 1 - len(output_weights)
    # One matrix product serves all terms, which is several times faster than a product per row.
    products = (weights.T @ inputs.flatten(1)).view(-1, *inputs.shape[1:])
    linear, by_user, hidden = products.split([1, user_feature_count, len(output_weights)])
    user_features = inputs[len(inputs) - user_feature_count :, :, :1]
    hidden_term = (output_weights @ hidden.tanh().flatten(1)).view_as(inputs[0])
    return linear[0] + USER_SCALE * (by_user * user_features).sum(0) + hidden_term
