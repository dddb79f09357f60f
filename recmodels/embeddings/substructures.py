"""Neighbourhoods as substructures, embedded by Skip-gram: steps 3 and 4 of Graph + MLP.

After Deep Graph Kernels (Yanardag and Vishwanathan, KDD 2015). The kernel f(a)' M f(b), with f a node's
substructure frequencies and M their vectors' dot products, is the dot product of two weighted sums of vectors.
"""

from itertools import combinations, permutations

import numpy as np
import scipy.sparse as sp
import torch
from scipy.cluster.vq import vq

from recmodels.data.histories import Array, Arrays
from recmodels.embeddings.settings import SubstructureSettings
from recmodels.embeddings.similarity_graph import NeighbourPool, build_undirected_graph

GRAPHLET_NODES = 4
NODE_PAIRS = list(combinations(range(GRAPHLET_NODES), 2))
GRAPHLET_MASK_COUNT = 2 ** len(NODE_PAIRS)


def embed_substructures(factors: Arrays, settings: SubstructureSettings, seed: int) -> Arrays:
    """Two arrays for each side in `settings.sides`, from the SVD vectors in `factors`.

    `SIDE_thresholds` has the similarity threshold S for each of `settings.edge_shares`. `SIDE_embedded` has the
    substructure vectors in the graph of each threshold; shape (thresholds, pool nodes, dimensions).
    """
    result: Arrays = {}
    for side in settings.sides:
        pool = NeighbourPool(torch.from_numpy(factors[f"{side}_vectors"]), settings)
        rng = np.random.default_rng(seed)
        nodes = torch.arange(len(pool.unit_vectors)) * pool.stride
        neighbours, scores = (tensor.numpy() for tensor in pool.find_neighbours(pool.unit_vectors, nodes))
        thresholds = np.quantile(scores, 1 - np.array(settings.edge_shares)).astype(np.float32)
        labels = assign_clusters(pool.unit_vectors.numpy(), settings.clusters, seed)
        embeddings = []
        for threshold in thresholds:
            graph = build_undirected_graph(neighbours, (scores >= threshold) & (scores > 0))
            tokens = [SAMPLERS[kind](graph, labels, settings, rng) for kind in settings.kinds]
            embeddings.append(
                embed_nodes(np.hstack(tokens), graph, settings, rng) if tokens else scores[:, :0]
            )
        result |= {f"{side}_thresholds": thresholds, f"{side}_embedded": np.stack(embeddings)}
    return result


def normalize_vectors(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def assign_clusters(vectors: Array, cluster_count: int, seed: int) -> Array:
    """The cluster index of each of `vectors`, by spherical k-means on a sample; shape (len(vectors),)."""
    unit_vectors = normalize_vectors(vectors)
    sample = unit_vectors[np.random.default_rng(seed).permutation(len(vectors))[: 200 * cluster_count]]
    centroids = sample[:cluster_count]
    for _ in range(8):
        labels = vq(sample, centroids)[0]
        membership = sp.csr_array((np.ones(len(sample), np.float32), (labels, range(len(sample)))))
        centroids = normalize_vectors(membership @ sample)
    return vq(unit_vectors, centroids)[0].astype(np.int64)


def sample_neighbours(graph: sp.csr_array, nodes: Array, rng: np.random.Generator) -> Array:
    """A random neighbour of each of `nodes`. An isolated node maps to itself."""
    degrees = np.diff(graph.indptr)[nodes]
    entries = graph.indptr[nodes] + (rng.random(nodes.shape) * degrees).astype(np.int64)
    return np.where(degrees > 0, np.append(graph.indices, 0)[entries], nodes)


def repeat_nodes(graph: sp.csr_array, sample_count: int) -> Array:
    """Each node index of `graph`, repeated; shape (nodes, `sample_count`)."""
    return np.repeat(np.arange(graph.shape[0])[:, None], sample_count, 1)


def compute_canonical_masks() -> Array:
    """For each adjacency bit mask of a graphlet, the minimum mask of its isomorphism class."""
    bits = np.arange(GRAPHLET_MASK_COUNT)[:, None] >> np.arange(len(NODE_PAIRS)) & 1
    bit_indices = [
        [NODE_PAIRS.index((min(order[a], order[b]), max(order[a], order[b]))) for a, b in NODE_PAIRS]
        for order in permutations(range(GRAPHLET_NODES))
    ]
    return (bits @ (1 << np.array(bit_indices)).T).min(1)


def sample_graphlets(
    graph: sp.csr_array, labels: Array, settings: SubstructureSettings, rng: np.random.Generator
) -> Array:
    """Canonical masks of the subgraphs on a node, two neighbours and a 2-hop neighbour; shape (nodes, samples)."""
    roots = repeat_nodes(graph, settings.samples)
    nodes = [roots, sample_neighbours(graph, roots, rng), sample_neighbours(graph, roots, rng)]
    nodes.append(sample_neighbours(graph, nodes[1], rng))
    masks = sum(
        graph[nodes[a].ravel(), nodes[b].ravel()].astype(np.int64) << bit
        for bit, (a, b) in enumerate(NODE_PAIRS)
    )
    return compute_canonical_masks()[masks].reshape(roots.shape)


def sample_subtrees(
    graph: sp.csr_array, labels: Array, settings: SubstructureSettings, rng: np.random.Generator
) -> Array:
    """Tokens that encode the `labels` of a node and of a random neighbour; shape (nodes, samples)."""
    roots = repeat_nodes(graph, settings.samples)
    children = sample_neighbours(graph, roots, rng)
    return GRAPHLET_MASK_COUNT + labels[roots] * settings.clusters + labels[children]


SAMPLERS = {"graphlets": sample_graphlets, "subtrees": sample_subtrees}


def embed_nodes(
    tokens: Array, graph: sp.csr_array, settings: SubstructureSettings, rng: np.random.Generator
) -> Array:
    """The sum of the Skip-gram vectors of each node's `tokens`, centred and normalized; shape (nodes, dimensions)."""
    from gensim.models import Word2Vec

    nodes = rng.permutation(len(tokens))[: settings.sentences]
    neighbours = sample_neighbours(graph, nodes, rng)
    # A sentence has the tokens of a node and of one neighbour, so that they co-occur.
    sentences = rng.permuted(np.concatenate([tokens[nodes], tokens[neighbours]], 1), axis=1)
    token_vectors = np.zeros((tokens.max() + 1, settings.dimensions), np.float32)
    if len(np.unique(sentences)) > 1:
        skip_gram = Word2Vec(
            sentences.astype(str).tolist(), vector_size=settings.dimensions, sg=1, hs=1, negative=0, window=3,
            min_count=1, epochs=settings.epochs, workers=1, seed=int(rng.integers(2**31)),
        ).wv  # fmt: skip
        token_vectors[np.array(skip_gram.index_to_key, int)] = skip_gram.vectors
    sums = sum(token_vectors[column] for column in tokens.T)
    return normalize_vectors(sums - np.mean(sums, 0))
