"""The time of `Model.score` for a fixed number of candidates, on a catalogue and on one 10 times as large.

python -m benchmarks.candidates [MODEL...] [--items 5000] [--candidates 300]

Models are fitted briefly on generated histories, since scoring time does not depend on quality. Both sizes have
the same history length, and the candidates are drawn uniformly, which is the worst case for the CPU cache.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from benchmarks.devices import build_features
from recmodels.data.histories import Histories
from recmodels.models.registry import MODELS, get_model_class
from recmodels.numerics.memory import retain_freed_memory
from recmodels.ranking.model import FitContext, Model

RERANKERS = ("blend", "graph-mlp", "knn-gbdt", "knn-bayes")
USER_COUNT, HISTORY_LENGTH, QUERY_COUNT, REPEAT_COUNT = 5000, 30, 256, 9
FAST_SETTINGS = {"epochs": 1, "steps": 2, "neighbours": 100}


def generate_histories(item_count: int) -> Histories:
    rows = np.arange(USER_COUNT).repeat(HISTORY_LENGTH)
    items = (np.random.default_rng(0).random(len(rows)) ** 2 * item_count).astype(int)
    matrix = sp.coo_array((np.ones(len(rows)), (rows, items)), (USER_COUNT, item_count))
    return Histories.from_matrix(matrix.tocsr().sign())


def fit_model(name: str, train: Histories) -> Model[Any]:
    model_class = get_model_class(name)
    overrides = {
        key: value for key, value in FAST_SETTINGS.items() if key in model_class.Settings.model_fields
    }
    settings = model_class.Settings.from_overrides(name, overrides)
    features = build_features(settings, train, "cpu")
    result = model_class.fit(settings, FitContext(train, features))
    return model_class(settings.model_copy(update=result.selected_settings), result.state)


def measure_milliseconds(functions: list[Callable[[], Any]]) -> np.ndarray:
    """The median time of each of `functions`, which alternate so that drift affects all equally."""
    seconds = np.zeros((REPEAT_COUNT, len(functions)))
    for repeat in range(REPEAT_COUNT):
        for index, function in enumerate(functions):
            function()  # loads the cache, as consecutive blocks of a run do
            start = time.perf_counter()
            function()
            seconds[repeat, index] = time.perf_counter() - start
    return 1000 * np.median(seconds, 0)


@retain_freed_memory()  # as in every stage of a run
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=[name for name in MODELS if name not in RERANKERS])
    parser.add_argument("--items", type=int, default=5000, help="the size of the smaller catalogue")
    parser.add_argument("--candidates", type=int, default=300)
    args = parser.parse_args()
    logs = [generate_histories(item_count) for item_count in (args.items, 10 * args.items)]
    print(f"Milliseconds for {QUERY_COUNT} users: {args.items:,} items, {10 * args.items:,} items, ratio")
    for name in args.models:
        score_calls, retrieve_calls = [], []
        for train in logs:
            model, queries = fit_model(name, train), train.take(np.arange(QUERY_COUNT))
            generator = torch.Generator().manual_seed(0)
            candidates = torch.randint(train.item_count, (QUERY_COUNT, args.candidates), generator=generator)
            score_calls.append(partial(model.score, queries, candidates))
            retrieve_calls.append(partial(model.retrieve, queries, 20))
        columns = [
            f"{label} {small:7.2f} {large:7.2f} {large / small:5.2f}x"
            for label, calls in (("score", score_calls), ("retrieve", retrieve_calls))
            for small, large in [measure_milliseconds(calls)]
        ]
        print(f"{name:14}", "    ".join(columns), flush=True)


if __name__ == "__main__":
    main()
