"""The flows `recommend`, `rollback` and `clean`. Parameters are flat, because Prefect does not merge nested values."""

from typing import TYPE_CHECKING, Annotated, Literal

from prefect import flow, get_run_logger
from pydantic import Field

from recmodels.models.registry import MODELS
from recmodels.pipeline.graph import run_pipeline
from recmodels.pipeline.operations import maintenance
from recmodels.pipeline.stages import Stage
from recmodels.settings import Settings
from recmodels.tasks.executor import create_executor
from recmodels.tasks.logs import has_run_context
from recmodels.tasks.retention import FLOW_VERSION, delete_old_flow_runs

NIGHTLY_STALE_DAYS = 14
Override = Annotated[str, Field(pattern=r"^[^=]+=")]
if TYPE_CHECKING:
    ModelName = str
else:
    ModelName = Literal[tuple(MODELS)]  # the UI lists its values; `overrides` takes any other model


@flow(name="recommend", version=FLOW_VERSION, persist_result=False)
def recommend(
    config: str | None = None,
    sources: list[str] | None = None,
    output: str | None = None,
    name: str | None = None,
    lake: str | None = None,
    overrides: list[Override] | None = None,
    rerun: list[Stage] | None = None,
    until: Stage | None = None,
    force: bool = False,
    like_last_run: bool = False,
    expect_new_data: bool = False,
    k: Annotated[int, Field(ge=1)] | None = None,
    models: list[ModelName] | None = None,
) -> str:
    """Turn an event log into evaluated top-N lists, and publish them if they pass the gate.

    Args:
        config: A TOML file of settings. Only recmodels.toml may be absent.
        sources: The log's files, directories, globs and URLs; replaces the config's sources.
        output: A Parquet, CSV or JSON Lines file for the lists, or the URL of a database, Redis or an object.
        name: The dataset. By default its output or its sources identify it.
        lake: The lake's directory.
        overrides: Any other settings, each as KEY=VALUE, like biinfgcn.layers=4.
        rerun: Stages to recompute even if cached. Later stages are recomputed if the result changes.
        until: Stop after this stage.
        force: Publish even if the gate blocks.
        like_last_run: Start from the live release's settings. The config only identifies the dataset.
        expect_new_data: Fail if the log has not changed for stale_days (14 unless set).
        k: The length of a list; replaces the config's.
        models: The models to select from; replaces the config's. By default, blend and its members.
    """
    executor = create_executor()
    base = {"stale_days": NIGHTLY_STALE_DAYS} if expect_new_data else {}
    arguments = {"sources": sources, "output": output, "k": k, "models": models}
    settings = Settings.load(config, overrides, base, **arguments, name=name, lake=lake)
    if like_last_run:
        settings = settings.select_rerun_settings(overrides, **arguments)
    if has_run_context():
        delete_old_flow_runs(settings.keep.flow_run_days)
    return log_summary(run_pipeline(settings, rerun or (), until, force, executor).summary)


@flow(name="rollback", persist_result=False)
def rollback(
    config: str | None = None,
    name: str | None = None,
    lake: str | None = None,
    to: str | None = None,
) -> str:
    """Make an earlier release live again, and restore the outputs.

    Args:
        config: A TOML file of settings, which identifies the lake and the dataset.
        name: The dataset, if the lake has several.
        lake: The lake's directory.
        to: A release's name or number. By default, the previously live release.
    """
    return log_summary(maintenance.roll_back_dataset(Settings.load(config, name=name, lake=lake), to))


@flow(name="clean", persist_result=False)
def clean(
    config: str | None = None,
    lake: str | None = None,
    keep: Annotated[int, Field(ge=1)] | None = None,
) -> str:
    """Remove old releases and the artifacts that no recent run used. It waits for running flows.

    Args:
        config: A TOML file of settings, which identifies the lake.
        lake: The lake's directory.
        keep: The number of releases to keep. By default, the setting keep.releases.
    """
    return log_summary(maintenance.clean_lake(Settings.load(config, lake=lake), keep))


def log_summary(summary: str) -> str:
    get_run_logger().info("\n%s", summary)
    return summary
