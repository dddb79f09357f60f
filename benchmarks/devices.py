"""Compare the NDCG and run time of models on a CPU and a GPU: `python -m benchmarks.devices`.

It needs only torch, NumPy, SciPy and pydantic, and generates a log of Gowalla's size.
The exit code is 1 if a check fails.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from recmodels.data.histories import Arrays, Histories
from recmodels.data.holdout import HoldoutSet
from recmodels.embeddings.line import train_line
from recmodels.embeddings.substructures import embed_substructures
from recmodels.embeddings.svd import compute_svd
from recmodels.models.registry import get_model_class
from recmodels.models.towers.lightgcn import LightGCNSettings
from recmodels.models.towers.propagation import LeftTower
from recmodels.numerics.graph import build_adjacency
from recmodels.ranking.model import FitContext
from recmodels.training.optimizer import Optimizer
from recmodels.training.selection import validate_model

MODELS = (
    "lightgcn",
    "biinfgcn",
    "graph-mlp",
    "lfm",
    "cmf",
    "ngcf",
    "ultragcn",
    "ease",
    "graph-filter",
    "svd",
    "lda",
    "transitions",
)
CLUSTER_COUNT, ITEMS_PER_USER = 100, 34
WARMUP_STEPS, TIMED_STEPS = 10, 50


def generate_holdout(user_count: int, item_count: int) -> HoldoutSet:
    """Generate a holdout set in which each user samples items from one cluster; 20% of the pairs are targets."""
    rng, rows = np.random.default_rng(0), np.repeat(np.arange(user_count), ITEMS_PER_USER)
    columns = (rng.random(len(rows)) ** 2 * (item_count // CLUSTER_COUNT)).astype(
        int
    ) * CLUSTER_COUNT + rows % CLUSTER_COUNT
    matrix = sp.coo_array((np.ones(len(rows)), (rows, columns)), (user_count, item_count))
    histories = Histories.from_matrix(matrix.tocsr().sign())
    is_target = rng.random(len(histories.items)) < 0.2
    targets = histories.filter_entries(is_target)
    return HoldoutSet(
        histories.filter_entries(~is_target), targets, targets.lengths.clip(min=1), histories.users
    )


def time_call(function: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result and seconds of `function`, which must end with a device-to-host copy to synchronize."""
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def build_features(settings: Any, train: Histories, device: str) -> dict[str, Arrays]:
    """Compute the feature stages that `settings` requires. Edges link consecutive entries of a history."""
    is_same_user = train.rows[1:] == train.rows[:-1]
    edges = {
        "source": train.items[:-1][is_same_user],
        "target": train.items[1:][is_same_user],
        "weight": np.ones(is_same_user.sum()),
    }
    features, stage_settings = {"edges": edges}, settings.get_feature_settings()
    if "line" in stage_settings:
        features["line"] = train_line(edges, train.item_count, stage_settings["line"], 0, device)
    if "svd" in stage_settings:
        features["svd"] = compute_svd(train, stage_settings["svd"], 0)
        features["substructures"] = embed_substructures(features["svd"], settings.substructures, 0)
    return features


def compare_devices(name: str, holdout: HoldoutSet, device: str, epochs: int) -> bool:
    """Fit and evaluate the model `name` on the CPU and on `device`, and return whether the NDCG values agree."""
    model_class, train = get_model_class(name), holdout.histories
    overrides: dict[str, Any] = {}
    if "epochs" in model_class.Settings.model_fields:
        overrides |= {"epochs": epochs, "precision": "float32"}
    if name == "graph-mlp":
        overrides |= {"substructures": {"kinds": []}}  # Skip-gram needs gensim
    settings = model_class.Settings.from_overrides(name, overrides)
    ndcg_values = []
    for fit_device in ("cpu", device):
        context = FitContext(train, build_features(settings, train, fit_device), device=fit_device)
        result, fit_seconds = time_call(partial(model_class.fit, settings, context))
        model = model_class(settings.model_copy(update=result.selected_settings), result.state, fit_device)
        metrics, rank_seconds = time_call(partial(validate_model, model, holdout))
        timings = f"fit {fit_seconds:7.2f} s  rank {rank_seconds:6.3f} s"
        print(f"{name:14}{fit_device:6}{timings}  NDCG {metrics['ndcg']:.4f}", flush=True)
        ndcg_values.append(metrics["ndcg"])
    cpu_ndcg, device_ndcg = ndcg_values
    transferred_ndcg = validate_model(model_class(model.settings, result.state, "cpu"), holdout)["ndcg"]
    # The devices have different random number generators, so two fits get a wider tolerance.
    return abs(transferred_ndcg - device_ndcg) < 1e-3 and abs(cpu_ndcg - device_ndcg) < 0.05 * cpu_ndcg


def run_steps(step_count: int, optimizer: Optimizer, compute_loss: Any, batches: Any) -> float:
    """Run `step_count` optimizer steps on `batches`, and return the last loss."""
    losses = [optimizer.step(compute_loss(batch)) for batch in islice(batches, step_count)]
    return losses[-1].item()


def time_training_steps(train: Histories, device: str) -> None:
    """Print the time of LightGCN's BPR step (batch size 2048) in float32, in bfloat16 and with `torch.compile`."""
    settings = LightGCNSettings(loss="bpr", dimensions=64, similarity="dot", precision="float32")
    compile_with_cuda_graphs = partial(torch.compile, mode="reduce-overhead")
    variants = {
        "float32": (torch.float32, None),
        "bfloat16": (torch.bfloat16, None),
        "compiled": (torch.float32, compile_with_cuda_graphs),
    }
    for variant, (dtype, compiler) in variants.items():
        tower = LeftTower(settings, FitContext(train, device=device))
        tower.graph = build_adjacency(train, device, dtype)
        optimizer = Optimizer(tower.parameters, 1e-3)
        compute_loss = compiler(tower.compute_loss) if compiler else tower.compute_loss
        batches = chain.from_iterable(map(tower.build_sampler().iterate_batches, repeat(tower.generator)))
        try:
            run_steps(WARMUP_STEPS, optimizer, compute_loss, batches)
            _, seconds = time_call(partial(run_steps, TIMED_STEPS, optimizer, compute_loss, batches))
            print(f"step, {variant:9}{device:6}{1000 * seconds / TIMED_STEPS:7.2f} ms", flush=True)
        except RuntimeError as error:
            print(f"step, {variant:9}{device:6}failed: {str(error).splitlines()[0]}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--users", type=int, default=30_000)
    parser.add_argument("--items", type=int, default=41_000)
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: torch.cuda.is_available() is False")
    holdout = generate_holdout(args.users, args.items)
    time_training_steps(holdout.histories, args.device)
    failed = [name for name in MODELS if not compare_devices(name, holdout, args.device, args.epochs)]
    print(f"The devices disagree on {', '.join(failed)}." if failed else "The devices agree.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
