"""The final user and item vectors of a release, whose dot product is the model's score."""

from typing import Any

import numpy as np
import polars as pl
import torch

from recmodels.data.histories import Array, Histories
from recmodels.errors import InputError
from recmodels.models.storage import SavedModel
from recmodels.options import format_unknown_name
from recmodels.ranking.embedding import EmbeddingScores
from recmodels.ranking.model import Model
from recmodels.ranking.retrieval import split_rows
from recmodels.scenarios.ranker import shift_to_reference_time
from recmodels.serving.bundle import Bundle
from recmodels.serving.fold_in import build_histories

BLOCK_USERS = 50_000


def build_user_embeddings(bundle: Bundle, member: str | None = None) -> pl.DataFrame:
    """Return `user_id` and `embedding` for each user with events. If items have biases, a vector ends in 1."""
    model, log = _load_embedding_model(bundle, member), bundle.log
    histories = shift_to_reference_time(log.to_histories(), log.reference_time)
    blocks = []
    for rows in split_rows(np.arange(len(histories)), BLOCK_USERS):
        scores = _build_embedding_scores(model, histories.take(rows))
        assert scores
        blocks.append(
            _append_column(
                scores.user_vectors, None if scores.items.biases is None else torch.ones(len(rows))
            )
        )
    return pl.DataFrame({"user_id": bundle.users, "embedding": np.concatenate(blocks)})


def build_item_embeddings(bundle: Bundle, member: str | None = None) -> pl.DataFrame:
    """Return `item_id` and `embedding` for each item with events. If items have biases, a vector ends in its bias."""
    scores = _build_embedding_scores(_load_embedding_model(bundle, member), _build_probe(bundle))
    assert scores
    vectors = _append_column(scores.items.vectors, scores.items.biases)
    return pl.DataFrame({"item_id": bundle.items, "embedding": vectors})


def list_embedding_members(bundle: Bundle) -> list[str]:
    """Return the names of the members of the release's model that have vectors."""
    members = bundle.model.members
    return [
        name
        for name, saved in members.items()
        if _build_embedding_scores(saved.build_model(), _build_probe(bundle))
    ]


def _load_embedding_model(bundle: Bundle, member: str | None) -> Model[Any]:
    candidates: dict[str, SavedModel] = {bundle.model.name: bundle.model} | bundle.model.members
    if (name := member or bundle.model.name) not in candidates:
        raise InputError(f"member: {format_unknown_name('member', name, candidates)}")
    model = candidates[name].build_model()
    if _build_embedding_scores(model, _build_probe(bundle)):
        return model
    advice = "publish an embedding model, such as lightgcn, lfm or svd"
    if names := list_embedding_members(bundle):
        advice = f"set `member` to one of the members that have vectors: {', '.join(names)}"
    raise InputError(f"the scores of {name} are not a dot product of user and item vectors; {advice}")


def _build_probe(bundle: Bundle) -> Histories:
    """Return one history, whose score matrix shows the model's shape."""
    return build_histories(bundle.log, bundle.users.head(1))


@torch.no_grad()
def _build_embedding_scores(model: Model[Any], histories: Histories) -> EmbeddingScores | None:
    scores = model.build_scores(histories)
    return scores if isinstance(scores, EmbeddingScores) else None


def _append_column(vectors: torch.Tensor, column: torch.Tensor | None) -> Array:
    table = vectors if column is None else torch.cat([vectors, column[:, None]], 1)
    return np.ascontiguousarray(table.detach().float())
