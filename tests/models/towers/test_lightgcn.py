import torch

from recmodels.models.towers.lightgcn import LightGCN, LightGCNSettings
from recmodels.models.towers.propagation import LeftTower
from recmodels.ranking.model import FitContext
from tests.clustered_log import CLUSTER_COUNT, ITEMS_PER_CLUSTER, build_clustered_log
from tests.reference import (
    TRAIN,
    USER_COUNT,
    propagate_naively,
)


def test_known_user_scores_match_propagated_inner_products():
    settings = LightGCNSettings(dimensions=4, similarity="dot", precision="float32", spread=1)
    network = LeftTower(settings, FitContext(TRAIN))
    final = propagate_naively(network.parameters["left"], [0.25] * 4)
    scores = LightGCN(settings, network.build_state()).build_scores(TRAIN).to_dense()
    torch.testing.assert_close(scores, final[:USER_COUNT] @ final[USER_COUNT:].T)


def test_svd_initialization_separates_clusters_before_training():
    train = build_clustered_log()[0].to_histories()
    settings = LightGCNSettings(dimensions=CLUSTER_COUNT, initialization="svd")
    users, items = (
        LeftTower(settings, FitContext(train)).parameters["left"].split([len(train), train.item_count])
    )
    user_clusters = torch.arange(len(train)) % CLUSTER_COUNT
    item_clusters = torch.arange(train.item_count) // ITEMS_PER_CLUSTER
    assert (users @ items.T > 0.5).equal(user_clusters[:, None] == item_clusters)


def test_svd_initialization_accepts_more_dimensions_than_items():
    settings = LightGCNSettings(dimensions=32, initialization="svd")
    vectors = LeftTower(settings, FitContext(TRAIN)).parameters["left"]
    assert vectors.shape == (len(TRAIN) + TRAIN.item_count, 32)
    assert vectors.isfinite().all()
