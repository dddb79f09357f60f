import json
import subprocess
import sys
from math import log2

import numpy as np
import polars as pl
import pytest

from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log
from recmodels.ranking.metrics import compute_metrics
from recmodels.ranking.retrieval import rank_items
from tests.clustered_log import fit_model


def build_log(*pairs):
    return Log.from_frame(
        pl.DataFrame([pair.split() for pair in pairs], ["user_id", "item_id"], orient="row")
    )


def test_metrics_equal_hand_computed_values():
    past = build_log("a 0", "b 1", "c 2", "c 3", "c 4")
    # A repeated pair counts once, an unknown item is a miss, and seen items and unknown users do not count.
    future = build_log("a 2", "a 2", "a 3", "a new", "a 0", "b 4", "unknown 1")
    actual = compute_metrics(np.array([[1, 2], [0, -1]]), HoldoutSet.from_logs(past, future, past.ids), [2])[
        2
    ]
    assert actual == pytest.approx(
        {
            "recall": 1 / 6,
            "pooled_recall": 1 / 4,
            "ndcg": 1 / log2(3) / (1 + 1 / log2(3)) / 2,
            "precision": 1 / 4,
            "f1": 2 / 5 / 2,
            "hit_rate": 1 / 2,
            "mrr": 1 / 4,
            "coverage": 3 / 5,
        }
    )


@pytest.mark.parametrize("name", ["video", "retail-next"])
def test_metrics_equal_the_reference_scorer(name, datasets, tmp_path):
    directory = datasets / "splits" / name
    train, test = (
        Log.from_frame(pl.read_parquet(directory / f"{part}.parquet", columns=["user_id", "item_id"]))
        for part in ("train", "test")
    )
    holdout = HoldoutSet.from_logs(train, test, train.ids)
    lists, _ = rank_items(fit_model("item-knn", log=train)[0], holdout.histories, 20)
    pl.DataFrame(
        {
            "user_id": train.ids.users.gather(np.repeat(holdout.histories.users, 20)),
            "item_id": train.ids.items.gather(lists.ravel()),
            "rank": np.tile(np.arange(1, 21), len(lists)),
        }
    ).write_parquet(tmp_path / "lists.parquet")
    command = [sys.executable, datasets.parent / "score.py", directory, tmp_path / "lists.parquet"]
    reference = json.loads(subprocess.check_output(command))
    assert reference.pop("users") == len(holdout)
    actual = compute_metrics(lists, holdout, [20])[20]
    assert {metric: actual[metric] for metric in reference} == pytest.approx(reference, abs=1e-9)
