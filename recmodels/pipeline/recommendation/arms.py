"""The arms of an experiment as runs: each has its own settings, and sees its own part of earlier releases."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from recmodels.errors import InputError
from recmodels.experiments.settings import ArmSettings
from recmodels.lake.releases import Dataset, Release
from recmodels.models.registry import MODELS
from recmodels.options import merge_tables
from recmodels.pipeline.fits.plan import plan_models
from recmodels.pipeline.recommendation.scenarios import ScenarioEvaluations
from recmodels.pipeline.run import Arguments, R, Run
from recmodels.serving.bundle import get_arm_directory
from recmodels.settings import Settings

ARM_KEYS = ("models", "budget_minutes", "k", "seed", "warm_start", "edges", "lists", "scenarios")
"""The settings that a challenger can override, besides the models' tables. All arms share the data."""
SHARED_LIST_KEYS = ("type", "output", "publish_column", "expiry_column", "active_days")
"""The keys of `lists` and of a scenario that a challenger cannot override."""


@dataclass(frozen=True)
class ArmRelease(Release):
    """One arm of the release `root`, as a release. If `root` lacks that arm, it is the arm `control`."""

    root: Release
    arm_name: str
    arm: ArmSettings

    @classmethod
    def from_release(cls, root: Release, arm_name: str, arm: ArmSettings) -> "ArmRelease":
        has_arm = root.manifest.get("arms", {}).get(arm_name, {}).get("digest") == arm.digest
        return cls(
            get_arm_directory(root.directory, arm_name) if has_arm else root.directory, root, arm_name, arm
        )

    @property
    def has_arm(self) -> bool:
        return self.directory != self.root.directory

    @property
    def name(self) -> str:
        return self.root.name

    @property
    def source(self) -> Release:
        return self.from_release(self.root.source, self.arm_name, self.arm)

    @property
    def previous(self) -> Release | None:
        return self.root.previous and self.from_release(self.root.previous, self.arm_name, self.arm)

    @property
    def manifest(self) -> dict[str, Any]:
        manifest = self.root.manifest
        if not self.has_arm or not manifest:
            return manifest
        # The verdict lists an arm's check only where it differs from that of `control`. The first match counts.
        prefix, checks = format_check_prefix(self.arm_name), manifest["gate"]["checks"]
        arm_checks = [
            check | {"name": check["name"].removeprefix(prefix)}
            for check in checks
            if check["name"].startswith(prefix)
        ]
        return manifest | manifest["arms"][self.arm_name] | {"gate": {"checks": [*arm_checks, *checks]}}

    def list_corrupt_files(self) -> list[str]:
        return self.root.list_corrupt_files()


@dataclass(frozen=True)
class ArmDataset(Dataset):
    """A dataset whose live release is that of one arm, for its warm starts, rechecks and frequency caps."""

    arm_name: str
    arm: ArmSettings

    def get_live_release(self) -> Release | None:
        live = super().get_live_release()
        return live and ArmRelease.from_release(live, self.arm_name, self.arm)


@dataclass(frozen=True, kw_only=True)
class ArmRun(Run):
    arm_name: str
    arm: ArmSettings

    @cached_property
    def dataset(self) -> Dataset:
        return ArmDataset(self.settings.lake, self.settings.dataset, self.arm_name, self.arm)

    def call_stage(self, label: str, function: Callable[[Run, *Arguments], R], *arguments: *Arguments) -> R:
        return super().call_stage(f"{label} (arm {self.arm_name})", function, *arguments)

    def map_stage(
        self,
        function: Callable[..., R],
        labelled_arguments: Sequence[tuple[str, tuple[Any, ...]]],
        uses_device: bool = True,
    ) -> list[R]:
        calls = [(f"{label} (arm {self.arm_name})", arguments) for label, arguments in labelled_arguments]
        return super().map_stage(function, calls, uses_device)

    def select_winners(self, evaluations: ScenarioEvaluations) -> ScenarioEvaluations:
        """Return `evaluations`, in which each scenario's baseline wins if this is a baseline arm."""
        return _BaselineEvaluations(evaluations.artifacts) if self.arm.baseline else evaluations


class _BaselineEvaluations(ScenarioEvaluations):
    def is_baseline(self, name: str) -> bool:
        return True


def format_check_prefix(arm_name: str) -> str:
    return f"Arm {arm_name}, "


def plan_arm_runs(run: Run) -> list[ArmRun]:
    """Return a run for each arm besides `control`. Raises `InputError` for an invalid override."""
    experiment, arm_runs = run.settings.experiment, []
    if experiment and experiment.metric == "revenue" and run.settings.data.price in (None, "none"):
        raise InputError("experiment.metric: 'revenue' requires data.price, the column of unit prices")
    for name, arm in experiment.arms.items() if experiment else ():
        try:
            settings = _apply_overrides(
                run.settings, {"models": ["trending"]} if arm.baseline else arm.settings
            )
            shared_values = {field.name: getattr(run, field.name) for field in fields(Run)}
            arm_run = replace(ArmRun(**shared_values, arm_name=name, arm=arm), settings=settings)
            plan_models(arm_run, [], settings.by_model)
        except InputError as error:
            raise InputError(f"experiment.arms.{name}.settings: {error}") from None
        arm_runs.append(arm_run)
    return arm_runs


def _apply_overrides(settings: Settings, overrides: dict[str, Any]) -> Settings:
    """Return `settings` with `overrides`, without the experiment and the scenarios that are not keyed by user."""
    table = {key: value for key, value in settings.to_table().items() if key in (*ARM_KEYS, *MODELS, "keep")}
    specs = settings.scenario_specs
    table["scenarios"] = {
        name: {key: value for key, value in values.items() if key != "output"}
        for name, values in table.get("scenarios", {}).items()
        if specs[name].traits.key_column == "user_id"
    }
    for key in overrides.keys() - {*ARM_KEYS, *MODELS}:
        raise InputError(f"an arm cannot override '{key}', only {', '.join(ARM_KEYS)} and a model's settings")
    scenario_tables = overrides.get("scenarios")
    for name in (
        scenario_tables.keys() - table["scenarios"].keys() if isinstance(scenario_tables, dict) else ()
    ):
        raise InputError(f"scenarios.{name}: expected a configured scenario that is keyed by user_id")
    parsed = Settings.parse(merge_tables(table, overrides))
    for rules in (overrides.get("lists", {}), *overrides.get("scenarios", {}).values()):
        for key in rules.keys() & SHARED_LIST_KEYS:
            raise InputError(f"an arm cannot override '{key}', which all arms share")
    changes = {key: getattr(parsed, key) for key in (*ARM_KEYS, "by_model")}
    # The name is fixed first, since the outputs of the omitted scenarios can identify the dataset.
    return settings.model_copy(update=changes | {"experiment": None, "name": settings.dataset})
