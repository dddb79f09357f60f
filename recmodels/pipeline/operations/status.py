"""`recmodels status`: the releases, and the metrics of their lists on later events."""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from recmodels.data.log import Log
from recmodels.errors import InputError
from recmodels.gate import format_live_performance, measure_live_performance
from recmodels.lake.artifacts import Lake
from recmodels.lake.cleanup import QUERY_RUN_ID
from recmodels.lake.privacy import restrict_lake
from recmodels.lake.releases import Dataset, Release
from recmodels.locations.urls import is_url
from recmodels.pipeline.ingestion.ingest import ingest_sources
from recmodels.pipeline.publishing.gate import load_live_release
from recmodels.pipeline.publishing.history import HISTORY_PAGE
from recmodels.pipeline.run import Run
from recmodels.settings import Settings


def format_status(settings: Settings) -> str:
    """Return the status of the dataset that `settings` name, or else of every dataset in the lake."""
    all_datasets = [] if settings.named_dataset else Dataset.list_readable(settings.lake)
    datasets = all_datasets or [Dataset.find_by_name(settings.lake, settings.named_dataset)]
    return "\n\n".join("\n".join(_format_dataset(dataset)) for dataset in datasets)


def _format_dataset(dataset: Dataset) -> list[str]:
    releases, live = dataset.list_releases()[::-1], dataset.get_live_release()
    intact_releases = [release for release in releases if release.is_intact()]
    lines = [f"Dataset {dataset.name} in {dataset.lake}"]
    for release in releases:
        description = _describe_release(release) if release in intact_releases else "corrupt"
        lines.append(f"  {'live' if release == live else '':4}  {release.name}  {description}")
    if live is None or live not in intact_releases:
        return [*lines, "No release is live: `recmodels run` publishes one."]
    # Directly after a run no event is newer than the live release, so the previous release is scored too.
    scored = [live, *(release for release in intact_releases if release.name == live.manifest["previous"])]
    try:
        log = read_current_log(dataset, Settings.from_published(dataset))
    except InputError as error:
        lines.append(f"The log cannot be read now, so the lists are not scored: {error}")
    else:
        for label, release in zip(("The live release", "The previous release"), scored, strict=False):
            performance = measure_live_performance(load_live_release(release), log)
            lines.append(f"{label}: {format_live_performance(performance)}")
    pages = {"Report": live.report, "History": dataset.reports / HISTORY_PAGE}
    return [*lines, *(f"{label}: {path}" for label, path in pages.items() if path.exists())]


def _describe_release(release: Release) -> str:
    manifest = release.manifest
    notes = {
        "not evaluated": not manifest["evaluated"],
        "forced past the gate": not manifest["gate"]["passed"],
        f"{release.source.name} with newer stock": release.source != release,
    }
    if scenario_names := manifest.get("settings", {}).get("scenarios"):
        notes[f"with the scenarios {' '.join(scenario_names)}"] = True
    return ", ".join([manifest["model"], *(note for note, applies in notes.items() if applies)])


def read_current_log(dataset: Dataset, settings: Settings) -> Log:
    """Ingest the sources of `settings`: in the lake if this account owns it and can write, else in a temporary lake."""
    if dataset.directory.stat().st_uid == os.geteuid():
        with suppress(OSError), Lake(dataset.lake).hold_shared_lock():
            restrict_lake(dataset, settings.list_input_files())
            return _ingest_log(settings)
    log_files = [*map(str, settings.list_input_files()), *filter(is_url, settings.sources)]
    with TemporaryDirectory() as lake:
        return _ingest_log(settings.model_copy(update={"lake": Path(lake), "sources": log_files}))


def _ingest_log(settings: Settings) -> Log:
    run = Run(settings, "cpu", id=QUERY_RUN_ID)
    source = run.call_stage("ingest", ingest_sources, settings.sources, settings.data, settings.test)
    return Log.load((source / "log").directory)
