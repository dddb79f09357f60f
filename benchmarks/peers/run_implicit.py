"""implicit's ALS: `python -m benchmarks.peers.run_implicit DIRECTORY`.

It reads `train.npz` and the test users' `histories.npz`, and writes `als.npz`.
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from implicit.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from benchmarks.peers.common import DIMENSIONS, K

TIMED_USERS = 10_000
"""Exact search costs the same for every user, so the time for all users is scaled from this many."""

directory = Path(sys.argv[1])
train, histories = (sp.csr_matrix(sp.load_npz(directory / f"{name}.npz")) for name in ("train", "histories"))
start = time.perf_counter()
with threadpool_limits(1, "blas"):  # as implicit advises for its fit
    model = AlternatingLeastSquares(DIMENSIONS, alpha=10, random_state=0)
    model.fit(train, show_progress=False)
fit_seconds = time.perf_counter() - start

timed_rows = train[:TIMED_USERS]
start = time.perf_counter()
model.recommend(np.arange(timed_rows.shape[0]), timed_rows, K)
rank_seconds = (time.perf_counter() - start) * train.shape[0] / timed_rows.shape[0]
np.savez(
    directory / "als.npz",
    user_vectors=model.user_factors,
    item_vectors=model.item_factors,
    lists=model.recommend(np.arange(histories.shape[0]), histories, K, recalculate_user=True)[0],
    seconds=[fit_seconds, rank_seconds],
    peak_gigabytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
)
