"""Latent Dirichlet allocation, with users as documents and items as words."""

from functools import cached_property
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.numerics.memory import require_memory
from recmodels.numerics.sparse import SparseMatrix
from recmodels.ranking.embedding import EmbeddingModel, ItemEmbeddings
from recmodels.ranking.model import FitContext, FitResult
from recmodels.ranking.settings import ModelSettings, Range
from recmodels.training.selection import select_setting

FOLD_IN_STEPS = 20


class LDASettings(ModelSettings):
    search_space: ClassVar = {
        "topics": Range(5, 200),
        "user_prior": Range(0.05, 2),
        "item_prior": Range(0.01, 1),
    }

    topics: int | None = Field(default=None, ge=1)
    """By default it is selected on validation."""
    user_prior: float = Field(default=0.15, gt=0)
    """The Dirichlet prior of a user's topic shares."""
    item_prior: float = Field(default=0.1, gt=0)
    """The Dirichlet prior of a topic's item shares."""
    steps: int = Field(default=80, ge=1)
    """The number of optimization steps."""


class LDA(EmbeddingModel[LDASettings]):
    """score = sum_t p(t | user) p(item | t), with factors of shape (users, topics) and (items, topics).

    The model is from Blei et al. (JMLR 2003). The fit is MAP EM (Asuncion et al., UAI 2009), which ranks short
    histories better than variational Bayes.
    """

    Settings = LDASettings

    @classmethod
    def fit(cls, settings: LDASettings, context: FitContext) -> FitResult:
        events = SparseMatrix.from_scipy(context.train.to_matrix(), context.device)
        sizes = len(context.train), context.train.item_count

        def fit_topics(topic_count: int) -> FitResult:
            require_memory("lda", 20 * topic_count * sum(sizes), "lower lda.topics")
            generator = torch.Generator().manual_seed(context.seed)
            user_counts, item_counts = (
                (1 + torch.rand(size, topic_count, generator=generator)).to(context.device) for size in sizes
            )
            for _ in range(settings.steps):
                users, items = _normalize_counts(user_counts, 1), _normalize_counts(item_counts, 0)
                ratios = _divide_by_likelihood(events, users, items)
                user_counts = settings.user_prior + users * ratios.multiply(items)
                item_counts = settings.item_prior + items * ratios.T.multiply(users)
            return FitResult({"item_topics": item_counts.cpu().numpy()})

        return select_setting(cls, settings, context, "topics", (25, 10, 60, 150), fit_topics)

    @cached_property
    def item_embeddings(self) -> ItemEmbeddings:
        return ItemEmbeddings(_normalize_counts(self.state["item_topics"], 0))

    def embed_users(self, histories: Histories) -> Tensor:
        """p(topic | history), by EM with fixed item factors."""
        events, items = (
            SparseMatrix.from_scipy(histories.to_matrix(), self.device),
            self.item_embeddings.vectors,
        )
        counts = items.new_ones(len(histories), items.shape[1])
        for _ in range(FOLD_IN_STEPS):
            users = _normalize_counts(counts, 1)
            counts = self.settings.user_prior + users * _divide_by_likelihood(events, users, items).multiply(
                items
            )
        return _normalize_counts(counts, 1)


def _normalize_counts(counts: Tensor, dim: int) -> Tensor:
    return counts / counts.sum(dim, keepdim=True)


def _divide_by_likelihood(events: SparseMatrix, users: Tensor, items: Tensor) -> SparseMatrix:
    """Each entry of `events` over p(item | user): the factor that all topics share in the E step."""
    return events.replace_values(events.values / events.sample_products(users, items).clamp(min=1e-30))
