"""The causal transformer of `sasrec`, as functions of named tensors. Training and scoring both call them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import layer_norm, linear

from recmodels.data.histories import Array
from recmodels.models.sequence.settings import SASRecSettings

TYPE_PREFIX = "type."
QUERY_KIND_COUNT = 4


@dataclass(frozen=True)
class Tokens:
    """Indices of shape (windows, length). A query describes the event that a position predicts."""

    items: Tensor
    types: Tensor
    gaps: Tensor
    query_gaps: Tensor
    query_kinds: Tensor


def encode_query_kinds(is_horizon: Array | bool, is_target: Array | bool) -> Array:
    """The kind of a query: for the next event or any within the horizon, and for a target event or another."""
    return 2 * np.asarray(is_horizon) + is_target


def count_layer_matrices(settings: SASRecSettings) -> list[int]:
    """The square matrices of a layer: queries, keys, values, attention output and two feed-forward maps."""
    return [1, 1, 1, 1, settings.expansion, settings.expansion]


def embed_tokens(
    parameters: Mapping[str, Tensor], item_vectors: Tensor, tokens: Tokens, event_types: Sequence[str]
) -> Tensor:
    """The sum of each token's vectors; shape (windows, length, dimensions). An unknown event type adds 0."""
    # With cumulative sums, a bucket that training never saw has the vector of its lower neighbour.
    gap_vectors, query_gap_vectors = parameters["gap_increments"].cumsum(1)
    query_vectors = (query_gap_vectors[:, None] + parameters["query_kinds"]).flatten(0, 1)
    zeros = gap_vectors.new_zeros(gap_vectors.shape[1])
    type_vectors = torch.stack([zeros, *(parameters.get(TYPE_PREFIX + name, zeros) for name in event_types)])
    event_vectors = (gap_vectors[:, None] + type_vectors).flatten(0, 1)
    return (
        gather_rows(item_vectors, tokens.items)
        + gather_rows(event_vectors, tokens.gaps * len(type_vectors) + tokens.types)
        + gather_rows(query_vectors, tokens.query_gaps * QUERY_KIND_COUNT + tokens.query_kinds)
    )


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """table[indices], whose gradient is several times faster on a CPU."""
    return table.index_select(0, indices.ravel()).view(*indices.shape, table.shape[1])


def encode_tokens(
    parameters: Mapping[str, Tensor],
    settings: SASRecSettings,
    inputs: Tensor,
    apply_dropout: Callable[[Tensor], Tensor] = lambda values: values,
    output_positions: Tensor | None = None,
) -> Tensor:
    """The output of each position of `inputs`, which depends on no later position; both (windows, length, d).

    With `output_positions`, of shape (windows,), the last layer computes only those, and the length is 1.
    """
    window_count, length, dimensions = inputs.shape
    positions = torch.arange(length, device=inputs.device)
    distances = positions[:, None] - positions
    biases = parameters["distance_biases"][:, :, distances.clamp(min=0)].masked_fill(
        distances < 0, -torch.inf
    )
    sizes = [count * dimensions for count in count_layer_matrices(settings)]
    matrices = parameters["matrices"].flatten(0, 1).split(sizes * settings.layers)

    def normalize(values: Tensor) -> Tensor:
        return layer_norm(values, (dimensions,))

    def split_heads(values: Tensor) -> Tensor:
        return values.unflatten(2, (settings.heads, -1)).transpose(1, 2)

    hidden = apply_dropout(inputs)
    for layer, bias in enumerate(biases):
        to_queries, to_keys, to_values, to_output, expand, contract = matrices[layer * len(sizes) :][
            : len(sizes)
        ]
        normalized = normalize(hidden)
        keys, values = linear(normalized, to_keys), linear(normalized, to_values)
        if output_positions is not None and layer == settings.layers - 1:
            windows = torch.arange(window_count, device=inputs.device)
            hidden, normalized = (each[windows, output_positions, None] for each in (hidden, normalized))
            bias = bias.transpose(0, 1)[output_positions, :, None]
        queries = linear(normalized, to_queries * (dimensions // settings.heads) ** -0.5)
        attention = (split_heads(queries) @ split_heads(keys).mT + bias).softmax(3)
        mixed = (attention @ split_heads(values)).transpose(1, 2).flatten(2)
        hidden = hidden + apply_dropout(linear(mixed, to_output))
        hidden = hidden + apply_dropout(linear(normalize(hidden), expand).relu_() @ contract)
    return normalize(hidden) * parameters["output_scales"]
