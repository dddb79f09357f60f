import pytest
import torch

from recmodels.models.blend.selection import PENALTY, fit_linear, select_members
from recmodels.ranking.examples import Examples

KEYS_BY_MEMBER = {name: [f"member.{name}"] for name in ("noise", "copy", "strong", "weak")}


def build_examples(rows=1500, candidates=20, is_ranked=False):
    """Targets follow 2 * strong + 0.5 * weak. `copy` is a noisy duplicate of `strong`."""
    generator = torch.Generator().manual_seed(0)
    strong, weak, noise, error = torch.randn(4, rows, candidates, generator=generator)
    strong = strong.gather(1, (strong + 0.5 * noise).argsort(descending=True)) if is_ranked else strong
    chosen = torch.multinomial((2 * strong + 0.5 * weak).softmax(1), 1, generator=generator)
    columns = {"noise": noise, "copy": strong + 0.3 * error, "strong": strong, "weak": weak}
    features = {f"member.{name}": values for name, values in columns.items()}
    targets = torch.zeros(rows, candidates).scatter_(1, chosen, 1)
    return Examples(
        features, targets, torch.ones(rows, candidates, dtype=bool), torch.arange(candidates).expand(rows, -1)
    )


def test_selection_prefers_a_weak_independent_member_to_a_strong_duplicate():
    assert select_members(build_examples(), KEYS_BY_MEMBER, dict.fromkeys(KEYS_BY_MEMBER, 0.005)) == [
        "strong",
        "weak",
    ]


def test_selection_replaces_a_costly_member_with_its_cheap_duplicate():
    min_gains = dict.fromkeys(KEYS_BY_MEMBER, 0.005) | {"strong": 0.5}
    assert select_members(build_examples(), KEYS_BY_MEMBER, min_gains) == ["copy", "weak"]


def test_selection_keeps_one_member_at_any_threshold():
    assert select_members(build_examples(), KEYS_BY_MEMBER, dict.fromkeys(KEYS_BY_MEMBER, 99)) == ["strong"]


def test_newton_solution_is_stationary_for_the_penalized_loss():
    examples = build_examples()
    inputs = torch.stack(list(examples.features.values()), 2)
    loss, weights = fit_linear(inputs, examples, torch.zeros(4))
    weights.requires_grad_()
    expected = torch.nn.functional.cross_entropy(inputs @ weights, examples.targets.argmax(1))
    expected = expected + PENALTY / len(inputs) * weights.square().sum()
    assert loss == pytest.approx(expected.item(), abs=1e-5)
    assert torch.autograd.grad(expected, weights)[0].abs().max() < 3e-3


def test_subsample_keeps_positives_and_the_fitted_weights():
    examples = build_examples(candidates=300, is_ranked=True).select_features(
        ["member.strong", "member.weak"]
    )
    sample = examples.subsample(seed=0)
    assert sample.targets.shape[1] < 100 and sample.targets.sum() == examples.targets.sum()
    torch.testing.assert_close(sample.offsets.exp().sum(1), torch.full((1500,), 300.0))
    expected, actual = (
        fit_linear(torch.stack(list(each.features.values()), 2), each, torch.zeros(2))[1]
        for each in (examples, sample)
    )
    torch.testing.assert_close(actual, expected, rtol=0.05, atol=0)


def test_small_validation_set_keeps_cheap_members_without_a_measured_gain():
    min_gains = dict.fromkeys(KEYS_BY_MEMBER, 0.005) | {"noise": 0.1}
    assert select_members(build_examples(rows=200), KEYS_BY_MEMBER, min_gains) == ["copy", "strong", "weak"]
