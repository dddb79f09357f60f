"""The `split` stage."""

import shutil
from pathlib import Path
from typing import Any

from recmodels.data.feedback import select_positives
from recmodels.data.k_core import select_k_core
from recmodels.data.log import Log
from recmodels.data.settings import NO_COLUMN
from recmodels.data.split import split_log
from recmodels.errors import InputError
from recmodels.lake.artifacts import Artifact, Recipe
from recmodels.pipeline.run import Run, logger


def build_split(run: Run, log: Artifact, test_log: Artifact | None) -> Artifact:
    """Return an artifact with the subdirectories `train`, `validation` and `test`."""
    settings, seed, keep_seen = run.settings.split, run.settings.seed, run.settings.lists.keep_seen
    k_core, horizon_days = run.settings.data.k_core, run.settings.horizon_days
    has_sessions = run.settings.data.session not in (None, NO_COLUMN)

    def build_artifact(output_directory: Path) -> dict[str, Any]:
        test = Log.load(test_log.directory) if test_log else None
        parts = split_log(
            Log.load(log.directory), settings, seed, test, k_core, keep_seen, horizon_days, has_sessions
        )
        for name in ("train", "validation", "test"):
            getattr(parts, name).save(output_directory / name)
        return parts.facts

    parents = {"log": log} | ({"test": test_log} if test_log else {})
    artifact = run.get_or_build_artifact(
        Recipe("split", [settings, seed, k_core, keep_seen, horizon_days, has_sessions], parents),
        build_artifact,
    )
    if "fallback_from" in artifact.facts:
        logger.info("A time split holds out too few users, so the split is %s.", artifact.facts["kind"])
    return artifact


def select_refit_events(run: Run, log: Artifact) -> Artifact:
    """Return an artifact whose subdirectory `train` is the k-core of all positive events in `log`."""
    k_core = run.settings.data.k_core

    def build_artifact(output_directory: Path) -> dict[str, Any]:
        events = Log.load(log.directory)
        positives = select_positives(events)
        train = select_k_core(positives, k_core)
        if not len(train):
            cause = (
                f"outside data.k_core={k_core}"
                if len(positives)
                else "negative feedback, a return or cancelled"
            )
            raise InputError(f"{', '.join(run.settings.sources)}: no training events: every event is {cause}")
        if train is events:  # nothing was removed, and copying is faster than encoding
            (output_directory / "train").mkdir()
            for name in log.checksums:
                shutil.copyfile(log.directory / name, output_directory / "train" / name)
        else:
            train.save(output_directory / "train")
        return {}

    return run.get_or_build_artifact(Recipe("split", ["all events", k_core], {"log": log}), build_artifact)
