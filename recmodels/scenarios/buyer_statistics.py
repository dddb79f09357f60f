"""A log by item: each item's users, and the activity of each user. The list type `audience` scores from these."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import scipy.sparse as sp

from recmodels.data.histories import DAY, UNKNOWN, Array, Arrays, Histories
from recmodels.data.log import Ids, Log, find_indices
from recmodels.models.item_statistics import compute_decay
from recmodels.models.repeats.model import RepeatModel
from recmodels.numerics.neighbours import split_rows_by_cost
from recmodels.numerics.parallel import MAX_CONCURRENT_CALLS
from recmodels.numerics.sparse import keep_top_entries

NEIGHBOUR_COUNT = 30
MAX_NEIGHBOUR_TERMS = 5 * 10**7
"""The number of (item, neighbour, user) terms in all lists. It limits the users that are read per neighbour."""
ACTIVITY_PREFIX = "activity."


@dataclass(frozen=True)
class UserPrior:
    values: Array
    """Positive; shape (users,)."""

    @cached_property
    def order(self) -> Array:
        return np.argsort(-self.values, kind="stable").astype(np.int32)


class BuyerStatistics:
    """The statistics of `log` in the indices of `ids`, whose users it must contain.

    Arrays by item end with an entry for an item without events, which `UNKNOWN` selects.
    """

    def __init__(
        self,
        log: Log,
        histories: Histories,
        ids: Ids,
        neighbours: sp.csr_array,
        time_unit: float,
        repeat_model: RepeatModel | None = None,
    ) -> None:
        """`histories` is `log.to_histories(ids)`, and `time_unit` the unit of all half-lives, in days."""
        self.time_unit = time_unit
        self.buyers = buyers = transpose_histories(histories, ids)
        self.repeat_log_odds: sp.csr_array | None = None
        """The prediction of `repeat_model` for each entry of `buyers`."""
        if repeat_model:
            self.repeat_log_odds = _predict_repeats(repeat_model, histories, (len(buyers), len(ids.users)))
        users = find_indices(ids.users, log.ids.users)
        self.users = {key: values[users] for key, values in _compute_user_statistics(log, time_unit).items()}
        self.purchase_rates = UserPrior(self.users["rate"] * self.users["size"])
        activity = np.exp(self.users[ACTIVITY_PREFIX + "purchases"])
        self.activity = UserPrior(activity / activity.max())
        item_counts = buyers.to_matrix(self.compute_decay(buyers, 0.25)).sum(1) + 0.1
        self.item_shares = (item_counts / item_counts.sum()).astype(np.float32)
        user_limit = max(10, MAX_NEIGHBOUR_TERMS // (NEIGHBOUR_COUNT * len(buyers)))
        rates = keep_top_entries(self.compute_own_rates(buyers), user_limit)
        # The first stage and the features of a block share one product.
        self._multiply_rates = lru_cache(MAX_CONCURRENT_CALLS)(
            lambda items: (neighbours[list(items)] @ rates).sorted_indices()
        )

    def compute_decay(self, queries: Histories, half_life: float) -> Array:
        return compute_decay(queries.ages, half_life * self.time_unit)

    def compute_own_rates(self, queries: Histories) -> sp.csr_array:
        """Return each user's `rate` times their decayed purchases of the item. Other events count less."""
        purchase_counts = count_purchases(queries)
        counts = purchase_counts + 0.3 * np.log1p(queries.counts - purchase_counts)
        return queries.to_matrix(self.users["rate"][queries.items] * counts * self.compute_decay(queries, 2))

    def compute_similar_rates(self, queries: Histories) -> sp.csr_array:
        """Return the weighted mean of `compute_own_rates` over each item's neighbours."""
        return self._multiply_rates(tuple(queries.users))


def count_purchases(histories: Histories) -> Array:
    return histories.counts if histories.target_counts is None else histories.target_counts


def _predict_repeats(model: RepeatModel, histories: Histories, shape: tuple[int, int]) -> sp.csr_array:
    """Return the log-odds of the entries of the known users in `histories`, by item and user."""
    histories = histories.take(np.flatnonzero(histories.users != UNKNOWN))
    blocks = split_rows_by_cost(histories.lengths)
    log_odds = [model.predict_log_odds(histories.take(np.arange(start, stop))) for start, stop in blocks]
    return sp.csr_array((np.concatenate(log_odds), (histories.items, histories.users[histories.rows])), shape)


def transpose_histories(histories: Histories, ids: Ids) -> Histories:
    """Return a row of users for each item of `ids`, then an empty row. Users that `ids` lacks are dropped."""
    if (histories.users == UNKNOWN).any():
        histories = histories.take(np.flatnonzero(histories.users != UNKNOWN))
    shape = len(ids.items) + 1, len(ids.users)
    entry_indices = np.arange(len(histories.items), dtype=np.int32)
    users = histories.users[histories.rows]
    matrix = sp.csr_array((entry_indices, (histories.items, users)), shape)
    exclusions = None
    if histories.exclusions is not None:
        pairs = histories.exclusions.tocoo()
        exclusions = sp.csr_array((pairs.data, (pairs.col, histories.users[pairs.row])), shape)
    fields = {
        name: values[matrix.data]
        for name in ("weights", "counts", "times", "target_counts")
        if (values := getattr(histories, name)) is not None
    }
    return Histories(
        np.append(np.arange(len(ids.items)), UNKNOWN),
        matrix.indptr,
        matrix.indices,
        len(ids.users),
        reference_time=histories.reference_time,
        exclusions=exclusions,
        **fields,
    )


def _compute_user_statistics(log: Log, time_unit: float) -> Arrays:
    """Return `rate`, `size` and the features of each user's activity; all have shape (users,)."""
    user_count, users, ages = len(log.ids.users), log.events["user"].to_numpy(), np.zeros(len(log))
    if log.reference_time is not None:
        ages = (log.reference_time - log.events["time"].to_physical().to_numpy()).clip(0) / (DAY * time_unit)
    ends = log.lengths.cumsum()
    first_ages, last_ages = ages[ends - log.lengths], ages[ends - 1]
    purchases = np.flatnonzero(log.is_target)
    # Any one purchase represents its basket.
    basket_events = np.full(len(log), UNKNOWN)
    basket_events[log.basket_indices[purchases]] = purchases
    baskets = basket_events[basket_events != UNKNOWN]

    def count_decayed(events: Array | slice, half_life: float) -> Array:
        return np.bincount(users[events], compute_decay(ages[events], half_life), user_count)

    intervals = (first_ages - last_ages + 0.3) / (count_decayed(baskets, np.inf) + 0.01)
    overdue = np.log((last_ages + 0.03) / intervals + 0.01).clip(-3, 3)
    recent_baskets = count_decayed(baskets, 0.5)
    features = {
        "events": np.log(count_decayed(slice(None), 0.25) + 0.3),
        "purchases": np.log(count_decayed(purchases, 0.5) + 0.3),
        "recent_baskets": np.log(recent_baskets + 0.3),
        "baskets": np.log(count_decayed(baskets, 2) + 0.3),
        "first_age": np.log(first_ages + 0.1),
        "last_age": np.log(last_ages + 0.03),
        "overdue": overdue,
        "overdue_squared": overdue**2,
    }
    statistics = {
        "rate": (recent_baskets + 0.05) / (count_decayed(baskets, 1) + 1),
        "size": count_decayed(slice(None), 1) + 1,
        **{ACTIVITY_PREFIX + key: values for key, values in features.items()},
    }
    return {key: values.astype(np.float32) for key, values in statistics.items()}
