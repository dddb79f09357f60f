import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch.nn.functional import normalize

from recmodels.data.histories import UNKNOWN
from recmodels.embeddings.settings import SubstructureSettings, SvdSettings
from recmodels.embeddings.similarity_graph import NeighbourPool, compute_similarity
from recmodels.embeddings.substructures import compute_canonical_masks, embed_substructures, sample_graphlets
from recmodels.embeddings.svd import build_user_rows, compute_svd
from recmodels.models.towers.graph_features import NodeEncoder, build_interaction_bitmap
from tests.clustered_log import CLUSTER_COUNT, build_clustered_log

VECTORS = normalize(torch.randn(30, 4, generator=torch.Generator().manual_seed(0)))


def test_compute_similarity_matches_symmetric_equation_6():
    centroid = normalize(VECTORS.mean(0), dim=0)
    actual = compute_similarity(VECTORS, VECTORS, centroid)
    for a, b in ((0, 1), (7, 3), (5, 5)):
        ab, am, bm = (
            (x @ y + 1) / 2
            for x, y in ((VECTORS[a], VECTORS[b]), (VECTORS[a], centroid), (VECTORS[b], centroid))
        )
        ratio = ab * ab / ((am + bm) / 2 + 1e-3)
        assert actual[a, b].item() == pytest.approx(float(ratio / (1 + ratio)), abs=1e-5)
    torch.testing.assert_close(actual, actual.T)


@pytest.mark.parametrize("pool_size", [30, 10])
def test_find_neighbours_excludes_query_node(pool_size):
    pool, nodes = NeighbourPool(VECTORS, SubstructureSettings(degree=3, pool=pool_size)), torch.arange(30)
    scores = compute_similarity(VECTORS, pool.unit_vectors, pool.centroid) * (
        nodes[:, None] != nodes[:: pool.stride]
    )
    assert torch.equal(pool.find_neighbours(VECTORS, nodes)[0], scores.topk(3).indices)


@pytest.mark.parametrize("node_vector", ["own", "neighbours"])
def test_kernel_uses_own_vector_only_for_pool_nodes(node_vector):
    pool = NeighbourPool(VECTORS, SubstructureSettings(degree=3, pool=15, node_vector=node_vector))
    substructure_vectors, nodes = VECTORS.flip(0)[:15], torch.tensor([4, 5, UNKNOWN])
    actual = pool.build_neighbourhoods(VECTORS[4:7], nodes, torch.tensor(0), substructure_vectors)
    neighbour_vectors = substructure_vectors[actual.indices]
    expected = normalize(neighbour_vectors.sum(1))
    if node_vector == "own":
        expected[0] = substructure_vectors[2]  # the pool has the even nodes
    torch.testing.assert_close(actual.features[:, -4:], expected)
    torch.testing.assert_close(actual.weights, (neighbour_vectors * expected[:, None]).sum(2).softmax(1))


def test_graphlets_have_11_classes_and_clique_yields_complete_graphlet():
    assert len(set(compute_canonical_masks())) == 11
    clique = sp.csr_array(~np.eye(200, dtype=bool))
    assert (
        np.mean(sample_graphlets(clique, None, SubstructureSettings(), np.random.default_rng(0)) == 63) > 0.95
    )


def test_svd_fold_in_reproduces_user_vectors():
    train = build_clustered_log()[0].to_histories()
    factors = compute_svd(train, SvdSettings(rank=8), 0)
    np.testing.assert_allclose(
        build_user_rows(train, SvdSettings()) @ factors["item_context"], factors["user_vectors"], atol=1e-5
    )


def test_graph_kernel_separates_clusters_and_weights_neighbour_votes():
    train, settings = build_clustered_log()[0].to_histories(), SubstructureSettings(clusters=10)
    factors = compute_svd(train, SvdSettings(rank=CLUSTER_COUNT), 0)
    substructures = embed_substructures(factors, settings, 0)
    kernel, clusters = (
        substructures["user_embedded"][0] @ substructures["user_embedded"][0].T,
        np.arange(len(train)) % CLUSTER_COUNT,
    )
    is_same_cluster = clusters[:, None] == clusters
    assert kernel[is_same_cluster].mean() > kernel[~is_same_cluster].mean() + 0.5

    arrays = {name: torch.from_numpy(array) for name, array in (factors | substructures).items()}
    users = torch.arange(len(train))
    nodes = NodeEncoder(settings, 0, arrays, "user").encode_nodes(arrays["user_vectors"], users, users)
    items = torch.arange(train.item_count).expand(len(train), -1)
    votes = nodes.compute_votes(torch.from_numpy(build_interaction_bitmap(train, 1)), slice(None), items)
    neighbour_interactions = torch.from_numpy(train.to_matrix().toarray())[nodes.neighbourhoods.indices]
    torch.testing.assert_close(
        votes, (neighbour_interactions * nodes.neighbourhoods.weights[:, :, None]).sum(1)
    )
    assert nodes.neighbourhoods.weights.std(1).min() > 0
