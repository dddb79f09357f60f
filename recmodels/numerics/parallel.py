"""Parallel calls of a function whose steps are too small, or too serial, for torch's own threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

A = TypeVar("A")
R = TypeVar("R")

MAX_CONCURRENT_CALLS = 8
"""Each call holds its own block of scores, so this bounds the memory on a machine with many cores."""


def map_in_threads(function: Callable[[A], R], arguments: Sequence[A]) -> list[R]:
    """`function` of each of `arguments`. torch's threads are divided among concurrent calls."""
    thread_count = torch.get_num_threads()
    worker_count = min(thread_count, len(arguments), MAX_CONCURRENT_CALLS)
    if worker_count < 2:
        return [function(argument) for argument in arguments]

    def limit_threads() -> None:
        torch.get_num_threads()  # initializes this thread's count, which would later overwrite the limit
        torch.set_num_threads(thread_count // worker_count)

    pool = ThreadPoolExecutor(worker_count, initializer=limit_threads)
    try:
        return list(pool.map(function, arguments))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)  # also the default of new threads
