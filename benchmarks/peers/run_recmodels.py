"""The recmodels tasks of `benchmarks.speed`, with the same interface as the peer scripts."""

from collections.abc import Callable
from itertools import chain, repeat
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from benchmarks.peers.common import (
    BATCH_SIZE,
    DIMENSIONS,
    EASE_L2,
    L2,
    NEIGHBOURS,
    RANK,
    K,
    measure_median_seconds,
    run_task,
    time_fit_and_rank,
)
from recmodels.data.histories import Histories
from recmodels.data.holdout import HoldoutSet
from recmodels.models.registry import get_model_class
from recmodels.models.towers.biinfgcn import BiInfGCNSettings, TwinTowers
from recmodels.models.towers.lightgcn import LightGCN, LightGCNSettings
from recmodels.models.towers.propagation import LeftTower
from recmodels.numerics.dense import compute_inner_products
from recmodels.numerics.memory import retain_freed_memory
from recmodels.ranking.model import FitContext
from recmodels.ranking.retrieval import get_block_size, rank_items
from recmodels.training.optimizer import Optimizer
from recmodels.training.selection import validate_model

BPR = {"loss": "bpr", "batch": BATCH_SIZE, "dimensions": DIMENSIONS, "similarity": "dot", "l2": L2}


def build_histories(data: Any, prefix: str = "") -> Histories:
    pairs = data[f"{prefix}users"], data[f"{prefix}items"]
    shape = data["users"].max() + 1, data["items"].max() + 1
    return Histories.from_matrix(sp.coo_array((np.ones(len(pairs[0])), pairs), shape))


def build_holdout(data: Any) -> HoldoutSet:
    rows = np.flatnonzero(data["target_counts"])
    return HoldoutSet(
        build_histories(data).take(rows),
        build_histories(data, "test_").take(rows),
        data["target_counts"][rows],
        rows,
    )


def build_step_task(network_class: Any, settings: Any) -> Callable[[Any], dict[str, Any]]:
    @retain_freed_memory()  # as every stage of a run does
    def time_model(data: Any) -> dict[str, Any]:
        train = build_histories(data)
        line = {"item_vectors": torch.randn(train.item_count, DIMENSIONS).numpy()}
        network = network_class(settings, FitContext(train, features={"line": line}))
        optimizer, sampler = Optimizer(network.parameters, 1e-3), network.build_sampler()
        batches = chain.from_iterable(map(sampler.iterate_batches, repeat(network.generator)))
        return {
            "seconds": measure_median_seconds(
                lambda: optimizer.step(network.compute_loss(next(batches))), 40, warmup_count=10
            )
        }

    return time_model


def time_ranking(data: Any) -> dict[str, Any]:
    settings, holdout = LightGCNSettings.parse(BPR), build_holdout(data)
    model = LightGCN(settings, LeftTower(settings, FitContext(build_histories(data))).build_state())
    return {"seconds": measure_median_seconds(lambda: validate_model(model, holdout), 3)}


def time_product(data: Any, product: Callable[..., Any] = lambda a, b: a @ b.T) -> dict[str, Any]:
    users, items = (torch.randn(data[side].max() + 1, DIMENSIONS) for side in ("users", "items"))
    blocks = users.split(get_block_size(len(items)))
    return {"seconds": measure_median_seconds(lambda: [product(block, items).shape for block in blocks], 3)}


def build_closed_form_task(name: str, **overrides: Any) -> Callable[[Any], dict[str, Any]]:
    def time_model(data: Any) -> dict[str, Any]:
        model_class, train = get_model_class(name), build_histories(data)
        settings = model_class.Settings.from_overrides(name, overrides)

        def fit_and_recommend() -> Any:
            model = model_class(settings, model_class.fit(settings, FitContext(train)).state)
            return rank_items(model, train, K)[0]

        return time_fit_and_rank(fit_and_recommend)

    return time_model


if __name__ == "__main__":
    cosine = {"dimensions": DIMENSIONS, "similarity": "cosine"}
    run_task(
        {
            "step": build_step_task(LeftTower, LightGCNSettings.parse(BPR)),
            "float32 step": build_step_task(
                LeftTower, LightGCNSettings.parse(BPR | {"precision": "float32"})
            ),
            "softmax step": build_step_task(LeftTower, LightGCNSettings.parse(cosine)),
            "biinfgcn step": build_step_task(TwinTowers, BiInfGCNSettings.parse(BPR)),
            "biinfgcn softmax step": build_step_task(TwinTowers, BiInfGCNSettings.parse(cosine)),
            "rank": time_ranking,
            "matmul": time_product,
            "inner products": lambda data: time_product(data, compute_inner_products),
            "ease": build_closed_form_task("ease", preset="paper", l2=EASE_L2, top_items=10**6),
            "item-knn": build_closed_form_task("item-knn", neighbours=NEIGHBOURS),
            "svd": build_closed_form_task("svd", rank=RANK),
        }
    )
