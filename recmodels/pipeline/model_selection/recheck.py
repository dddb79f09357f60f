"""Which models a default run fits: all of them in a recheck, and otherwise those that the last one selected."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from recmodels.evaluation.leaderboard import Row, build_leaderboard_rows
from recmodels.evaluation.results import Result
from recmodels.lake.artifacts import Artifact
from recmodels.lake.files import hash_json
from recmodels.pipeline.fits.plan import ModelSpec, flatten_specs
from recmodels.pipeline.fits.train import FittedModel
from recmodels.pipeline.run import Run

RECHECK_INTERVAL = 7
"""The releases from one recheck to the next."""
MAX_GROWTH = 1.5
"""A train part that has this many times more events than in the last recheck is rechecked early."""


def select_inherited_settings(fitted: FittedModel) -> dict[str, Any]:
    """The settings that `fitted` selected and that a later fit keeps, instead of selecting them again."""
    return {
        key: value
        for key, value in fitted.artifact.facts["chosen"].items()
        if key not in ("epochs", "members")
    }


@dataclass(frozen=True)
class RecheckState:
    """The outcome of the last recheck, which each release stores in its manifest."""

    key: str
    """A hash of the settings and the code that the outcome depends on."""
    data: str
    """The digest of this run's split."""
    event_count: int
    """The size of the train part in the last recheck."""
    age: int = 0
    """The releases since the last recheck. 0 is a recheck."""
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The selected settings of each model that is fitted until the next recheck."""
    rows: list[Row] = field(default_factory=list)
    """The leaderboard rows of the other models."""

    @classmethod
    def from_live_release(cls, run: Run, split: Artifact, contenders: Sequence[ModelSpec]) -> Self:
        """The state of this run. An unchanged split gets the live release's own, so that its fits are cached."""
        settings, event_count = run.settings, split.facts["events"]["train"]
        included = {"k", "horizon", "schedule", "seed", "split", "edges", "lists", "budget_minutes"}
        run_settings = settings.model_dump(mode="json", include=included)
        key = hash_json([[spec.key for spec in contenders], run_settings, run.code_version])
        recheck = cls(key, split.digest, event_count)
        live = run.dataset.get_live_release()
        stored = (
            live.manifest.get("recheck_state") if live and settings.warm_start and not settings.test else None
        )
        if not stored or stored["key"] != key or event_count > MAX_GROWTH * stored["event_count"]:
            return recheck
        age = (stored["age"] + (stored["data"] != split.digest)) % RECHECK_INTERVAL
        return cls(**stored | {"data": split.digest, "age": age}) if age else recheck

    @property
    def is_recheck(self) -> bool:
        return self.age == 0

    def select_specs(self, specs: Sequence[ModelSpec]) -> list[ModelSpec]:
        """The `specs` that this run fits, with their members narrowed likewise."""
        if self.is_recheck:
            return list(specs)
        return [spec.select_members(self.settings) for spec in specs if spec.name in self.settings]

    def record_outcome(
        self, fits: Sequence[FittedModel], results: Sequence[Result], winner: ModelSpec
    ) -> Self:
        """The recheck state for the manifest. A recheck retains `winner`, the selected members and the baselines."""
        if not self.is_recheck:
            return self
        blends = [fitted.spec for fitted in fits if fitted.members]
        retained_names = {spec.name for spec in flatten_specs([winner, *blends])} | {"popular", "trending"}
        settings = {
            fit.spec.name: select_inherited_settings(fit) for fit in fits if fit.spec.name in retained_names
        }
        settings["trending"] = {}  # the gate's baseline selects its half-life in every run
        rows = [row for row in build_leaderboard_rows(results) if row["model"] not in retained_names]
        return type(self)(self.key, self.data, self.event_count, 0, settings, rows)
