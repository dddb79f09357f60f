"""SASRec: a causal transformer over each user's latest events."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from recmodels.data.histories import DAY, Array, Histories
from recmodels.models.sequence.events import EventSequences, bucket_gaps
from recmodels.models.sequence.network import SASRecNetwork
from recmodels.models.sequence.settings import SASRecSettings
from recmodels.models.sequence.transformer import Tokens, embed_tokens, encode_query_kinds, encode_tokens
from recmodels.ranking.embedding import EmbeddingModel, ItemEmbeddings
from recmodels.ranking.model import FitContext, FitResult
from recmodels.training.trainer import train_network

HORIZON_SHARE = 0.5
BLOCK_TOKENS = {"cpu": 2**12, "cuda": 2**18}
"""Tokens per block in scoring. On a CPU, their activations stay in the cache."""


class SASRec(EmbeddingModel[SASRecSettings]):
    """score(u, i) = transformer(latest events of u) . v_i + ln popularity_i (Kang and McAuley, ICDM 2018).

    The item vectors v, of shape (items, dimensions), are also the transformer's inputs. No parameter belongs to
    a user, so fold-in is exact.
    """

    Settings = SASRecSettings
    supports_warm_start = True

    @classmethod
    def fit(cls, settings: SASRecSettings, context: FitContext) -> FitResult:
        derived_settings = derive_task_settings(settings, context)
        result = train_network(cls, SASRecNetwork(settings.model_copy(update=derived_settings), context))
        return replace(result, selected_settings=result.selected_settings | derived_settings)

    @cached_property
    def item_embeddings(self) -> ItemEmbeddings:
        return ItemEmbeddings(self.state["item_vectors"], self.state["item_biases"])

    def embed_users(self, histories: Histories) -> Tensor:
        events = EventSequences.from_histories(histories, bool(self.settings.ordered))
        lengths = events.lengths.clip(max=self.settings.length)
        vectors = self.state["item_vectors"].new_zeros(len(histories), self.settings.dimensions)
        rows = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
        while len(rows):
            length = lengths[rows[0]]
            block = rows[: max(1, BLOCK_TOKENS[vectors.device.type] // length)]
            block = block[2 * lengths[block] >= length]  # bounds the padding
            tokens = self._build_tokens(events, block, lengths[block], histories.reference_time)
            inputs = embed_tokens(self.state, self.state["item_vectors"], tokens, histories.event_types)
            positions = self.to_device(lengths[block] - 1)
            outputs = encode_tokens(self.state, self.settings, inputs, output_positions=positions)
            vectors[self.to_device(block)] = outputs[:, 0]
            rows = rows[len(block) :]
        return vectors

    def _build_tokens(
        self, events: EventSequences, rows: Array, lengths: Array, reference_time: int | None
    ) -> Tokens:
        """The last `lengths` events of `rows`, padded on the right. The last query is for the lists' period."""
        last_indices = events.indptr[1:][rows, None] - 1
        indices = np.minimum(last_indices - lengths[:, None] + 1 + np.arange(lengths.max()), last_indices)
        next_indices, is_last = np.minimum(indices + 1, last_indices), indices == last_indices
        query_gaps = np.where(is_last, bool(self.settings.ordered), events.gap_buckets[next_indices])
        if not self.settings.forecast:
            query_gaps = query_gaps > 0
        elif reference_time is not None:
            ages = (reference_time - events.times[last_indices]).clip(min=0)
            half_horizon = int(float(self.state["horizon_days"][0]) * DAY / 2)
            query_gaps = np.where(is_last, bucket_gaps(ages + half_horizon), query_gaps)
        last_kind = encode_query_kinds(bool(self.settings.horizon_share), is_target=True)
        query_kinds = np.where(is_last, last_kind, encode_query_kinds(False, events.is_target[next_indices]))
        inputs = (values[indices] for values in (events.items, events.types, events.gap_buckets))
        arrays = *inputs, query_gaps, query_kinds
        return Tokens(*(self.to_device(values.astype(np.int64)) for values in arrays))


def derive_task_settings(settings: SASRecSettings, context: FitContext) -> dict[str, Any]:
    """The values of `ordered`, `forecast` and `horizon_share` that are None, from the shape of the validation set."""
    validation, train = context.validation, context.train
    is_ordered = is_forecast = has_several_baskets = train.times is not None
    if validation and (times := validation.targets.times) is not None and len(times):
        is_ordered = validation.is_chronological
        is_forecast = is_ordered and bool(np.mean(times > train.reference_time) > 0.9)
        has_several_baskets = is_ordered and bool(validation.targets.recency_ranks.any())
    values = {
        "ordered": is_ordered,
        "forecast": is_forecast,
        "horizon_share": HORIZON_SHARE * has_several_baskets,
    }
    return {name: value for name, value in values.items() if getattr(settings, name) is None}
