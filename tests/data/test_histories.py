import numpy as np
import polars as pl
import pytest

from recmodels.data.histories import Histories
from recmodels.data.log import Log


@pytest.fixture
def histories(generate_events):
    """Histories with tied times, and with empty rows at the start, in the middle and at the end."""
    unmasked = Log.from_frame(
        generate_events(400, days=8).with_columns(weight=np.arange(400), rating=1)
    ).to_histories()
    return unmasked.filter_entries(~np.isin(unmasked.rows, [0, 7, len(unmasked) - 1]))


def to_row_lists(histories):
    columns = (histories.items, histories.weights, histories.counts, histories.times, histories.ratings)
    entries = list(zip(*columns, strict=True))
    return [
        (user, entries[histories.indptr[row] : histories.indptr[row + 1]])
        for row, user in enumerate(histories.users)
    ]


def test_recency_ranks_count_newer_entries(histories):
    newer_counts = [
        np.sum(histories.times[histories.rows == row] > time)
        for row, time in zip(histories.rows, histories.times, strict=True)
    ]
    assert histories.recency_ranks.tolist() == newer_counts
    np.testing.assert_allclose(
        histories.compute_recency_weights(0.5),
        histories.weights / np.sqrt(1 + np.array(newer_counts)),
        rtol=1e-6,
    )


@pytest.mark.parametrize("rows", [[5, 0, 5, 2], []])
def test_take_selects_rows_with_duplicates(histories, rows):
    assert to_row_lists(histories.take(np.array(rows, int))) == [to_row_lists(histories)[row] for row in rows]


def test_entry_mask_preserves_rows(histories):
    expected = [
        (user, [entry for entry in entries if entry[0] % 2]) for user, entries in to_row_lists(histories)
    ]
    assert to_row_lists(histories.filter_entries(histories.items % 2 == 1)) == expected


def test_from_matrix_round_trips_through_to_matrix():
    dense = np.array([[0, 2, 0], [0, 0, 0], [1, 3, 0]])
    histories = Histories.from_matrix(dense)
    assert histories.to_matrix().toarray().tolist() == dense.tolist()
    assert histories.item_degrees.tolist() == [1, 2, 0]
    assert histories.recency_ranks.tolist() == [0, 0, 0]


def test_repeat_events_follow_their_entries(generate_events):
    events = generate_events(600, users=12, items=30).with_columns(
        event=pl.Series(["buy", "view", "view", None] * 150),
        target=pl.Series([True, False, False, True] * 150),
    )
    log = Log.from_frame(events)
    histories = log.to_histories().take(np.array([5, 2, 5]))
    histories = histories.filter_entries(histories.items % 3 > 0)
    expected = []
    for row, item, last_time in zip(histories.rows, histories.items, histories.times, strict=True):
        pair_events = log.events.filter(user=histories.users[row], item=item)
        for time, name, is_target in pair_events.select(
            pl.col("time").to_physical(), "event", "target"
        ).rows():
            if len(pair_events) > 1:
                expected.append((last_time - time, {"buy": 0, "view": 1, None: -1}[name], is_target))
    assert len(expected) > 20
    assert histories.repeat_events.tolist() == expected


def test_log_without_repeats_has_no_repeat_events(generate_events):
    events = generate_events().unique(["user_id", "item_id"])
    assert Log.from_frame(events).to_histories().repeat_events is None
