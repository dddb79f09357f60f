import pytest
import torch

from recmodels.errors import RecmodelsError
from recmodels.ranking.examples import Examples
from recmodels.ranking.reranker import USER_SCALE, Prior, Reranker

KEYS = ("user.b", "noise", "signal", "user.a", "constant")


@pytest.fixture(scope="module")
def examples():
    values = torch.randn(len(KEYS), 400, 20, generator=torch.Generator().manual_seed(0))
    features = dict(zip(KEYS, values, strict=True)) | {"constant": torch.full((400, 20), 7.0)}
    features |= {key: features[key][:, :1].expand(-1, 20) for key in ("user.a", "user.b")}
    targets = torch.nn.functional.one_hot(features["signal"].argmax(1), 20).float()
    return Examples(features, targets, torch.ones(400, 20, dtype=bool), torch.arange(20).expand(400, -1))


@pytest.fixture(scope="module")
def reranker(examples):
    return Reranker.fit(examples, Prior(1, {"noise": 1}), hidden_units=4, seed=0)


def test_fit_finds_the_predictive_feature(reranker, examples):
    assert (reranker.score(examples.features).argmax(1) == examples.targets.argmax(1)).float().mean() > 0.9


def test_score_equals_the_formula(reranker, examples):
    linear, by_user, hidden = reranker.weights.split([1, 2, 12], 1)
    for row, column in ((0, 0), (7, 13)):
        x = (
            torch.tensor([examples.features[key][row, column] for key in reranker.keys]) - reranker.means
        ) / reranker.deviations
        expected = (
            x @ (linear[:, 0] + USER_SCALE * by_user @ x[-2:]) + reranker.output_weights @ (x @ hidden).tanh()
        )
        torch.testing.assert_close(reranker.score(examples.features)[row, column], expected)


def test_state_round_trip_is_independent_of_key_order(reranker, examples):
    state = {name: torch.from_numpy(array) for name, array in reversed(reranker.to_state().items())}
    torch.testing.assert_close(
        Reranker.from_state(state).score(examples.features), reranker.score(examples.features)
    )


def test_score_raises_on_a_missing_feature(reranker, examples):
    with pytest.raises(RecmodelsError, match="missing features signal"):
        reranker.score({key: values for key, values in examples.features.items() if key != "signal"})


def test_feature_that_was_constant_in_training_is_ignored():
    signal = torch.randn(3000, 100, generator=torch.Generator().manual_seed(0))
    features = {"signal": signal, "user.idle": torch.full_like(signal, 2079.4415)}
    examples = Examples(
        features,
        (signal > 2).float(),
        torch.ones(signal.shape, dtype=bool),
        torch.arange(100).expand(3000, -1),
    )
    reranker = Reranker.fit(examples, Prior(1, {"signal": 1}), hidden_units=2, seed=0, max_iterations=2)
    shifted = features | {"user.idle": torch.zeros_like(signal)}
    torch.testing.assert_close(reranker.score(shifted), reranker.score(features))


def test_strong_penalty_gives_the_prior_weights(examples):
    prior_weights = {"signal": -2.0, "noise": 0.5}
    reranker = Reranker.fit(examples, Prior(1e7, weights=prior_weights), hidden_units=0, seed=0)
    expected = sum(weight * examples.features[key] for key, weight in prior_weights.items())
    torch.testing.assert_close(
        reranker.score(examples.features), expected - expected.mean(), atol=0.01, rtol=0
    )


def test_item_effects_limit_the_influence_of_an_outlier_item():
    generator, items = torch.Generator().manual_seed(0), torch.arange(60).expand(4000, -1)
    features = {"affinity": torch.randn(items.shape, generator=generator), "is_new": (items < 10).float()}
    logits = features["affinity"] + 4 * (items == 0)  # the other nine new items are ordinary
    choices = torch.multinomial(logits.softmax(1), 1, generator=generator)
    examples = Examples(features, (items == choices).float(), torch.ones(items.shape, dtype=bool), items)

    def fit_weights(item_deviation):
        reranker = Reranker.fit(examples, Prior(1, item_deviation=item_deviation), hidden_units=0, seed=0)
        return (reranker.weights[:, 0] / reranker.deviations).tolist()

    assert fit_weights(0)[1] > 1.5
    assert fit_weights(0.7) == pytest.approx([1, 0.4], abs=0.1)


def test_average_scores_the_mean_of_its_rerankers(reranker, examples):
    other = Reranker.fit(examples, Prior(100), hidden_units=2, seed=1, restart_count=1)
    expected = (reranker.score(examples.features) + other.score(examples.features)) / 2
    torch.testing.assert_close(Reranker.average([reranker, other]).score(examples.features), expected)
