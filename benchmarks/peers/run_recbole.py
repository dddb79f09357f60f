"""RecBole's LightGCN, with `eval_batch_size` raised so that batching overhead does not dominate."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.general_recommender import LightGCN
from recbole.trainer import Trainer

from benchmarks.peers.common import BATCH_SIZE, DIMENSIONS, L2, LAYERS, K, measure_median_seconds, run_task

sp.dok_matrix._update = lambda self, entries: self._dict.update(entries)  # removed in newer SciPy


def build_model_and_loaders(data: Any) -> tuple[Any, Any, Any, Any]:
    Path("log").mkdir()
    for part, prefix in (("train", ""), ("valid", "test_"), ("test", "test_")):
        pairs = np.stack([data[f"{prefix}users"], data[f"{prefix}items"]], 1)
        np.savetxt(
            f"log/log.{part}.inter", pairs, "%d", "\t", header="user_id:token\titem_id:token", comments=""
        )
    settings = {
        **{"data_path": ".", "benchmark_filename": ["train", "valid", "test"], "use_gpu": False},
        **{
            "embedding_size": DIMENSIONS,
            "n_layers": LAYERS,
            "reg_weight": L2,
            "train_batch_size": BATCH_SIZE,
        },
        **{"metrics": ["Recall", "NDCG"], "topk": [K], "valid_metric": f"NDCG@{K}", "eval_batch_size": 2**24},
    }
    del sys.argv[1:]  # RecBole reads the command line
    config = Config("LightGCN", "log", config_dict=settings)
    train, _, test = data_preparation(config, create_dataset(config))
    return config, LightGCN(config, train.dataset), train, test


def time_step(data: Any) -> dict[str, Any]:
    _, model, train, _ = build_model_and_loaders(data)
    optimizer, batches = torch.optim.Adam(model.parameters(), 1e-3), iter(train)

    def run_step() -> None:
        optimizer.zero_grad()
        model.calculate_loss(next(batches)).backward()
        optimizer.step()

    return {"seconds": measure_median_seconds(run_step, 10, warmup_count=2)}


def time_ranking(data: Any) -> dict[str, Any]:
    config, model, _, test = build_model_and_loaders(data)
    trainer = Trainer(config, model)
    return {
        "seconds": measure_median_seconds(
            lambda: trainer.evaluate(test, load_best_model=False), 1, warmup_count=1
        )
    }


with TemporaryDirectory() as directory:
    os.chdir(directory)
    run_task({"step": time_step, "rank": time_ranking})
