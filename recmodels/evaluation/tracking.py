"""The export of a run's metrics, settings and versions to MLflow, which is an optional dependency."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import field_validator

from recmodels.options import Options

IDENTITY_KEYS = ("run", "dataset", "version", "code_hash", "data_hash", "split_hash")
"""The keys of a record that identify the run, its code and its data."""
MAX_PARAMETER_LENGTH = 500
"""Older servers refuse a longer value. The attached JSON file has the complete one."""


class MlflowSettings(Options):
    experiment: str | None = None
    """The MLflow experiment to which each run is logged. By default nothing is logged."""
    uri: str | None = None
    """The tracking server or database. The default is MLflow's own, from `MLFLOW_TRACKING_URI`."""

    @field_validator("uri")
    @classmethod
    def _reject_password(cls, uri: str | None) -> str | None:
        if uri and urlsplit(uri).password:
            raise ValueError(
                "releases store this setting, so put a URI with a password in MLFLOW_TRACKING_URI"
            )
        return uri

    @property
    def is_enabled(self) -> bool:
        return bool(self.experiment or self.uri)


def log_to_mlflow(settings: MlflowSettings, record: Mapping[str, Any], files: Sequence[Path]) -> None:
    """Log `record` as one MLflow run with the artifacts `files`. MLflow's active run is neither used nor changed."""
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client, name = MlflowClient(settings.uri), settings.experiment or "recmodels"
    experiment = client.get_experiment_by_name(name)
    experiment_id = experiment.experiment_id if experiment else client.create_experiment(name)
    tags = {f"recmodels.{key}": record[key] for key in ("model", *IDENTITY_KEYS)}
    run = client.create_run(experiment_id, tags=tags, run_name=record["run"]).info
    values: dict[str, float] = {}
    for row in record["metrics"]:
        # Without a prefix, runs with different winners share a column in MLflow's table.
        is_main_winner = row["is_selected"] and row["scenario"] == record["metrics"][0]["scenario"]
        for prefix in (f"{row['scenario']}/{row['model']}/", *([""] if is_main_winner else [])):
            values |= {
                f"{prefix}{row['part']}_{key}_at_{row['k']}": value for key, value in row["values"].items()
            }
    try:
        client.log_batch(
            run.run_id,
            [Metric(_format_key(key), value, run.start_time, 0) for key, value in values.items()],
            [
                Param(_format_key(key), value[:MAX_PARAMETER_LENGTH])
                for key, value in flatten_settings(record).items()
            ],
        )
        for file in files:
            client.log_artifact(run.run_id, str(file))
    except Exception:
        client.set_terminated(run.run_id, "FAILED")
        raise
    client.set_terminated(run.run_id)


def flatten_settings(record: Mapping[str, Any]) -> dict[str, str]:
    """Return the run's and the models' settings in `record` as the keys and values of `KEY=VALUE` overrides."""
    model_settings = {name: entry["settings"] for name, entry in record["models"].items()}
    return dict(_flatten_table(record["settings"] | model_settings))


def _flatten_table(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten_table(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value if isinstance(value, str) else json.dumps(value)


def _format_key(key: str) -> str:
    """Replace the characters that MLflow refuses in a name."""
    return re.sub(r"[^\w./ -]", "_", key)
