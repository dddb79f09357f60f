"""Conversion of a model's hyperparameter search space to Optuna distributions."""

from collections.abc import Collection
from typing import get_args

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from recmodels.ranking.settings import ModelSettings, Range


def build_distributions(
    settings: type[ModelSettings], fixed: Collection[str] = ()
) -> dict[str, BaseDistribution]:
    """Return a distribution for each key of `settings.search_space` that is not in `fixed`."""

    def build_distribution(name: str) -> BaseDistribution:
        values, annotation = settings.search_space[name], settings.model_fields[name].annotation
        if not isinstance(values, Range):
            return CategoricalDistribution(values)
        if int in (annotation, *get_args(annotation)):
            return IntDistribution(int(values.low), int(values.high), log=values.low > 0)
        return FloatDistribution(values.low, values.high, log=values.low > 0)

    return {name: build_distribution(name) for name in settings.search_space if name not in fixed}
