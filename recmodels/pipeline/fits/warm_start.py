"""Warm starts: selecting the earlier fit to initialize from, and reindexing its arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from recmodels.data.histories import UNKNOWN, Arrays
from recmodels.data.log import Ids, Log, find_indices
from recmodels.lake.artifacts import Artifact, Lake, get_code_version
from recmodels.lake.files import hash_json
from recmodels.models.storage import SavedModel
from recmodels.pipeline.fits.plan import ModelSpec
from recmodels.settings import Settings

FitRecord = dict[str, Any]
"""A fit in a release manifest: the artifact keys `fit` and `log`, the log's digest `data`, the hash
`lineage`, and `start`, which is the record of its own warm start or None."""


@dataclass(frozen=True)
class WarmStart:
    """An earlier fit and its training log."""

    fit: Artifact
    log: Artifact
    fit_record: FitRecord

    @classmethod
    def from_record(cls, lake: Lake, fit_record: FitRecord) -> "WarmStart | None":
        """Return None if an artifact of `fit_record` is missing from `lake` or corrupt."""
        fit, log_parent = lake.find_artifact(fit_record["fit"]), lake.find_artifact(fit_record["log"])
        if fit is None or log_parent is None:
            return None
        log = log_parent / ("train" if log_parent.stage == "split" else "log")
        return cls(fit, log, fit_record) if log.digest == fit_record["data"] else None

    def has_trained_on(self, holdout: Artifact) -> bool:
        """Whether the training log contains any event of the log `holdout`."""
        train = Log.load(self.log.directory)
        events = Log.load(holdout.directory).reindex_events(train.ids)
        columns = [name for name in ("user", "item", "time") if name in events and name in train.events]
        return not events.join(train.events, on=columns, how="semi").is_empty()

    def load_state(self, ids: Ids) -> Arrays:
        """Return the fit's arrays, reindexed to `ids`."""
        return reindex_state(SavedModel(self.fit.directory).load_state(), Ids.load(self.log.directory), ids)


def select_warm_starts(
    settings: Settings, spec: ModelSpec, log: Artifact, previous_fit: FitRecord | None
) -> list[FitRecord]:
    """Return at most one record: `previous_fit` or, if that was trained on `log` itself, its own warm start."""
    if not previous_fit or previous_fit["lineage"] != hash_lineage(settings, spec):
        return []
    fit_record = previous_fit["start"] if previous_fit["data"] == log.digest else previous_fit
    return [fit_record] if fit_record else []


def hash_lineage(settings: Settings, spec: ModelSpec) -> str:
    """Return the hash of the settings and the code version that a fit must share with its warm start."""
    run_settings = settings.model_dump(mode="json", include={"seed", "split", "edges"})
    data_settings = settings.data.model_dump(mode="json", exclude={"since", "before"})
    return hash_json(
        [
            spec.name,
            spec.plugin,
            spec.settings,
            run_settings,
            data_settings,
            settings.lists.keep_seen,
            get_code_version(),
        ]
    )


def reindex_state(state: Arrays, old_ids: Ids, new_ids: Ids) -> Arrays:
    """Reorder the float arrays `user_*` and `item_*` that have a row per id to `new_ids`. New rows are NaN."""
    old_indices = {
        "user": find_indices(new_ids.users, old_ids.users),
        "item": find_indices(new_ids.items, old_ids.items),
    }
    old_counts = {"user": len(old_ids.users), "item": len(old_ids.items)}
    result = dict(state)
    for name, array in state.items():
        entity = name.partition("_")[0]
        if array.dtype.kind == "f" and array.shape[:1] == (old_counts.get(entity),):
            result[name] = array[old_indices[entity]]
            result[name][old_indices[entity] == UNKNOWN] = np.nan
    return result
