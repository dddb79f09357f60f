"""Resolution of model names and overrides to complete settings."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recmodels.errors import InputError, RecmodelsError
from recmodels.lake.artifacts import Artifact, Recipe
from recmodels.lake.files import hash_json
from recmodels.models.registry import find_plugin, get_model_class, list_configured_names
from recmodels.pipeline.fits.features import extract_text
from recmodels.pipeline.run import Run
from recmodels.pipeline.stages import FEATURE_STAGES

if TYPE_CHECKING:
    from recmodels.ranking.model import Model


@dataclass(frozen=True)
class ModelSpec:
    """A model's resolved settings as JSON values, which a cached run reads without importing torch."""

    name: str
    settings: dict[str, Any]
    features: dict[str, Any]
    """The settings of each feature that the model reads."""
    members: tuple["ModelSpec", ...]
    supports_warm_start: bool
    plugin: dict[str, Any] | None = None
    """The result of `Plugin.describe`, with the hash of the source; None for a built-in model."""

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "ModelSpec":
        members = tuple(cls.from_dict(member) for member in values["parts"])
        name, plugin = values["name"], values.get("plugin")
        return cls(name, values["settings"], values["features"], members, values["warm_starts"], plugin)

    def to_dict(self) -> dict[str, Any]:
        """Return the spec as JSON values. The keys are fixed, because releases store a hash of the result."""
        return {
            "name": self.name,
            "settings": self.settings,
            "features": self.features,
            "parts": [member.to_dict() for member in self.members],
            "warm_starts": self.supports_warm_start,
            **({"plugin": self.plugin} if self.plugin else {}),
        }

    def load_class(self, run: Run) -> "type[Model[Any]]":
        """Import the model's class. A plug-in must have the source that `run` was planned with."""
        if self.plugin and (_describe_plugin(run, self.name) or {}).get("source") != self.plugin["source"]:
            raise RecmodelsError(
                f"model {self.name}: the plug-in is missing, or its source differs from that at the start of the "
                "run; on a cluster, install the same version on every worker and restart the workers"
            )
        return get_model_class(self.name, is_trusted=True)

    def select_members(self, names: Collection[str]) -> "ModelSpec":
        """Return the spec with only those of its members that are in `names`."""
        members = tuple(member for member in self.members if member.name in names)
        if len(members) == len(self.members):
            return self
        settings = self.settings | {"members": [member.name for member in members]}
        return replace(self, settings=settings, members=members)

    @cached_property
    def key(self) -> str:
        return hash_json(self.to_dict())

    @property
    def feature_stages(self) -> list[str]:
        """The feature stages that the model reads and their ancestors, in execution order."""
        required = set(self.features)
        for name, stage in reversed(FEATURE_STAGES.items()):
            if name in required and stage.parent:
                required.add(stage.parent)
        return [name for name in FEATURE_STAGES if name in required]


def flatten_specs(specs: Iterable[ModelSpec]) -> list[ModelSpec]:
    """Return `specs` and all their members in post-order: each model follows its members."""
    return [flattened for spec in specs for flattened in (*flatten_specs(spec.members), spec)]


def plan_models(
    run: Run,
    names: Sequence[str],
    overrides: Mapping[str, Mapping[str, Any]],
    catalogue: Artifact | None = None,
) -> list[ModelSpec]:
    """Return the spec of each model in `names`. Every model table of the settings is validated, even if unused.

    The plug-ins in the setting `models` join the blend's default members, and so does `content` if `catalogue` has
    text. If it has none, `content` is an error.
    """
    has_text = catalogue is not None and extract_text(run, catalogue).facts["item_count"] > 0
    plugin_names = list(filter(find_plugin, run.settings.models))
    added_members = ["content", *plugin_names] if has_text else plugin_names
    configured_names = list_configured_names(run.settings.models, run.settings.by_model)
    planned_names = [*names, *plugin_names, *(name for name in run.settings.by_model if name in overrides)]

    def resolve_spec(name: str, ancestors: tuple[str, ...] = ()) -> ModelSpec:
        if name in ancestors:
            raise InputError(
                f"{ancestors[-1]}.members: circular membership {' -> '.join((*ancestors, name))}"
            )
        model_class = get_model_class(name, is_trusted=name in configured_names)
        settings = model_class.Settings.from_overrides(name, overrides.get(name, {}))
        if name == "blend" and "members" not in settings.model_fields_set:
            member_names = dict.fromkeys([*settings.get_member_names(), *added_members])
            settings = settings.model_copy(update={"members": tuple(member_names)})
        members = tuple(resolve_spec(member, (*ancestors, name)) for member in settings.get_member_names())
        features = dict(settings.get_feature_settings())
        plugin = _describe_plugin(run, name)
        return ModelSpec(
            name, settings.model_dump(), features, members, model_class.supports_warm_start, plugin
        )

    def build_artifact(output_directory: Path) -> dict[str, Any]:
        return {name: resolve_spec(name).to_dict() for name in planned_names}

    recipe = Recipe("plan", [planned_names, overrides, added_members, configured_names])
    artifact = run.get_or_build_artifact(recipe, build_artifact)
    # Only the plan knows all plug-ins, so their sources cannot be in its key.
    planned_specs = flatten_specs(map(ModelSpec.from_dict, artifact.facts.values()))
    if artifact.cached and any(spec.plugin != _describe_plugin(run, spec.name) for spec in planned_specs):
        artifact = replace(run, rerun=("plan",)).get_or_build_artifact(recipe, build_artifact)
    specs = [ModelSpec.from_dict(artifact.facts[name]) for name in names]
    if catalogue and not has_text and any(spec.name == "content" for spec in flatten_specs(specs)):
        raise InputError(
            "the model content needs the items' text, and no item has any: set data.catalogue to a table with "
            "titles, categories or descriptions"
        )
    return specs


def _describe_plugin(run: Run, name: str) -> dict[str, Any] | None:
    """Code without a source hash, as in a notebook, gets the id of `run`, so no other run reuses its fits."""
    plugin = find_plugin(name)
    return plugin.describe(default_source=f"run {run.id}") if plugin else None
