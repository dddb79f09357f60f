"""Hyperparameters, timing and input/output shared by the benchmark scripts of all libraries."""

import json
import resource
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

K, LAYERS, DIMENSIONS, BATCH_SIZE, L2 = 20, 3, 64, 2048, 1e-4
EASE_L2, NEIGHBOURS, RANK = 500, 100, 32


def measure_median_seconds(function: Callable[[], Any], repeat_count: int, warmup_count: int = 0) -> float:
    durations = []
    for _ in range(warmup_count + repeat_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return float(np.median(durations[warmup_count:]))


def time_fit_and_rank(function: Callable[[], Any]) -> dict[str, Any]:
    """Return the seconds and lists of `function`. Below 10 seconds, the time is the median of 3 further calls."""
    lists = []
    seconds = measure_median_seconds(lambda: lists.append(function()), 1)
    if seconds < 10:
        seconds = measure_median_seconds(function, 3)
    return {"seconds": seconds, "lists": np.asarray(lists[0]).tolist()}


def run_task(tasks: Mapping[str, Callable[[Any], dict[str, Any]]]) -> None:
    """Run the entry of `tasks` that the command line `TASK DATA_PATH RESULT_PATH` names, and write JSON.

    The data file holds the arrays `users`, `items`, `test_users`, `test_items` and `target_counts`.
    """
    task, data_path, result_path = sys.argv[1:]
    result = tasks[task](dict(np.load(data_path)))
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    Path(result_path).write_text(json.dumps(result | {"peak": peak_bytes}))
