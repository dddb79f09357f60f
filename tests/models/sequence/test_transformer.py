import pytest
import torch

from recmodels.models.sequence.settings import SASRecSettings
from recmodels.models.sequence.transformer import encode_tokens

SETTINGS = SASRecSettings(dimensions=8, heads=2, layers=2, expansion=2, length=6)


def sample_values(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


PARAMETERS = {
    "matrices": sample_values(16, 8, 8) / 3,
    "distance_biases": sample_values(2, 2, 6),
    "output_scales": sample_values(8),
}


def normalize(vector):
    return (vector - vector.mean()) / (vector.var(correction=0) + 1e-5).sqrt()


def encode_naively(states):
    for matrices, biases in zip(PARAMETERS["matrices"].chunk(2), PARAMETERS["distance_biases"], strict=True):
        queries, keys, values = ([matrix @ normalize(state) for state in states] for matrix in matrices[:3])
        outputs = []
        for t, state in enumerate(states):
            mixed = []
            for head, part in enumerate([slice(0, 4), slice(4, 8)]):
                logits = [queries[t][part] @ keys[s][part] / 2 + biases[head, t - s] for s in range(t + 1)]
                weights = torch.stack(logits).softmax(0)
                mixed.append(sum(weights[s] * values[s][part] for s in range(t + 1)))
            attended = state + matrices[3] @ torch.cat(mixed)
            units = (matrices[4:6].flatten(0, 1) @ normalize(attended)).relu()
            outputs.append(attended + units @ matrices[6:].flatten(0, 1))
        states = outputs
    return torch.stack([normalize(state) * PARAMETERS["output_scales"] for state in states])


@pytest.mark.parametrize("length", [1, 4, 6])
def test_outputs_match_a_naive_transformer(length):
    inputs = sample_values(3, length, 8)
    expected = torch.stack([encode_naively(window) for window in inputs])
    torch.testing.assert_close(encode_tokens(PARAMETERS, SETTINGS, inputs), expected)
    positions = torch.tensor([0, length // 2, length - 1])
    actual = encode_tokens(PARAMETERS, SETTINGS, inputs, output_positions=positions)
    torch.testing.assert_close(actual[:, 0], expected[torch.arange(3), positions])


def test_no_position_attends_to_a_later_event_or_another_window():
    jacobian = torch.autograd.functional.jacobian(
        lambda inputs: encode_tokens(PARAMETERS, SETTINGS, inputs), sample_values(2, 6, 8)
    )
    dependencies = jacobian.abs().sum((2, 5)).view(12, 12) > 0
    causal_mask = torch.ones(6, 6, dtype=bool).tril()
    assert torch.equal(dependencies, torch.block_diag(causal_mask, causal_mask))
