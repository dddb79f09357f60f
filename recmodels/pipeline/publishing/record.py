"""A run's metrics, settings, data hash and versions: as JSON and CSV in the lake, and in MLflow."""

import json
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl

from recmodels.evaluation.results import SPLIT_PARTS, Result
from recmodels.evaluation.tracking import IDENTITY_KEYS, flatten_settings, log_to_mlflow
from recmodels.lake.access import apply_access_marker
from recmodels.lake.artifacts import VERSIONED_LIBRARIES
from recmodels.lake.files import replace_atomically
from recmodels.pipeline.model_selection.selection import ModelSelection
from recmodels.pipeline.recommendation.scenarios import ScenarioEvaluations
from recmodels.pipeline.run import Run, logger
from recmodels.scenarios.spec import MAIN
from recmodels.sinks.files import write_frame


def record_run(run: Run, selection: ModelSelection, evaluations: ScenarioEvaluations) -> None:
    """Write the record of an evaluated run. A failure of MLflow is a warning, because the lists do not need it."""
    if not selection.fits:
        return
    record = build_record(run, selection, evaluations)
    files = _write_files(run.dataset.reports / "metrics", record)
    if not run.settings.mlflow.is_enabled:
        return
    try:
        log_to_mlflow(run.settings.mlflow, record, files)
    except ImportError as error:
        logger.warning("mlflow: the run was not logged (%s); pip install 'recmodels[mlflow]'", error)
    except Exception as error:  # MLflow passes on the errors of its stores
        logger.warning("mlflow: the run was not logged (%s); its record is %s", error, files[0])


def build_record(run: Run, selection: ModelSelection, evaluations: ScenarioEvaluations) -> dict[str, Any]:
    metrics = list(_list_metrics(MAIN, selection.results, selection.winner.name))
    for name in run.settings.scenarios:
        if results := evaluations.load_results(name):
            metrics += _list_metrics(name, results, results[evaluations.is_baseline(name)].name)
    return {
        "run": run.id,
        "dataset": run.dataset.name,
        "model": selection.winner.name,
        "version": version("recmodels"),
        "code_hash": run.code_version,
        "data_hash": (selection.ingested.source / "log").digest,
        "split_hash": selection.split.digest,
        "libraries": {library: version(library) for library in VERSIONED_LIBRARIES},
        "device": run.device,
        "split": selection.split.facts,
        "settings": run.settings.model_dump(mode="json", exclude={"by_model"}),
        "models": {
            fitted.spec.name: {
                "settings": fitted.spec.settings | fitted.artifact.facts["chosen"],
                "plugin": fitted.spec.plugin,
            }
            for fitted in selection.fits
        },
        "metrics": metrics,
    }


def _list_metrics(scenario: str, results: Sequence[Result], winner: str) -> Iterator[dict[str, Any]]:
    for result in results:
        for part in SPLIT_PARTS:
            if quality := getattr(result, part):
                row = {
                    "scenario": scenario,
                    "model": result.name,
                    "is_selected": result.name == winner,
                    "part": part,
                }
                for k, values in quality.metrics.items():
                    yield row | {"k": k, "users": len(quality.users), "values": values}


def _write_files(directory: Path, record: dict[str, Any]) -> list[Path]:
    """Write `RUN.json`, `RUN.metrics.csv` and `RUN.settings.csv`, and return their paths."""
    directory.mkdir(parents=True, exist_ok=True)
    apply_access_marker(directory, directory.parent)
    identity = {key: pl.lit(record[key]) for key in IDENTITY_KEYS}
    settings = pl.DataFrame(list(flatten_settings(record).items()), ["setting", "value"], orient="row")
    tables = {"metrics": pl.DataFrame(record["metrics"]).unnest("values"), "settings": settings}
    paths = [directory / f"{record['run']}.{suffix}" for suffix in ("json", "metrics.csv", "settings.csv")]
    with replace_atomically(paths[0]) as temporary_path:
        temporary_path.write_text(json.dumps(record, indent=1))
    for path, table in zip(paths[1:], tables.values(), strict=True):
        with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            write_frame(table.with_columns(**identity), file, ".csv")
    apply_access_marker(directory, directory.parent)  # `directory` has no marker of its own for the new files
    return paths
