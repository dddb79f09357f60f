"""Settings of the feature stages. This module imports neither torch nor gensim, so a cached run loads neither."""

from typing import Annotated, Literal

from pydantic import Field

from recmodels.options import Options


class LineSettings(Options):
    order: Literal[1, 2] = 2
    """The order of proximity. 1: adjacent items are similar. 2: items with the same neighbours are similar."""
    dimensions: int = Field(default=64, ge=1)
    """The length of each vector."""
    reverse: float = Field(default=0.5, gt=0, le=1)
    """The relative weight of each reversed edge. 1 makes the graph undirected."""
    negatives: int = Field(default=5, ge=1)
    """The weight of the negative sampling term, which is LINE's number of negatives per edge."""
    noise_items: int = Field(default=64, ge=1)
    """The negatives sampled per step, in proportion to degree^0.75. All edges of the step share them."""
    steps: int = Field(default=60, ge=1)
    """The number of optimization steps."""
    edges_per_step: int = Field(default=1_000_000, ge=1)
    """The maximum batch size in edges. A larger graph is partitioned into batches, used in rotation."""
    rate: float = Field(default=0.05, gt=0)
    """The learning rate."""


class SvdSettings(Options):
    rank: int | None = Field(default=64, ge=1)
    """The rank K of the SVD. `"none"` skips the reduction, for the paper's timing comparison."""
    values: Literal["weights", "ratings"] = "weights"
    """The entries of the matrix. A log without ratings uses its weights."""
    scaling: float = Field(default=0.3, ge=0, le=1)
    """Each entry is first divided by (its user's degree x its item's degree)^scaling."""


class SubstructureSettings(Options):
    sides: tuple[Literal["user", "item"], ...] = ("user",)
    """The sides for which a similarity graph is built. If empty, the MLP uses only the SVD vectors."""
    kinds: tuple[Literal["graphlets", "subtrees"], ...] = ("graphlets", "subtrees")
    """Unlabelled graphlets, and subtrees labelled by cluster. If empty, neighbours have equal weights."""
    degree: int = Field(default=30, ge=1)
    """The number of nearest neighbours selected per node."""
    pool: int = Field(default=4096, ge=1)
    """The maximum number of graph nodes, sampled at a fixed stride."""
    edge_shares: tuple[Annotated[float, Field(gt=0, le=1)], ...] = Field(default=(1.0, 0.6), min_length=1)
    """The fractions of nearest-neighbour pairs that the threshold S may keep. One is selected on validation."""
    samples: int = Field(default=12, ge=1)
    """The number of substructures of each kind sampled per node."""
    clusters: int = Field(default=64, ge=1, le=1024)
    """The number of k-means clusters that label the nodes."""
    dimensions: int = Field(default=32, ge=1)
    """The length of each vector."""
    epochs: int = Field(default=2, ge=1)
    """The passes of Skip-gram over the sentences."""
    sentences: int = Field(default=5000, ge=1)
    """The maximum number of node neighbourhoods on which Skip-gram trains."""
    node_vector: Literal["neighbours", "own"] = "neighbours"
    """A node's substructure vector: the normalized sum of its neighbours' vectors, or the sum of its own
    substructures' vectors. A node outside the graph, such as a new user, always takes its neighbours'."""
    sharpness: float = Field(default=1.0, ge=0, le=40)
    """A neighbour's weight is proportional to exp(sharpness x graph kernel value)."""
