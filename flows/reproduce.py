"""The flow `reproduce`."""

from pathlib import Path
from typing import Annotated

from prefect import flow
from pydantic import Field

from recmodels.flows.recommend import Override, log_summary
from recmodels.papers.experiments import PAPER_K, SPLIT_SETTINGS, Paper
from recmodels.papers.reproduction import run_experiments
from recmodels.settings import DEFAULT_CONFIG, Settings, parse_overrides
from recmodels.tasks.executor import create_executor


@flow(name="reproduce", persist_result=False)
def reproduce(
    paper: Paper = "biinfgcn",
    config: str | None = DEFAULT_CONFIG,
    sources: list[str] | None = None,
    output: str | None = None,
    name: str | None = None,
    lake: str | None = None,
    overrides: list[Override] | None = None,
    seeds: Annotated[int, Field(ge=1)] = 3,
    only: list[str] | None = None,
) -> str:
    """Run a paper's experiments on a log, and write their tables and plots.

    Args:
        paper: The paper whose experiments are run.
        config: A TOML file of settings. Only recmodels.toml may be absent.
        sources: The log's files, directories and globs; replaces the config's sources.
        output: The directory for the tables and plots. By default, a directory in the lake.
        name: The dataset. By default its sources identify it.
        lake: The lake's directory.
        overrides: Any other settings, each as KEY=VALUE, like test=test.csv. `k` sets the list length
            of the metrics, and `models` the baselines.
        seeds: The number of seeds per variant.
        only: The experiments to run. By default, all but `published` and `readings`.
    """
    executor = create_executor()
    base = {"split": SPLIT_SETTINGS[paper], "data": {"negative_feedback": False}}
    settings = Settings.load(config, overrides, base, sources=sources, name=name, lake=lake)
    output_directory = Path(output) if output else None
    # A config's `k` and `models` describe the published lists, so only those of this invocation apply.
    given_keys = parse_overrides(overrides or ())
    k = settings.k if "k" in given_keys else PAPER_K
    baselines = settings.models if "models" in given_keys else ()
    return log_summary(
        run_experiments(paper, settings, output_directory, seeds, only or (), executor, k, baselines)
    )
