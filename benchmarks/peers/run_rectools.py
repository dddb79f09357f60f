"""RecTools and its dependency, implicit."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from implicit.nearest_neighbours import CosineRecommender
from rectools.dataset import Dataset
from rectools.models import EASEModel, ImplicitItemKNNWrapperModel, PureSVDModel

from benchmarks.peers.common import EASE_L2, NEIGHBOURS, RANK, K, run_task, time_fit_and_rank

THREADS = int(os.environ["OMP_NUM_THREADS"])


def build_cosine_knn() -> Any:
    return CosineRecommender(K=NEIGHBOURS + 1, num_threads=THREADS)  # an item is its own first neighbour


def build_rectools_task(build_model: Callable[[], Any]) -> Callable[[Any], dict[str, Any]]:
    def time_model(data: Any) -> dict[str, Any]:
        columns = {
            "user_id": data["users"],
            "item_id": data["items"],
            "weight": 1.0,
            "datetime": pd.Timestamp(0),
        }
        dataset, users = Dataset.construct(pd.DataFrame(columns)), np.unique(data["users"])

        def fit_and_recommend() -> Any:
            recommendations = build_model().fit(dataset).recommend(users, dataset, K, True)
            lists = np.full((len(users), K), -1)
            lists[recommendations["user_id"], recommendations["rank"] - 1] = recommendations["item_id"]
            return lists

        return time_fit_and_rank(fit_and_recommend)

    return time_model


def time_implicit_knn(data: Any) -> dict[str, Any]:
    matrix = sp.csr_matrix((np.ones(len(data["users"])), (data["users"], data["items"])))

    def fit_and_recommend() -> Any:
        model = build_cosine_knn()
        model.fit(matrix, show_progress=False)
        return model.recommend(np.arange(matrix.shape[0]), matrix, K)[0]

    return time_fit_and_rank(fit_and_recommend)


run_task(
    {
        "ease": build_rectools_task(lambda: EASEModel(EASE_L2, recommend_n_threads=THREADS)),
        "item-knn": build_rectools_task(lambda: ImplicitItemKNNWrapperModel(build_cosine_knn())),
        "svd": build_rectools_task(lambda: PureSVDModel(RANK, recommend_n_threads=THREADS)),
        "implicit item-knn": time_implicit_knn,
    }
)
