"""Greedy forward selection of the blend's members (Caruana et al., ICML 2004), by the loss of a linear reranker.

The softmax loss is used because it is far less noisy than NDCG on a few thousand users.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from recmodels.ranking.examples import Examples
from recmodels.ranking.reranker import USER_PREFIX

NEWTON_STEPS, TOLERANCE = 12, 1e-5
UNCERTAIN_EVENTS = 2.0
"""A measured gain is raised by this over the effective number of targets: two standard errors for a gain near 0."""
PENALTY = 2.0
"""The L2 penalty, as an equivalent number of held-out events."""


def select_members(
    examples: Examples, keys_by_member: Mapping[str, Sequence[str]], min_gains: Mapping[str, float]
) -> list[str]:
    """Add the member whose features lower the loss most beyond its `min_gains`, in nats per target, while one does.

    Features that belong to no member are always included. At least one member is selected.
    """
    keys = [key for key in examples.features if not key.startswith(USER_PREFIX)]
    inputs = torch.stack([examples.features[key] for key in keys], 2)
    deviations, means = torch.std_mean(inputs[examples.is_candidate], 0, correction=0)
    inputs = (inputs - means) / deviations.clamp(min=1e-4)
    member_keys = {key for owned_keys in keys_by_member.values() for key in owned_keys}
    columns = [index for index, key in enumerate(keys) if key not in member_keys]
    # A small validation set cannot show that a member is useless, and averaging more members lowers the variance.
    uncertainty = UNCERTAIN_EVENTS * (examples.targets / examples.targets.sum()).square().sum().item()
    selected: list[str] = []
    loss, weights = torch.inf, torch.zeros(len(columns))
    while len(selected) < len(keys_by_member):
        trials = {}
        for name in (name for name in keys_by_member if name not in selected):
            added_columns = [keys.index(key) for key in keys_by_member[name]]
            initial = torch.cat([weights, torch.zeros(len(added_columns))])
            trial_columns = columns + added_columns
            trials[name] = *fit_linear(inputs[:, :, trial_columns], examples, initial), trial_columns
        best_name = min(trials, key=lambda name: trials[name][0] + min_gains.get(name, 0))
        if selected and loss - trials[best_name][0] + uncertainty <= min_gains.get(best_name, 0):
            break
        selected.append(best_name)
        loss, weights, columns = trials[best_name]
    return [name for name in keys_by_member if name in selected]


def fit_linear(inputs: Tensor, examples: Examples, weights: Tensor) -> tuple[float, Tensor]:
    """The minimum penalized softmax loss of `inputs` @ weights, and its weights, by Newton's method.

    `inputs` has shape (rows, candidates, features).
    """
    targets = examples.targets / examples.targets.sum()
    penalty, row_weights = PENALTY * targets.square().sum(), targets.sum(1, keepdim=True)
    flat_inputs = inputs.flatten(0, 1)

    def compute_loss(weights: Tensor) -> tuple[float, Tensor]:
        log_probabilities = (inputs @ weights + examples.offsets).log_softmax(1)
        loss = penalty * weights.square().sum() - (log_probabilities * targets).sum()
        return loss.item(), log_probabilities.exp()

    loss, probabilities = compute_loss(weights)
    for _ in range(NEWTON_STEPS):
        masses, row_means = probabilities * row_weights, (probabilities[:, None] @ inputs)[:, 0]
        gradient = (masses - targets).ravel() @ flat_inputs + 2 * penalty * weights
        hessian = flat_inputs.T @ (flat_inputs * masses.view(-1, 1)) - row_means.T @ (row_means * row_weights)
        step = torch.linalg.solve(hessian + 2 * penalty * torch.eye(len(weights)), gradient)
        if gradient @ step < 2 * TOLERANCE:
            break
        while (trial := compute_loss(weights - step))[0] > loss + TOLERANCE:
            step /= 2
        weights, (loss, probabilities) = weights - step, trial
    return loss, weights
