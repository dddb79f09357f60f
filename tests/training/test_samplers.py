import numpy as np
import pytest
import torch

from recmodels.training.block_sampler import BlockSampler
from recmodels.training.triple_sampler import TripleSampler
from tests.reference import (
    ITEM_COUNT,
    TRAIN,
    USER_COUNT,
    R,
    assert_values_and_gradients_close,
    create_generator,
    sample_vectors,
)


@pytest.mark.parametrize("negatives", [2, 3, 100])
def test_block_negative_score_is_logsumexp_of_unseen_group_items(negatives):
    users, items = sample_vectors(USER_COUNT, 3), sample_vectors(ITEM_COUNT, 3, seed=1)
    block = next(
        BlockSampler(TRAIN, TRAIN.weights, 1, negatives, "cpu", torch.float32).iterate_batches(
            create_generator()
        )
    )
    positives, actual = block.compute_scores(users, items)
    expected, unmasked_entries = [], []
    for entry, user in enumerate(block.rows):
        group_negatives = block.negatives[user // block.group_size]
        if len(unseen := group_negatives[R[user, group_negatives] == 0]):
            expected.append(
                (users[user] @ items[unseen].T).logsumexp(0) + np.log(ITEM_COUNT / len(group_negatives))
            )
            unmasked_entries.append(entry)
        else:
            assert actual[entry] < -1000
    expected = torch.cat([(users @ items.T)[R > 0], torch.stack(expected)])
    assert_values_and_gradients_close(
        torch.cat([positives, actual[unmasked_entries]]), expected, users, items
    )


def test_samplers_match_expected_support_and_distribution():
    is_sampled = torch.zeros(2, USER_COUNT, ITEM_COUNT)
    sampler, generator = TripleSampler(TRAIN, TRAIN.weights, 64, "cpu"), create_generator()
    block = next(BlockSampler(TRAIN, TRAIN.weights, 1, 100, "cpu", torch.float32).iterate_batches(generator))
    for _ in range(100):
        batch = next(sampler.iterate_batches(generator))
        is_sampled[0, batch.rows, batch.items] = is_sampled[1, batch.rows, batch.negatives] = 1
    assert torch.equal(is_sampled, torch.stack([R, 1 - R]))

    users, items = sample_vectors(USER_COUNT, 3), sample_vectors(ITEM_COUNT, 3, seed=1)
    frequencies = (
        torch.nn.functional.one_hot(block.sample_hard_negatives(users, items, 5000, generator), ITEM_COUNT)
        .float()
        .mean(1)
    )
    torch.testing.assert_close(frequencies, (users @ items.T - 1e4 * R).softmax(1), atol=0.03, rtol=0)

    is_eligible = torch.arange(len(block.entries)) % 2 == 0
    positives, row_weights = block.sample_positives(is_eligible, 50, generator)
    assert set(positives[row_weights > 0].ravel().tolist()) == set(is_eligible.nonzero().ravel().tolist())
    assert (block.rows[positives] == torch.arange(USER_COUNT)[:, None])[row_weights > 0].all()
