"""The size of thread pools under a CPU quota, and how their threads wait."""

import math
import os
import sys
from functools import cache

from recmodels.numerics.cgroups import read_cpu_quota

BLAS_VARIABLES = {"openblas": "OPENBLAS_NUM_THREADS", "mkl": "MKL_NUM_THREADS", "blis": "BLIS_NUM_THREADS"}


@cache
def limit_threads_to_cpu_quota() -> None:
    """Limit OpenMP, torch and BLAS, except where an environment variable sets the thread count.

    These libraries start one thread per host core, which the CPU quota throttles. Polars reads the quota
    itself, and gensim runs with one worker.
    """
    quota = read_cpu_quota()
    if quota is None or quota >= len(os.sched_getaffinity(0)) or os.environ.get("OMP_NUM_THREADS"):
        return
    from threadpoolctl import ThreadpoolController

    thread_count = max(1, math.floor(quota))
    # Libraries read OMP_NUM_THREADS on load. Those already loaded are limited through threadpoolctl.
    os.environ["OMP_NUM_THREADS"] = str(thread_count)
    unconfigured_apis = [api for api, variable in BLAS_VARIABLES.items() if not os.environ.get(variable)]
    ThreadpoolController().select(internal_api=["openmp", *unconfigured_apis]).limit(limits=thread_count)
    if "torch" in sys.modules and "mkl" in unconfigured_apis:
        sys.modules["torch"].set_num_threads(thread_count)


def limit_spin_waits() -> None:
    """Make OpenMP's threads sleep soon at a barrier. Call it before torch is imported.

    By default they spin for milliseconds, so that many small steps run over ten times slower beside one busy process.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
