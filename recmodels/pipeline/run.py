"""The context that every stage function receives."""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

from recmodels.errors import RecmodelsError
from recmodels.lake.artifacts import Artifact, Lake, Recipe, get_code_version
from recmodels.lake.journal import Journal
from recmodels.lake.releases import Dataset
from recmodels.numerics.memory import prefer_huge_pages, retain_freed_memory, translate_memory_errors
from recmodels.numerics.threads import limit_spin_waits, limit_threads_to_cpu_quota
from recmodels.pipeline.executor import DIRECT_EXECUTOR, Executor, StageCall
from recmodels.pipeline.stages import Stage
from recmodels.settings import Settings

R = TypeVar("R")
Arguments = TypeVarTuple("Arguments")

logger = logging.getLogger("recmodels")


@dataclass(frozen=True)
class Run:
    """The settings, device and executor of one pipeline run."""

    settings: Settings
    device: str
    rerun: tuple[Stage, ...] = ()
    """The stages that are recomputed even if the lake has their artifacts."""
    executor: Executor = DIRECT_EXECUTOR
    id: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}")
    code_version: str = field(default_factory=get_code_version)

    @property
    def lake(self) -> Lake:
        return Lake(self.settings.lake)

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset(self.settings.lake, self.settings.dataset)

    @property
    def journal(self) -> Journal:
        return Journal(self.dataset.journals / self.id)

    def call_stage(self, label: str, function: Callable[["Run", *Arguments], R], *arguments: *Arguments) -> R:
        """Return `function(run, *arguments)`, which the executor computes in this process under `label`."""
        return self.executor.execute_call(StageCall(label, function, (self, *arguments)))

    def map_stage(
        self,
        function: Callable[..., R],
        labelled_arguments: Sequence[tuple[str, tuple[Any, ...]]],
        uses_device: bool = True,
    ) -> list[R]:
        """Return `function(run, *arguments)` for each (label, arguments). A cluster may run them in parallel."""
        calls = [StageCall(label, function, (self, *arguments)) for label, arguments in labelled_arguments]
        requires_gpu = uses_device and self.device == "cuda"
        return self.executor.execute_batch(calls, self.settings.cluster, requires_gpu)

    def get_or_build_artifact(
        self, recipe: Recipe, build_artifact: Callable[[Path], dict[str, Any]]
    ) -> Artifact:
        """Return the artifact of `recipe`. On a cache miss, `build_artifact` writes it and returns its facts."""
        if self.code_version != get_code_version():
            raise RecmodelsError(
                f"cluster: a worker has code version {get_code_version()}, expected {self.code_version}; "
                "install the same versions of recmodels and its libraries on every worker"
            )
        # Recorded before the build, so that clean-up keeps the checkpoint of a killed fit.
        self.journal.record_key(recipe.key)
        if self.executor.owns_process:
            limit_threads_to_cpu_quota()
            limit_spin_waits()
            prefer_huge_pages()

        def build_on_cache_miss(output_directory: Path) -> dict[str, Any]:
            self.executor.prepare_build(self.journal)
            with retain_freed_memory() if self.executor.owns_process else nullcontext():
                return build_artifact(output_directory)

        with translate_memory_errors(recipe.stage):
            artifact = self.lake.get_or_build(recipe, build_on_cache_miss, force=recipe.stage in self.rerun)
        self.journal.record_artifact(artifact)
        return artifact
