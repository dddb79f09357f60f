"""The model registry. A model's module, and torch with it, is imported on first use."""

import sys
from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from recmodels.errors import InputError
from recmodels.models.plugins import Plugin, list_entry_point_names
from recmodels.options import format_unknown_name

if TYPE_CHECKING:
    from recmodels.ranking.model import Model

MODELS = {
    "blend": "recmodels.models.blend.model:Blend",
    "biinfgcn": "recmodels.models.towers.biinfgcn:BiInfGCN",
    "graph-mlp": "recmodels.models.towers.graph_mlp:GraphMLP",
    "lightgcn": "recmodels.models.towers.lightgcn:LightGCN",
    "ngcf": "recmodels.models.towers.ngcf:NGCF",
    "ultragcn": "recmodels.models.towers.ultragcn:UltraGCN",
    "lfm": "recmodels.models.towers.lfm:LFM",
    "svd": "recmodels.models.linear.svd:SVD",
    "cmf": "recmodels.models.towers.cmf:CMF",
    "lda": "recmodels.models.linear.lda:LDA",
    "user-knn": "recmodels.models.neighbours.user_knn:UserKNN",
    "item-knn": "recmodels.models.neighbours.item_knn:ItemKNN",
    "knn-gbdt": "recmodels.models.neighbours.knn_gbdt:KnnGBDT",
    "knn-bayes": "recmodels.models.neighbours.knn_bayes:KnnBayes",
    "ease": "recmodels.models.linear.ease:EASE",
    "graph-filter": "recmodels.models.linear.graph_filter:GraphFilter",
    "transitions": "recmodels.models.sequence.transitions:Transitions",
    "sasrec": "recmodels.models.sequence.sasrec:SASRec",
    "temporal-ranker": "recmodels.models.temporal.model:TemporalRanker",
    "content": "recmodels.models.content.model:Content",
    "popular": "recmodels.models.popularity.popular:Popular",
    "trending": "recmodels.models.popularity.trending:Trending",
}

DEFAULT_MODELS = ("blend", "popular")
"""The default of the `models` setting. The members of `blend` compete too."""


def list_model_names() -> list[str]:
    """Return the names of the built-in models, then those of the installed entry points."""
    return list(dict.fromkeys([*MODELS, *list_entry_point_names()]))


def find_plugin(name: str) -> Plugin | None:
    """Return the plug-in `name`; None for a built-in model, which takes precedence, or for an unknown name."""
    return None if name in MODELS else Plugin.find_by_name(name)


def is_model_name(name: str) -> bool:
    return name in MODELS or find_plugin(name) is not None


def validate_model_name(name: str) -> str:
    """A pydantic validator that `name` is a built-in model or a plug-in. It imports nothing."""
    if not is_model_name(name):
        raise ValueError(format_unknown_name("model", name, list_model_names()))
    return name


def format_model_name(model: "str | type[Model[Any]]") -> str:
    """Return the name of a model's class: its key in `MODELS`, or else `module:Class`. A name is unchanged."""
    if isinstance(model, str):
        return model
    if not isinstance(model, type):
        raise InputError(f"model: expected a name or a subclass of recmodels.plugin.Model, got {model!r}")
    reference = f"{model.__module__}:{model.__name__}"
    if getattr(sys.modules.get(model.__module__), model.__name__, None) is not model:
        raise InputError(f"model {reference}: the class must be the module-level definition of that name")
    return next((name for name, value in MODELS.items() if value == reference), reference)


def list_configured_names(names: Iterable[str], overrides: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Return `names`, and the models that `overrides` has a table for or lists as `members`."""
    member_lists = (table.get("members") for table in overrides.values())
    members = [str(name) for names in member_lists if isinstance(names, list | tuple) for name in names]
    return [*names, *overrides, *members]


def check_installed(names: Iterable[str]) -> None:
    """Raise `InputError` if one of `names`, which come from a stored file, is a plug-in that is not installed."""
    for plugin in filter(None, map(find_plugin, names)):
        plugin.check_installed()


def get_model_class(name: str, is_trusted: bool = False) -> "type[Model[Any]]":
    """Import the class of the model `name`.

    A plug-in must be installed, unless `is_trusted` states that `name` comes from the user and not from a release.
    """
    if name in MODELS:
        module, attribute = MODELS[name].split(":")
        return getattr(import_module(module), attribute)
    if (plugin := find_plugin(name)) is None:
        raise InputError(format_unknown_name("model", name, list_model_names()))
    if not is_trusted:
        plugin.check_installed()
    return plugin.import_class()
