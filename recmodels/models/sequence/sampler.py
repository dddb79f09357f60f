"""Training batches of `sasrec`: windows of histories, with a target for each position and shared negatives."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recmodels.data.histories import DAY, Array, argsort_rows
from recmodels.data.histories import concatenate_ranges as concatenate_ranges
from recmodels.models.sequence.events import EventSequences, bucket_gaps
from recmodels.models.sequence.popularity import count_by_period
from recmodels.models.sequence.settings import SASRecSettings
from recmodels.models.sequence.transformer import Tokens, encode_query_kinds
from recmodels.numerics.devices import to_tensor
from recmodels.ranking.model import FitContext

GROUP_COUNT = 4
"""Separate negatives per group update more items than one shared sample, for the same multiplications."""
RECENCY_POWER = 2
PROPOSAL_POWER = 0.75
"""Negatives are sampled in proportion to this power of their popularity."""
MASK_SCALE = 64
"""A masked logit is lowered by at least this much."""


@dataclass(frozen=True)
class WindowBatch:
    """Consecutive windows form groups of equal size, and each group has its own negatives."""

    items: Tensor
    """The sorted, distinct items of the batch. All other item indices refer to positions in it."""
    tokens: Tokens
    targets: Tensor
    weights: Tensor
    """The weight of each position in the loss, which is 0 for padding."""
    target_offsets: Tensor
    """The constant term of each target's logit. These three have shape (windows, length)."""
    negatives: Tensor
    """Shape (groups, negatives)."""
    negative_offsets: Tensor
    """Popularity, sampling correction and the mask of seen items; shape (groups, positions, negatives)."""


