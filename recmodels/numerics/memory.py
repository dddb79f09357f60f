"""Memory limit checks, allocation errors and glibc allocator settings for training."""

import ctypes
import os
import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager

from recmodels.errors import RecmodelsError, TrainingError
from recmodels.numerics.cgroups import read_memory_limit_bytes

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MEMORY_ADVICE = "raise the limit, shorten the log with data.since, or select a smaller model with `models`"
ALLOCATION_FAILURE = re.compile(
    r"can(no|')t allocate memory|DefaultCPUAllocator|std::bad_alloc|failed to map segment"
    r"|can't start new thread|(could not|failed to|can't) (spawn|launch) .{0,20}thread",
    re.IGNORECASE,
)
"""Allocation failures of torch, Arrow, Polars, the dynamic loader and `threading` that are not a `MemoryError`."""


def get_memory_limit_bytes() -> int:
    """The lowest of physical memory, the cgroup limits, RLIMIT_AS and RLIMIT_DATA."""
    physical_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    rlimits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    limits = [physical_bytes, read_memory_limit_bytes(), *rlimits]
    return min(limit for limit in limits if limit is not None and limit != resource.RLIM_INFINITY)


def format_memory_limit() -> str:
    return f"the memory limit is {get_memory_limit_bytes() / 1e9:.1f} GB"


def require_memory(model: str, required_bytes: float, remedy: str) -> None:
    """Raise `TrainingError` if `required_bytes` exceeds 80% of the memory limit."""
    if required_bytes > 0.8 * get_memory_limit_bytes():
        raise TrainingError(
            f"{model} needs about {required_bytes / 1e9:.1f} GB and {format_memory_limit()}: {remedy}"
        )


@contextmanager
def translate_memory_errors(operation: str) -> Iterator[None]:
    """Raise `TrainingError` for a failed allocation of host memory during `operation`."""
    try:
        yield
    except RecmodelsError:
        raise
    except BaseException as error:  # a Polars panic is not an `Exception`
        if not isinstance(error, MemoryError) and not ALLOCATION_FAILURE.search(str(error)):
            raise
        raise TrainingError(
            f"{operation} ran out of memory ({format_memory_limit()}): {MEMORY_ADVICE}"
        ) from None


@contextmanager
def translate_gpu_memory_errors(operation: str) -> Iterator[None]:
    """Raise `TrainingError` for a failed allocation of GPU memory during `operation`."""
    import torch

    try:
        yield
    except torch.OutOfMemoryError:
        remedy = "lower dimensions, block_users or top_items, or set device=cpu"
        raise TrainingError(f"{operation} does not fit in the GPU's memory: {remedy}") from None


def prefer_huge_pages() -> None:
    """Ask torch for transparent huge pages, which speed up large tables. Call it before the first tensor."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Raise glibc's mmap and trim thresholds in this context, so that large tensors reuse freed pages."""
    libc = ctypes.CDLL(None)

    def set_thresholds(mmap_bytes: int, trim_bytes: int) -> None:
        libc.mallopt(M_MMAP_THRESHOLD, mmap_bytes)
        libc.mallopt(M_TRIM_THRESHOLD, trim_bytes)

    if not hasattr(libc, "malloc_trim"):
        yield
        return
    set_thresholds(2**27, 2**30)  # with larger blocks, fragmentation adds gigabytes to peak memory
    try:
        yield
    finally:
        set_thresholds(2**25, 2**26)  # the maxima of glibc's dynamic thresholds
        libc.malloc_trim(0)
