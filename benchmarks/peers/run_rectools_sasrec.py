"""RecTools' SASRec, for `benchmarks.sequence`. All settings but the sizes are its defaults."""

import time
from typing import Any

import numpy as np
import pandas as pd
from pytorch_lightning import Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel

from benchmarks.peers.common import DIMENSIONS, K, run_task


def create_trainer(**kwargs: Any) -> Any:
    outputs = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    return Trainer(accelerator="cpu", **dict.fromkeys(outputs, False))


def train_epochs(data: Any) -> dict[str, Any]:
    """Train until `max_epochs` or `max_seconds`. Return the seconds of training and the lists after each epoch."""
    seed_everything(0)
    columns = {
        "user_id": data["users"],
        "item_id": data["items"],
        "datetime": pd.to_datetime(data["times"], unit="us"),
    }
    dataset, users = Dataset.construct(pd.DataFrame(columns | {"weight": 1.0})), data["query_users"]
    model = SASRecModel(
        n_factors=DIMENSIONS, session_max_len=int(data["length"]), get_trainer_func=create_trainer
    )
    epochs: list[dict[str, Any]] = []
    seconds = cpu_seconds = 0.0
    while len(epochs) < data["max_epochs"] and cpu_seconds < data["max_seconds"]:
        start, cpu_start = time.perf_counter(), time.process_time()
        model.fit_partial(dataset, 1, 1)
        seconds, cpu_seconds = (
            seconds + time.perf_counter() - start,
            cpu_seconds + time.process_time() - cpu_start,
        )
        lists = np.full((len(users), K), -1)
        if len(users):
            rows = model.recommend(users, dataset, K, True, on_unsupported_targets="ignore")
            lists[np.searchsorted(users, rows["user_id"]), rows["rank"] - 1] = rows["item_id"]
        epochs.append({"seconds": seconds, "cpu_seconds": cpu_seconds, "lists": lists.tolist()})
    return {"epochs": epochs}


run_task({"train": train_epochs})
