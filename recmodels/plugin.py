"""The public names that a plug-in model is written with. Importing this module imports torch."""

from recmodels.data.histories import UNKNOWN, Histories
from recmodels.data.holdout import HoldoutSet
from recmodels.ranking.embedding import EmbeddingModel, ItemEmbeddings
from recmodels.ranking.item_to_item import ItemToItemModel, pack_sparse
from recmodels.ranking.model import FitContext, FitResult, Model
from recmodels.ranking.scores import DenseScores, ScoreMatrix
from recmodels.ranking.settings import ModelSettings, Range
from recmodels.training.selection import select_setting

__all__ = [
    "UNKNOWN",
    "DenseScores",
    "EmbeddingModel",
    "FitContext",
    "FitResult",
    "Histories",
    "HoldoutSet",
    "ItemEmbeddings",
    "ItemToItemModel",
    "Model",
    "ModelSettings",
    "Range",
    "ScoreMatrix",
    "pack_sparse",
    "select_setting",
]
