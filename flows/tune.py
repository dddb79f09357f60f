"""The flow `tune`."""

from typing import Annotated

from prefect import flow
from pydantic import Field

from recmodels.flows.recommend import Override, log_summary
from recmodels.pipeline.model_selection.tuning import tune_models
from recmodels.settings import DEFAULT_CONFIG, Settings
from recmodels.tasks.executor import create_executor
from recmodels.tasks.retention import FLOW_VERSION


@flow(name="tune", version=FLOW_VERSION, persist_result=False)
def tune(
    config: str | None = DEFAULT_CONFIG,
    sources: list[str] | None = None,
    name: str | None = None,
    lake: str | None = None,
    overrides: list[Override] | None = None,
    minutes: Annotated[float, Field(gt=0)] = 30,
    trials: Annotated[int, Field(ge=1)] = 100,
) -> str:
    """Search the models' settings on validation, and propose the improved values to the next run.

    Args:
        config: A TOML file of settings. Only recmodels.toml may be absent.
        sources: The log's files, directories, globs and URLs; replaces the config's sources.
        name: The dataset. By default its sources identify it.
        lake: The lake's directory.
        overrides: Any other settings, each as KEY=VALUE. A model's setting given here is not searched.
        minutes: The time budget; no trial starts after it.
        trials: The maximum number of trials per model and log, including earlier searches.
    """
    executor = create_executor()
    settings = Settings.load(config, overrides, sources=sources, name=name, lake=lake)
    return log_summary(tune_models(settings, minutes, trials, executor))
