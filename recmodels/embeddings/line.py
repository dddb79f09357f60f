"""LINE (Tang et al., WWW 2015) on the item graph: Eq. 6-13 of BiInfGCN, with negative sampling."""

import math

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import softplus

from recmodels.data.histories import Arrays
from recmodels.embeddings.settings import LineSettings
from recmodels.numerics.devices import to_tensor
from recmodels.numerics.sparse import SparseMatrix
from recmodels.training.optimizer import Optimizer


def build_item_graph(edges: Arrays, item_count: int, reverse: float = 1.0) -> sp.csr_array:
    """A + `reverse` * A.T for the weighted adjacency matrix A of `edges`; shape (items, items)."""
    graph = sp.csr_array(
        (edges["weight"], (edges["source"], edges["target"])), (item_count, item_count), np.float32
    )
    return graph + reverse * graph.T


def train_line(
    edges: Arrays, item_count: int, settings: LineSettings, seed: int, device: str = "cpu"
) -> Arrays:
    """`item_vectors` and `item_contexts`, of shape (items, dimensions). Isolated items keep their initial vectors."""
    graph = build_item_graph(edges, item_count, settings.reverse)
    rng = np.random.default_rng(seed)
    initial_vectors = rng.normal(0, 0.1, (item_count, settings.dimensions)).astype(np.float32)
    if not graph.nnz:
        return {"item_vectors": initial_vectors, "item_contexts": initial_vectors.copy()}
    vectors = {"items": to_tensor(initial_vectors, device)}
    if settings.order == 2:
        vectors["contexts"] = torch.zeros_like(vectors["items"])
    optimizer = Optimizer(vectors, settings.rate)
    degrees = to_tensor(graph.sum(1), device)
    noise_cdf = degrees.double().pow(0.75).cumsum(0)
    generator = torch.Generator(device).manual_seed(seed)
    batch_count = math.ceil(graph.nnz / settings.edges_per_step)
    batches = [SparseMatrix.from_scipy(batch, device) for batch in _partition_edges(graph, batch_count, rng)]
    contexts = vectors.get("contexts", vectors["items"])
    for step in range(settings.steps):
        draws = torch.rand(settings.noise_items, generator=generator, device=device, dtype=noise_cdf.dtype)
        negatives = torch.searchsorted(noise_cdf, draws * noise_cdf[-1])
        batch = batches[step % batch_count]
        optimizer.step(
            compute_line_loss(batch, degrees, vectors["items"], contexts, negatives, settings.negatives)
        )
    return {
        "item_vectors": vectors["items"].detach().cpu().numpy(),
        "item_contexts": contexts.detach().cpu().numpy().copy(),
    }


def compute_line_loss(
    edges: SparseMatrix,
    degrees: Tensor,
    items: Tensor,
    contexts: Tensor,
    negatives: Tensor,
    negative_weight: int,
) -> Tensor:
    """The weighted mean over edges (i, j) of -ln s(e_i . c_j) - `negative_weight` * mean_n ln s(-e_i . c_n).

    s is the sigmoid, e is `items`, c is `contexts` (for order 1, also `items`), and n ranges over `negatives`.
    """
    positive_loss = softplus(-edges.sample_products(items, contexts)) @ edges.values / edges.values.sum()
    negative_scores = items @ contexts.index_select(0, negatives).T
    negative_loss = softplus(negative_scores).mean(1) @ degrees / degrees.sum()
    return positive_loss + negative_weight * negative_loss


def _partition_edges(graph: sp.csr_array, batch_count: int, rng: np.random.Generator) -> list[sp.coo_array]:
    """A random partition of the edges of `graph` into `batch_count` matrices of the same shape."""
    edges = graph.tocoo()
    return [
        sp.coo_array((edges.data[indices], (edges.row[indices], edges.col[indices])), graph.shape)
        for indices in np.array_split(rng.permutation(edges.nnz), batch_count)
    ]
