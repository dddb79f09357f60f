from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
import torch

from recmodels.data.histories import DAY, UNKNOWN, Histories
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log
from recmodels.data.split import SplitSettings, split_log
from recmodels.errors import InputError
from recmodels.models.sequence.network import SASRecNetwork
from recmodels.models.sequence.sasrec import SASRec, derive_task_settings
from recmodels.models.sequence.settings import SASRecSettings
from recmodels.ranking.model import FitContext
from recmodels.training import trainer
from tests.clustered_log import build_clustered_log, fit_model, get_default_fit
from tests.event_log import build_event_frame, build_random_frame, build_random_log


def fit_log(log, overrides, **fields):
    settings = SASRecSettings(**{"dimensions": 16, "batch": 256, "negatives": 32, "epochs": 15} | overrides)
    result = SASRec.fit(settings, FitContext(log.to_histories(), **fields))
    return SASRec(settings.model_copy(update=result.selected_settings), result.state)


def build_histories(log, rows):
    return Log.from_frame(build_event_frame(rows)).to_histories(log.ids)


def predict_items(model, histories):
    return model.retrieve(histories, 1).items[:, 0].tolist()


@pytest.mark.parametrize("dropped_columns", [[], ["time"]])
def test_fold_in_equals_the_batch_result(dropped_columns):
    frame = build_random_frame().drop(dropped_columns)
    log = Log.from_frame(frame)
    model = fit_log(log, {"length": 10, "epochs": 3})
    expected = model.embed_users(log.to_histories())
    for row, user_id in enumerate(log.ids.users):
        events = frame.filter(user_id=user_id).with_columns(user_id=pl.lit("new")).reverse()
        history = replace(Log.from_frame(events).to_histories(log.ids), reference_time=log.reference_time)
        assert history.users.tolist() == [UNKNOWN]
        torch.testing.assert_close(model.embed_users(history)[0], expected[row])


def test_model_learns_the_direction_of_a_cycle():
    rows = [(user, (user + day) % 20, day, "buy") for user in range(100) for day in range(6)]
    log = Log.from_frame(build_event_frame(rows))
    model = fit_log(log, {"forecast": False, "horizon_share": 0})
    histories = build_histories(
        log, [(user, user + day, day, "buy") for user in range(9) for day in range(3)]
    )
    assert predict_items(model, histories) == list(range(3, 12))


@pytest.mark.parametrize("variant", [(30, "buy"), (1, "view")], ids=["time gap", "event type"])
def test_prediction_depends_on_an_event_attribute(variant):
    prefixes = [[(0, 0, "buy"), (1, *attributes)] for attributes in [(1, "buy"), variant]]
    rows = [
        (user, *event) for user in range(200) for event in [*prefixes[user % 2], (2 + user % 2, 31, "buy")]
    ]
    log = Log.from_frame(build_event_frame(rows))
    model = fit_log(log, {"forecast": False, "horizon_share": 0, "batch": 64})
    histories = build_histories(log, [(user, *event) for user in range(2) for event in prefixes[user]])
    scores = model.score(histories, torch.tensor([[2, 3], [2, 3]]))
    assert scores.softmax(1).diagonal().min() > 0.8


def test_forecast_depends_on_idle_time():
    """Item 1 follows item 0 after a day, and item 2 after 100 days."""
    rows = [(user, 0, user, "buy") for user in range(400)]
    rows += [(user, 1 + user % 2, user + 100 ** (user % 2), "buy") for user in range(400)]
    log = Log.from_frame(build_event_frame(rows))
    model = fit_log(log, {})
    histories = build_histories(log, [(0, 0, 499, "buy"), (1, 0, 400, "buy")])
    scores = model.score(replace(histories, reference_time=500 * DAY), torch.tensor([[1, 2], [1, 2]]))
    active_log_odds, idle_log_odds = scores[:, 0] - scores[:, 1]
    assert active_log_odds > idle_log_odds + 2


def test_text_relates_items_that_share_no_user():
    """Items 2k and 2k + 1 have the same word. Each user has one item, so the events relate none."""
    log = Log.from_frame(build_event_frame([(item, item, 0, "buy") for item in range(20)]))
    words = sp.csr_array(np.eye(10, dtype=np.float32).repeat(2, 0))
    text = {key: getattr(words, key) for key in ("data", "indices", "indptr", "shape")}
    for uses_text in (True, False):
        model = fit_log(log, {"dimensions": 64, "text": uses_text}, features={"text": text})
        items = np.array(predict_items(model, log.to_histories()))
        assert (np.mean(items == log.to_histories().items ^ 1) > 0.5) == uses_text


def test_warm_start_keeps_the_state_and_derives_a_new_item_from_its_text():
    _, cold = get_default_fit("sasrec")
    warm_state = {name: array.copy() for name, array in cold.state.items()}
    warm_state["item_vectors"][0] = np.nan
    _, warm = fit_model("sasrec", {"warm_epochs": 1, "rate": 1e-7}, warm_state=warm_state)
    for name, array in cold.state.items():
        np.testing.assert_allclose(warm.state[name][1:], array[1:], atol=1e-4)
    assert np.corrcoef(warm.state["item_vectors"][0], cold.state["item_vectors"][0])[0, 1] > 0.5


def test_resumed_fit_equals_an_uninterrupted_one(monkeypatch):
    class MemoryCheckpoint:
        arrays = None

        def load(self):
            return self.arrays

        def save(self, arrays):
            self.arrays = {name: array.copy() for name, array in arrays.items()}

    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(trainer, "CHECKPOINT_SHARE", np.inf)
    log, checkpoint, fractions = build_random_log(), MemoryCheckpoint(), []
    fit_log(log, {"epochs": 2}, checkpoint=checkpoint)
    monkeypatch.setattr(trainer, "REPORT_SECONDS", 0)
    resumed = fit_log(log, {"epochs": 4}, checkpoint=checkpoint, report_progress=fractions.append)
    assert fractions[0] == 0.75
    torch.testing.assert_close(resumed.state, fit_log(log, {"epochs": 4}).state, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("time", (True, True, True)),
        ("per-user", (True, False, True)),
        ("last", (True, False, False)),
        ("random", (False, False, False)),
    ],
)
def test_task_settings_follow_the_split(kind, expected):
    split_settings = SplitSettings(kind=kind, test=0, validation=0.25, window_days=3)
    split = split_log(build_clustered_log()[0], split_settings, seed=0)
    validation = HoldoutSet.from_logs(split.train, split.validation, split.train.ids)
    context = FitContext(split.train.to_histories(), validation=validation)
    assert tuple(map(bool, derive_task_settings(SASRecSettings(), context).values())) == expected
    assert "forecast" not in derive_task_settings(SASRecSettings(forecast=False), context)


def test_heads_must_divide_dimensions():
    with pytest.raises(InputError, match=r"heads \(3\) must divide dimensions \(64\)"):
        SASRecSettings.from_overrides("sasrec", {"heads": 3})


@pytest.mark.parametrize(("user_count", "expected"), [(8, 0.3), (128, 0.15), (1000, 0.1)])
def test_default_regularization_falls_with_the_pairs_per_item(user_count, expected):
    network = SASRecNetwork(SASRecSettings(), FitContext(Histories.from_matrix(np.ones((user_count, 3)))))
    assert network.resolve_regularization(None, 0.3) == pytest.approx(expected)
    assert network.resolve_regularization(0, 0.3) == 0
