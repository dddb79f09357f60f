from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch

from recmodels.data.histories import DAY
from recmodels.data.log import Log
from recmodels.models.sequence.events import EventSequences
from recmodels.models.sequence.network import ITEM_SCALE, SASRecNetwork
from recmodels.models.sequence.sampler import WindowSampler, find_horizons
from recmodels.models.sequence.settings import SASRecSettings
from recmodels.models.sequence.transformer import embed_tokens, encode_tokens
from recmodels.ranking.model import FitContext
from tests.event_log import build_event_frame, build_random_log


def build_context(rows):
    return FitContext(Log.from_frame(build_event_frame(rows)).to_histories(), horizon_days=2)


def count_pairs(rows, epoch_count, **overrides):
    """How often each (input item, target item) is trained on."""
    settings = SASRecSettings(**{"ordered": True, "length": 4, "batch": 16} | overrides)
    sampler, generator = WindowSampler(settings, build_context(rows)), torch.Generator().manual_seed(0)
    counts = Counter()
    for _ in range(epoch_count):
        for batch in sampler.iterate_batches(generator):
            pairs = batch.items[torch.stack([batch.tokens.items, batch.targets], 2)]
            counts.update(map(tuple, pairs[batch.weights > 0].tolist()))
    return counts


def test_every_event_but_the_first_is_a_target_once_per_epoch():
    sequences = [list(range(user, 2 * user + 1)) for user in range(15)]
    rows = [(user, item, item, "buy") for user, items in enumerate(sequences) for item in items]
    assert count_pairs(rows, 3) == Counter(3 * [pair for items in sequences for pair in pairwise(items)])
    assert 20 <= count_pairs(rows, 1, epoch_events=20).total() < 24


def test_baskets_are_shuffled_but_never_reordered():
    counts = count_pairs([(0, item, item // 2, "buy") for item in range(4)], 40)
    assert set(counts) == {(0, 1), (1, 0), (2, 3), (3, 2), (0, 2), (0, 3), (1, 2), (1, 3)}


def test_horizon_targets_start_at_the_next_basket():
    rows = [(0, item, day, "buy") for item, day in enumerate([0, 10, 12, 13])]
    assert set(count_pairs(rows, 30, horizon_share=1)) == {(0, 1), (0, 2), (1, 2), (1, 3), (2, 3)}


def test_horizons_match_a_naive_search():
    events = EventSequences.from_histories(build_random_log().to_histories(), is_ordered=True)
    starts, stops = find_horizons(events, 2 * DAY)
    for first, stop in pairwise(events.indptr):
        for index in range(first, stop):
            later = [other for other in range(first, stop) if events.times[other] > events.times[index]]
            expected = [other for other in later if events.times[other] <= events.times[later[0]] + 2 * DAY]
            assert list(range(starts[index], stops[index])) == expected


@pytest.mark.parametrize("is_forecast", [False, True])
def test_loss_and_gradient_approximate_the_softmax_over_unseen_items(is_forecast):
    rng = np.random.default_rng(0)
    sequences = [rng.permutation(12)[:6].tolist() for _ in range(8)]
    rows = [
        (user, item, day, "buy") for user, items in enumerate(sequences) for day, item in enumerate(items)
    ]
    settings = SASRecSettings(dimensions=8, negatives=2**14, ordered=True, forecast=is_forecast)
    network = SASRecNetwork(settings, build_context(rows))
    network.start_epoch()
    (batch,) = network.sampler.iterate_batches(network.generator)
    own_vectors = network.parameters["item_vectors"].requires_grad_()
    vectors = own_vectors / own_vectors.square().mean(1, keepdim=True).sqrt() * ITEM_SCALE
    inputs = embed_tokens(network.parameters, vectors, batch.tokens, ("buy", "view"))
    scores, expected = encode_tokens(network.parameters, settings, inputs) @ vectors.T, 0
    for window, items in enumerate(torch.cat([batch.tokens.items[:, :1], batch.targets], 1).tolist()):
        assert items in sequences
        for day in range(1, 6):
            counts = torch.tensor(network.sampler.counts[day * is_forecast])
            counts[items[:day]] = 0
            counts[items[day]] -= 1
            expected -= (scores[window, day - 1] + counts.log()).log_softmax(0)[items[day]]
    actual = network.compute_loss(batch) * settings.batch
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0)
    actual_gradient, expected_gradient = (
        torch.autograd.grad(loss, own_vectors)[0] for loss in (actual, expected)
    )
    assert (expected_gradient - actual_gradient).norm() < 0.03 * expected_gradient.norm()
