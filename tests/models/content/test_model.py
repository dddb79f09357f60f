import numpy as np

from recmodels.embeddings.text import vectorize_items
from tests.clustered_log import build_clustered_log, build_titles, fit_model


def test_scores_are_recency_weighted_sums_of_the_other_items_kernel_weights():
    log, holdout = build_clustered_log()
    histories = holdout.histories
    vectors = vectorize_items(build_titles(log.ids.items), log.ids.items).toarray()
    kernel = (vectors @ vectors.T) ** 3
    np.fill_diagonal(kernel, 0)
    weights = histories.to_matrix((1 + histories.recency_ranks) ** -0.7).toarray()
    model, _ = fit_model("content", {"neighbours": 1000, "power": 3, "recency": 0.7})
    expected = weights @ (kernel / (1 + kernel.sum(0)))
    np.testing.assert_allclose(model.build_scores(histories).to_dense(), expected, atol=1e-5)
