"""The arm of a user, from a hash that any language or database can reproduce."""

import hashlib

import numpy as np
import polars as pl

from recmodels.experiments.settings import ExperimentSettings


def assign_arms(experiment: ExperimentSettings, user_ids: pl.Series) -> pl.Series:
    """Return the name of the arm of each of `user_ids`.

    The first 4 bytes of the SHA-256 of `SALT:USER_ID`, as a fraction of 2^32, select a range of `shares`.
    """
    salt, shares = experiment.salt or experiment.name, experiment.shares
    digests = b"".join(hashlib.sha256(f"{salt}:{user_id}".encode()).digest()[:4] for user_id in user_ids)
    upper_bounds = np.cumsum(list(shares.values()))[:-1]
    indices = np.searchsorted(upper_bounds, np.frombuffer(digests, ">u4") / 2**32, side="right")
    return pl.Series("arm", list(shares)).gather(indices)
