"""The order in which feature stages and fits are built."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from typing import Any

from recmodels.lake.artifacts import Artifact
from recmodels.lake.files import hash_json
from recmodels.pipeline.fits.features import build_features, extract_text
from recmodels.pipeline.fits.plan import ModelSpec, flatten_specs
from recmodels.pipeline.fits.train import FitInputs, FittedModel, train_model
from recmodels.pipeline.ingestion.ingest import read_catalogue
from recmodels.pipeline.run import Run
from recmodels.pipeline.stages import FEATURE_STAGES, Stage, is_included


@dataclass
class FitScheduler:
    """Builds each distinct feature artifact and fit of `log` once, in dependency order."""

    run: Run
    catalogue: Artifact
    log: Artifact
    build_base_inputs: Callable[[ModelSpec], FitInputs]
    """Returns a model's inputs without features and members."""
    is_refit: bool = False
    label_suffix: str = ""
    features: dict[str, Artifact] = field(default_factory=dict)
    fits: dict[str, FittedModel] = field(default_factory=dict)

    def fit_specs(self, specs: Sequence[ModelSpec], until: Stage) -> list[FittedModel]:
        pending = {spec.key: spec for spec in flatten_specs(specs) if spec.key not in self.fits}
        if self.run.device == "cuda" and not self.run.settings.cluster and is_included("train", until):
            self._overlap_host_stages(list(pending.values()))
        self._build_feature_stages(list(pending.values()), until)
        if not is_included("train", until):
            return []
        self._train_models([spec for spec in pending.values() if spec.key not in self.fits])
        return [self.fits[spec.key] for spec in specs]

    def _overlap_host_stages(self, specs: list[ModelSpec]) -> None:
        """Fit the models that need no slow CPU stage on the GPU, while a thread builds those stages for the others."""
        waiting = [
            spec
            for spec in specs
            if any(FEATURE_STAGES[name].is_slow_on_host for name in spec.feature_stages)
        ]
        with ThreadPoolExecutor(1) as pool:
            # The context carries the executor's current flow run.
            future = pool.submit(copy_context().run, self._build_feature_stages, waiting, "train")
            self._train_models([spec for spec in specs if spec not in waiting and not spec.members])
            future.result()

    def _build_feature_stages(self, specs: list[ModelSpec], until: Stage) -> None:
        for stage in FEATURE_STAGES:
            for spec in specs:
                if is_included(stage, until) and stage in self._list_feature_stages(spec):
                    self._get_or_build_features(stage, spec)

    def _train_models(self, specs: list[ModelSpec]) -> None:
        pending = {spec.key: spec for spec in specs}
        operation = "refit" if self.is_refit else "train"
        while pending:
            ready = [
                spec for spec in pending.values() if all(member.key in self.fits for member in spec.members)
            ]
            calls = [
                (
                    f"{operation} {spec.name}{self.label_suffix}",
                    (spec, self._build_inputs(spec), self.catalogue),
                )
                for spec in ready
            ]
            for spec, fitted in zip(ready, self.run.map_stage(train_model, calls), strict=True):
                self.fits[spec.key] = fitted
                del pending[spec.key]

    def _list_feature_stages(self, spec: ModelSpec) -> list[str]:
        if self.build_base_inputs(spec).initial_fit:
            features = {
                name: settings
                for name, settings in spec.features.items()
                if not (name in FEATURE_STAGES and FEATURE_STAGES[name].only_initializes)
            }
            spec = replace(spec, features=features)
        return spec.feature_stages

    def _build_inputs(self, spec: ModelSpec) -> FitInputs:
        features = {
            stage: self._get_or_build_features(stage, spec) for stage in self._list_feature_stages(spec)
        }
        if "categories" in spec.features and read_catalogue(self.catalogue)["category"].count():
            features["categories"] = self.catalogue
        if "text" in spec.features and (text := extract_text(self.run, self.catalogue)).facts["item_count"]:
            features["text"] = text
        members = tuple(self.fits[member.key] for member in spec.members)
        return replace(self.build_base_inputs(spec), features=features, members=members)

    def _get_or_build_features(self, name: str, spec: ModelSpec) -> Artifact:
        stage = FEATURE_STAGES[name]
        parent = self._get_or_build_features(stage.parent, spec) if stage.parent else None
        settings = self._get_feature_settings(name, spec)
        key = hash_json([name, parent.digest if parent else None, settings])
        if key not in self.features:
            label = f"{name} (all events)" if self.is_refit else name
            calls = [(label, (name, self.log, parent, settings))]
            (self.features[key],) = self.run.map_stage(build_features, calls, stage.uses_device)
        return self.features[key]

    def _get_feature_settings(self, name: str, spec: ModelSpec) -> dict[str, Any]:
        """Return the model's settings for the stage `name`, or else the run's settings table of that name."""
        return spec.features.get(name) or self.run.settings.model_dump(include={name}).get(name, {})
