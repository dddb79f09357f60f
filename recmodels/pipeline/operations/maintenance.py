"""Rollback and clean-up. Neither needs a Prefect server."""

from contextlib import AbstractContextManager
from pathlib import Path

from recmodels.errors import InputError, RecmodelsError
from recmodels.lake import cleanup
from recmodels.lake.artifacts import Lake
from recmodels.lake.cleanup import KeepSettings
from recmodels.lake.files import hold_lock
from recmodels.lake.published import read_published_settings
from recmodels.lake.releases import Dataset, Release
from recmodels.pipeline.operations.erasure import hold_erased_lake
from recmodels.pipeline.outputs.output import select_restored_outputs, stage_outputs
from recmodels.pipeline.outputs.sinks import update_sinks
from recmodels.pipeline.publishing.history import record_rollback, update_history
from recmodels.pipeline.publishing.stock import describe_refresh, refresh_stock
from recmodels.serving.bundle import Bundle
from recmodels.settings import Settings
from recmodels.sinks.destinations import check_not_input
from recmodels.sinks.record import SinkRecord


def roll_back_dataset(settings: Settings, to: str | None = None) -> str:
    """Make the release `to` (by default, the previous release) live, restore the outputs, and return a summary."""
    dataset = Dataset.find_by_name(settings.lake, settings.named_dataset)
    outputs: dict[Path, str] = {}

    def stage_restored_outputs(target: Release) -> AbstractContextManager[None]:
        outputs.update(select_restored_outputs(dataset, settings.configured_outputs, target))
        for output in outputs:
            check_not_input(output, settings.input_patterns, dataset.lake)
        return stage_outputs(dataset, target, outputs)

    with hold_erased_lake(dataset):
        sink_targets = settings.sink_targets
        replaced, published_settings = dataset.get_live_release(), read_published_settings(dataset)
        release = dataset.roll_back_release(to, stage_restored_outputs)
        lines = [f"Release {release.name} of {dataset.name} is live again."]
        try:
            if not settings.data.catalogue:
                settings = Settings.load(base=published_settings)
            lines += _restore_stock(dataset, settings, replaced)
        except (RecmodelsError, OSError) as error:
            lines.append(f"Stock was not refreshed: {error}")
        record_rollback(dataset)
        if sink_targets:
            with hold_lock(dataset.lock):
                SinkRecord.read(dataset).activate_targets(sink_targets)
        sink_lines = update_sinks(dataset, include_former=True)
    live = dataset.get_live_release() or release
    return "\n".join([*lines, *(f"Lists: {path}" for path in outputs or [live.lists]), *sink_lines])


def _restore_stock(dataset: Dataset, settings: Settings, replaced: Release | None) -> list[str]:
    """Refilter the live lists by the catalogue file or, if that is invalid, by the catalogue of a newer `replaced`."""
    try:
        return describe_refresh(refresh_stock(dataset, settings))
    except InputError as error:
        live = dataset.get_live_release()
        if not (live and replaced and replaced.number > live.number and replaced.is_intact()):
            raise
        if refreshed := refresh_stock(dataset, settings, Bundle(replaced.directory).catalogue):
            return [f"{error}", f"Release {refreshed.name} is {live.name} with the stock of {replaced.name}."]
        raise


def clean_lake(settings: Settings, releases: int | None = None) -> str:
    """Delete old releases and unused artifacts, and return a summary.

    A dataset's published `keep` table applies, unless `settings` name that dataset and override it.
    `releases` overrides `keep.releases` for all datasets.
    """
    configured, named_dataset = settings.keep.model_dump(exclude_unset=True), settings.named_dataset

    def select_retention(dataset: Dataset) -> KeepSettings:
        values = KeepSettings.parse(read_published_settings(dataset).get("keep", {}), "keep").model_dump()
        if named_dataset == dataset.name:
            values |= configured
        elif named_dataset is None:  # the config may describe any dataset, so it can only extend retention
            values |= {key: max(count, values[key]) for key, count in configured.items()}
        return KeepSettings.parse(values | ({} if releases is None else {"releases": releases}), "keep")

    bytes_before, bytes_after = cleanup.clean_lake(settings.lake, select_retention)
    with Lake(settings.lake).hold_shared_lock():  # another clean-up would delete the page's temporary file
        for dataset in Dataset.list_with_data(settings.lake):
            update_history(dataset)  # removes its links to the deleted reports
    freed_bytes = bytes_before - bytes_after
    return f"Freed {freed_bytes / 1e6:,.1f} MB; {settings.lake} now holds {bytes_after / 1e6:,.1f} MB."
