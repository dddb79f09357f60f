"""Running a paper's experiments on one log. Every fit is cached in the lake, so an interrupted sweep resumes."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

from recmodels.errors import InputError, TrainingError
from recmodels.lake.files import replace_atomically
from recmodels.lake.privacy import restrict_lake
from recmodels.options import format_unknown_name
from recmodels.papers import results_document
from recmodels.papers.experiments import EXPERIMENTS, PAPER_K, Experiment, Paper
from recmodels.papers.measurement import measure_spec, plan_variant, split_for_experiment
from recmodels.papers.results import Row, Setup
from recmodels.pipeline.device import select_device
from recmodels.pipeline.executor import DIRECT_EXECUTOR, Executor
from recmodels.pipeline.model_selection.fitting import IngestedData, ingest_data
from recmodels.pipeline.run import Run
from recmodels.settings import Settings


def run_experiments(
    paper: Paper,
    settings: Settings,
    output_directory: Path | None = None,
    seeds: int = 3,
    only: Sequence[str] = (),
    executor: Executor = DIRECT_EXECUTOR,
    k: int = PAPER_K,
    baselines: Sequence[str] = (),
) -> str:
    """Run the experiments in `only`, or else all that are not opt-in, and return the Markdown results and their path.

    `k` is the list length of the metrics, and `baselines` replace the paper's in the comparisons.
    """
    experiments = _select_experiments(paper, only, baselines)
    input_files = settings.list_input_files()
    run = Run(settings, select_device(settings), executor=executor)
    with run.lake.hold_shared_lock():
        restrict_lake(run.dataset, input_files)
        ingested = ingest_data(run)
        setup = _build_setup(run, ingested, paper, seeds, k)
        tables = {
            key: _measure_experiment(run, ingested, setup, experiment, baselines)
            for key, experiment in experiments.items()
        }

    sections = results_document.build_sections(setup, tables)
    document = results_document.format_document(paper, sections)
    record = asdict(setup) | {"experiments": {key: list(map(asdict, rows)) for key, rows in tables.items()}}
    plots = [plot for section in sections for plot in section.plots]
    contents = {"results.md": document, "results.json": json.dumps(record, indent=1)}
    directory = output_directory or run.dataset.directory / "papers" / paper
    for file_name, content in (contents | {f"{plot.key}.svg": plot.svg for plot in plots}).items():
        with replace_atomically(directory / file_name) as temporary_path:
            temporary_path.write_text(content, "utf-8")
    text_sections = [replace(section, plots=[]) for section in sections]
    executor.show_markdown(paper, "Results", results_document.format_document(paper, text_sections))
    for plot in plots:
        executor.show_image(plot.key, plot.title, plot.uri)
    return f"{document}\nSaved as {directory / 'results.md'}"


def _select_experiments(paper: Paper, only: Sequence[str], baselines: Sequence[str]) -> dict[str, Experiment]:
    experiments = EXPERIMENTS[paper]
    if unknown_keys := sorted(set(only) - set(experiments)):
        raise InputError(format_unknown_name("experiment", unknown_keys[0], experiments))
    keys = only or [key for key, experiment in experiments.items() if not experiment.is_opt_in]
    comparison_keys = [key for key, experiment in experiments.items() if experiment.baselines]
    if baselines and set(keys).isdisjoint(comparison_keys):
        raise InputError(
            f"`models` sets the baselines of {', '.join(comparison_keys)}, but `only` selects {', '.join(keys)}"
        )
    return {key: experiments[key] for key in keys}


def _build_setup(run: Run, ingested: IngestedData, paper: Paper, seed_count: int, k: int) -> Setup:
    settings = run.settings
    split, refit_source = split_for_experiment(run, ingested)
    logs = {"sources": ingested.source} | ({"test": ingested.test_set} if ingested.test_set else {})
    return Setup(
        paper=paper,
        version=version("recmodels"),
        code_hash=run.code_version,
        device=run.device,
        files=[path.name for path in settings.list_source_files()],
        data_hashes={name: (artifact / "log").digest for name, artifact in logs.items()},
        counts=refit_source.facts,
        split=split.facts,
        settings=settings.model_dump(mode="json", include={"data", "split", "edges"}, exclude_defaults=True),
        overrides=settings.by_model,
        seeds=list(range(settings.seed, settings.seed + seed_count)),
        k=k,
    )


def _measure_experiment(
    run: Run, ingested: IngestedData, setup: Setup, experiment: Experiment, baselines: Sequence[str]
) -> list[Row]:
    """Return a row for each distinct variant; none if the experiment varies a split that `test` fixes."""
    if experiment.view == "shares" and run.settings.test:
        return []
    rows: dict[tuple[str, float | None], Row] = {}
    for label, variant in experiment.list_variants(baselines).items():
        spec = plan_variant(run, ingested, variant, run.settings.has_paper_preset(setup.paper))
        if (spec.key, variant.share) in rows:
            continue
        row = Row(label, variant, spec.settings)
        try:
            measurements = [
                measure_spec(run, ingested, spec, variant.share, seed, setup.k) for seed in setup.seeds
            ]
            row = replace(row, measurements=measurements)
        except TrainingError as error:
            if experiment.view != "readings":
                raise
            row = replace(row, error=str(error))  # that a reading diverges is a result
        rows[spec.key, variant.share] = row
    return list(rows.values())
