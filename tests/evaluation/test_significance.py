import math

import numpy as np
import pytest
from scipy import stats

from recmodels.evaluation.significance import (
    Estimate,
    compute_proportion_upper_bound,
    estimate_mean,
    estimate_paired_difference,
)


def test_estimate_mean_matches_known_interval():
    estimate = estimate_mean(np.array([0.4, 0.5, 0.6]))
    margin = 4.302653 * 0.1 / math.sqrt(3)  # Student's t with two degrees of freedom
    assert (estimate.mean, estimate.low, estimate.high) == pytest.approx((0.5, 0.5 - margin, 0.5 + margin))
    assert str(estimate) == "0.5000 ± 0.2484"


def test_interval_is_clipped_to_bounds_and_equals_bounds_for_one_value():
    assert estimate_mean(np.array([0.0, 1.0])) == Estimate(0.5, 0, 1)
    assert estimate_mean(np.array([0.3])) == Estimate(0.3, 0, 1)
    assert estimate_paired_difference(np.array([1.0]), np.array([0.0])) == Estimate(1, -1, 1)


@pytest.mark.parametrize("confidence", [0.95, 0.99])
@pytest.mark.parametrize("user_count", [8, 300])
def test_paired_difference_matches_scipy_t_test(sample_ndcg, user_count, confidence):
    first, second = sample_ndcg(0.3, user_count), sample_ndcg(0.25, user_count)
    estimate = estimate_paired_difference(first, second, confidence)
    expected = stats.ttest_rel(first, second).confidence_interval(confidence)
    assert (estimate.mean, estimate.low, estimate.high) == pytest.approx((0.05, *expected))


def test_paired_difference_matches_bootstrap_on_sparse_values():
    rng = np.random.default_rng(0)
    first, second = rng.random((2, 1000)) * (rng.random((2, 1000)) < 0.2)
    means = [rng.choice(first - second, 1000).mean() for _ in range(4000)]
    estimate = estimate_paired_difference(first, second)
    assert [estimate.low, estimate.high] == pytest.approx(np.quantile(means, [0.025, 0.975]), abs=0.001)


def test_paired_difference_has_nominal_false_positive_rate():
    rng = np.random.default_rng(0)
    trials = rng.random((2000, 2, 100)) * (rng.random((2000, 2, 100)) < 0.2)
    false_positive_rate = np.mean([estimate_paired_difference(*trial).low > 0 for trial in trials])
    assert false_positive_rate == pytest.approx(0.025, abs=0.01)


@pytest.mark.parametrize(("count", "total"), [(0, 30), (3, 10), (40, 200)])
def test_proportion_upper_bound_matches_binomial_tail(count, total):
    upper_bound = compute_proportion_upper_bound(count, total, 0.99)
    tail_probability = sum(
        math.comb(total, n) * upper_bound**n * (1 - upper_bound) ** (total - n) for n in range(count + 1)
    )
    assert tail_probability == pytest.approx(0.005)
    assert compute_proportion_upper_bound(total, total, 0.99) == 1
