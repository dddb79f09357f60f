"""Time-decayed popularity."""

from typing import ClassVar

from pydantic import Field

from recmodels.models.item_statistics import sum_decayed_weights
from recmodels.models.popularity.popular import Popular
from recmodels.ranking.model import FitContext, FitResult
from recmodels.ranking.settings import ModelSettings, Range
from recmodels.training.selection import select_setting


class TrendingSettings(ModelSettings):
    search_space: ClassVar = {"half_life_days": Range(0.001, 3650)}

    half_life_days: float | None = Field(default=None, gt=0)
    """By default it is selected on validation, among the log's `TimeScales.half_lives`."""


class Trending(Popular[TrendingSettings]):
    """score = sum over the item's users of weight * 2^(-age / `half_life_days`); shape (items,).

    The decay follows Ding and Li (CIKM 2005). Without times this equals `Popular`.
    """

    Settings = TrendingSettings

    @classmethod
    def fit(cls, settings: TrendingSettings, context: FitContext) -> FitResult:
        def fit_half_life(half_life_days: float) -> FitResult:
            return FitResult({"item_scores": sum_decayed_weights(context.train, half_life_days)})

        scales = context.time_scales
        half_lives = dict.fromkeys([scales.typical_half_life, *scales.half_lives])
        return select_setting(cls, settings, context, "half_life_days", half_lives, fit_half_life)
