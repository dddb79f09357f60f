import pytest

from recmodels.training.selection import validate_model
from tests.clustered_log import build_clustered_log, fit_model


@pytest.mark.parametrize(("unrated", "learns_clusters"), [("ignored", False), ("zero", True)])
def test_rating_regression_ranks_only_with_unrated_items(unrated, learns_clusters):
    model, _ = fit_model("graph-mlp", {"preset": "paper", "unrated": unrated, "edge_share": 0, "epochs": 30})
    assert (validate_model(model, build_clustered_log()[1])["recall"] > 0.6) == learns_clusters
