"""Short fits of the built-in models on the clustered log."""

from functools import cache

import numpy as np

from recmodels.data.histories import Histories
from recmodels.models.registry import get_model_class
from recmodels.testing.clustered_log import CLUSTER_COUNT as CLUSTER_COUNT
from recmodels.testing.clustered_log import ITEMS_PER_CLUSTER as ITEMS_PER_CLUSTER
from recmodels.testing.clustered_log import build_clustered_log as build_clustered_log
from recmodels.testing.clustered_log import build_context as build_context
from recmodels.testing.clustered_log import build_titles as build_titles
from recmodels.testing.clustered_log import fit_model_class


def build_random_histories(users=9, items=7, seed=0):
    """Binary histories without times, in which every user and every item has an entry."""
    matrix = np.random.default_rng(seed).random((users, items)) < 0.35
    matrix[np.arange(users), np.arange(users) % items] = True
    return Histories.from_matrix(matrix.astype(np.float32))


def fit_model(name, overrides=None, log=None, **fields):
    """The model and its `FitResult`. The default `log` is the clustered one, with its validation set."""
    model_class = get_model_class(name)
    defaults = {"svd": {"rank": 8}} if name == "graph-mlp" else {}
    if "epochs" in model_class.Settings.model_fields:
        defaults["epochs"] = 80 if name == "ultragcn" else 15
    settings = model_class.Settings.from_overrides(name, defaults | (overrides or {}))
    members = {
        member: (fit_model(member, log=log) if log else get_default_fit(member))[0]
        for member in settings.get_member_names()
    }
    return fit_model_class(model_class, settings, members, log, **fields)


get_default_fit = cache(fit_model)