class WindowSampler:
    """Cuts the histories into windows anew in each epoch, and batches windows of similar length."""

    def __init__(self, settings: SASRecSettings, context: FitContext) -> None:
        self.settings, self.train, self.device = settings, context.train, context.device
        self.events = events = EventSequences.from_histories(context.train, bool(settings.ordered))
        self.periods, self.counts = count_by_period(events, self.train.item_count, bool(settings.forecast))
        self.log_counts = to_tensor(np.log(self.counts), self.device)
        proposal = self.counts.mean(0, dtype=np.float64) ** PROPOSAL_POWER
        self.proposal_cdf = proposal.cumsum() / proposal.sum()
        self.log_expected_draws = to_tensor(
            np.log(settings.negatives * proposal / proposal.sum()), self.device
        ).float()
        self.weights = self.train.weights / self.train.weights.mean()
        if settings.horizon_share:
            self.horizon_starts, self.horizon_stops = find_horizons(events, int(context.horizon_days * DAY))

    def iterate_batches(self, generator: torch.Generator) -> Iterator[WindowBatch]:
        rng = spawn_rng(generator)
        events = self.events
        # A new order within each basket. Times, and so gaps and horizons, are the same for every such order.
        order = argsort_rows(rng.integers(2**31, size=len(events.items)), events.basket_indptr)
        first_indices = np.full(len(self.train.items), len(order))
        np.minimum.at(first_indices, events.entries[order], np.arange(len(order)))
        users, starts, lengths = self._cut_windows(rng)
        batches, stop = [], len(lengths)
        while stop:
            size = max(1, self.settings.batch // lengths[stop - 1])
            group_count = min(size, stop, GROUP_COUNT)
            size = min(size, stop) // group_count * group_count
            batches.append((slice(stop - size, stop), group_count))
            stop -= size
        for index in rng.permutation(len(batches)):
            windows, group_count = batches[index]
            yield self._build_batch(
                users[windows], starts[windows], lengths[windows], group_count, order, first_indices, rng
            )

    def _cut_windows(self, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """The user, first event and length of each window, by increasing length. A last event is no input."""
        length, input_counts = self.settings.length, (self.events.lengths - 1).clip(min=0)
        shifts = rng.integers(length, size=len(input_counts)) * (input_counts > length)
        window_counts = -(-(input_counts + shifts) // length)
        users = np.repeat(np.arange(len(input_counts)), window_counts)
        offsets = concatenate_ranges(np.zeros_like(window_counts), window_counts) * length - shifts[users]
        starts = self.events.indptr[users] + offsets.clip(min=0)
        lengths = np.minimum(offsets + length, input_counts[users]) - offsets.clip(min=0)
        # Weighted sampling without replacement (Efraimidis and Spirakis 2006), which favours recent periods.
        priorities = (1.0 + self.periods[starts + lengths]) ** RECENCY_POWER
        windows = np.argsort(rng.exponential(1 / priorities))
        windows = windows[lengths[windows].cumsum() - lengths[windows] < self.settings.epoch_events]
        windows = windows[np.argsort(lengths[windows] + rng.random(len(windows)))]
        return users[windows], starts[windows], lengths[windows]

    def _build_batch(
        self,
        users: Array,
        starts: Array,
        lengths: Array,
        group_count: int,
        order: Array,
        first_indices: Array,
        rng: np.random.Generator,
    ) -> WindowBatch:
        settings, events = self.settings, self.events
        positions = np.arange(lengths[-1])
        indices = starts[:, None] + np.minimum(positions, lengths[:, None] - 1)
        target_indices, is_horizon = indices + 1, np.zeros(indices.shape, bool)
        if settings.horizon_share:
            lows, highs = self.horizon_starts[indices], self.horizon_stops[indices]
            is_horizon = (rng.random(indices.shape) < settings.horizon_share) & (lows < highs)
            target_indices[is_horizon] = rng.integers(lows[is_horizon], highs[is_horizon])
        inputs, targets = order[indices], order[target_indices]
        query_gaps = bucket_gaps(events.times[targets] - events.times[inputs])
        negatives = np.searchsorted(self.proposal_cdf, rng.random((group_count, settings.negatives)))
        negatives = np.sort(negatives.clip(max=self.train.item_count - 1))
        parts = events.items[inputs], events.items[targets], negatives
        items, inverse = np.unique(np.concatenate(parts, None), return_inverse=True)
        input_items, target_items, negative_items = np.split(inverse, [inputs.size, 2 * inputs.size])
        periods = self.periods[targets]
        target_counts = self.counts[periods, events.items[targets]] - 1  # a target must not predict itself
        weights = self.weights[events.entries[targets]] * (positions < lengths[:, None]) / settings.batch

        def to_indices(values: Array) -> Tensor:
            return to_tensor(values.astype(np.int64).reshape(indices.shape), self.device)

        def to_floats(values: Array) -> Tensor:
            return to_tensor(values.astype(np.float32), self.device)

        # A negative is masked if the user has it at or before the target, since lists exclude seen items.
        seen_indices = self._find_first_indices(users, negatives, first_indices) - starts[:, None]
        limits = target_indices + 1 - starts[:, None]
        offsets = to_floats(MASK_SCALE * seen_indices)[:, None] - to_floats(MASK_SCALE * limits)[:, :, None]
        offsets = offsets.clamp_(max=0).view(group_count, -1, settings.negatives)
        columns = to_tensor(negatives, self.device)
        priors = (self.log_counts[:, columns] - self.log_expected_draws[columns]).transpose(0, 1)
        if len(self.counts) > 1:
            rows = periods.reshape(group_count, -1) + len(self.counts) * np.arange(group_count)[:, None]
            priors = priors.flatten(0, 1).index_select(0, to_indices(rows).ravel()).view_as(offsets)
        tokens = input_items, events.types[inputs], events.gap_buckets[indices]
        queries = (
            query_gaps if settings.forecast else query_gaps > 0,
            encode_query_kinds(is_horizon, events.is_target[targets]),
        )
        return WindowBatch(
            to_tensor(items, self.device).long(),
            Tokens(*map(to_indices, (*tokens, *queries))),
            to_indices(target_items),
            to_floats(weights),
            to_floats(np.log(target_counts)),
            to_tensor(negative_items.reshape(negatives.shape), self.device),
            offsets.add_(priors),
        )

    def _find_first_indices(self, users: Array, negatives: Array, first_indices: Array) -> Array:
        """The index of each window's user's first event with each negative; shape (windows, negatives).

        It is past all events for an unseen item.
        """
        train, (group_count, negative_count) = self.train, negatives.shape
        entries = concatenate_ranges(train.indptr[users], train.lengths[users])
        windows = np.repeat(np.arange(len(users)), train.lengths[users])
        groups = np.arange(len(users)) // (len(users) // group_count)
        # Duplicates of a negative share a column. All other items share the last one.
        columns = np.full((group_count, train.item_count), negative_count, np.int16)
        np.put_along_axis(columns, negatives, np.arange(negative_count), 1)
        table = np.full((len(users), negative_count + 1), 2**40)
        table[windows, columns[groups[windows], train.items[entries]]] = first_indices[entries]
        return np.take_along_axis(table, np.take_along_axis(columns, negatives, 1)[groups], 1)


def spawn_rng(generator: torch.Generator) -> np.random.Generator:
    """A NumPy generator seeded from `generator`, whose state a checkpoint holds."""
    return np.random.default_rng(int(torch.randint(2**62, (), generator=generator, device=generator.device)))


def find_horizons(events: EventSequences, horizon: int) -> tuple[Array, Array]:
    """For each event, the index range from its user's next basket to `horizon` microseconds after that."""
    bounds = events.basket_indptr
    starts = np.repeat(bounds[1:], np.diff(bounds))
    rows = np.repeat(np.arange(len(events.lengths)), events.lengths)
    # Ranks instead of times, so that a key of (row, time) fits in 64 bits.
    times, ranks = np.unique(events.times, return_inverse=True)
    end_ranks = np.searchsorted(times, times + horizon, side="right")[ranks[starts.clip(max=len(rows) - 1)]]
    stops = np.searchsorted(rows * len(times) + ranks, rows * len(times) + end_ranks)
    return starts, np.where(starts < events.indptr[1:][rows], stops, starts)
