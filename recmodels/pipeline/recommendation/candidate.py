"""The `recommend` stage: the refits on all events, and the lists of every scenario."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import polars as pl

from recmodels.data.log import Log
from recmodels.experiments.settings import ExperimentSettings
from recmodels.lake.artifacts import Artifact, get_code_version
from recmodels.lake.files import hash_json
from recmodels.pipeline.fits.lists import ListInputs, rank_shard
from recmodels.pipeline.fits.plan import ModelSpec
from recmodels.pipeline.model_selection import fitting
from recmodels.pipeline.model_selection.progress import announce_shards
from recmodels.pipeline.model_selection.selection import ModelSelection
from recmodels.pipeline.model_selection.work import LogSize
from recmodels.pipeline.recommendation.arms import ArmRun
from recmodels.pipeline.recommendation.listings import count_listings, list_earlier_releases
from recmodels.pipeline.recommendation.scenarios import NEW_ITEMS, ScenarioEvaluations, refit_scenarios
from recmodels.pipeline.run import Run
from recmodels.scenarios.shards import count_shards
from recmodels.scenarios.spec import MAIN, ScenarioSpec
from recmodels.serving.bundle import (
    EXPERIMENT_FILE,
    LISTINGS_FILE,
    LISTS_FILE,
    ScenarioFiles,
    get_arm_directory,
    write_bundle,
)

FINGERPRINT_SETTINGS = {"k", "seed", "split", "warm_start", "budget_minutes"}


@dataclass(frozen=True)
class RankedScenario:
    spec: ScenarioSpec
    shards: Sequence[Artifact]
    fit: Artifact | None
    """None for the main scenario."""
    listings: Artifact | None
    """None without a frequency cap."""

    def read_lists(self) -> pl.DataFrame:
        return pl.concat(pl.read_parquet(shard.directory / LISTS_FILE, glob=False) for shard in self.shards)


@dataclass(frozen=True)
class ReleaseCandidate:
    """The ingested data, the refitted models and the lists from which a release is written."""

    inputs: ListInputs
    scenarios: Mapping[str, RankedScenario]
    evaluations: ScenarioEvaluations
    fingerprint: str
    """A hash of everything that determines the lists, besides the catalogue and the time."""
    experiment: ExperimentSettings | None = None
    arms: Sequence["Arm"] = ()
    """The arms of `experiment` besides `control`, which is this candidate."""

    @cached_property
    def main(self) -> RankedScenario:
        return self.scenarios[MAIN]

    def write_release(self, directory: Path) -> None:
        inputs, model = self.inputs, self.inputs.model
        files = {
            name: ScenarioFiles(
                ranked.spec,
                ranked.read_lists(),
                ranked.fit.directory if ranked.fit else None,
                ranked.listings.directory / LISTINGS_FILE if ranked.listings else None,
            )
            for name, ranked in self.scenarios.items()
        }
        write_bundle(
            directory,
            log=Log.load(model.log.directory),
            rule_data=inputs.load_rule_data(),
            model=model.artifact.directory,
            members={name: fitted.artifact.directory for name, fitted in model.collect_fits().items()},
            trending=inputs.trending.artifact.directory,
            scenarios=files,
            new_item_fit=inputs.new_item_fit.directory if inputs.new_item_fit else None,
        )
        if self.experiment:
            (directory / EXPERIMENT_FILE).write_text(self.experiment.model_dump_json(indent=1))
        for arm in self.arms:
            arm.candidate.write_release(get_arm_directory(directory, arm.run.arm_name))


@dataclass(frozen=True)
class Arm:
    run: ArmRun
    selection: ModelSelection
    candidate: ReleaseCandidate


def build_candidate(
    run: Run, selection: ModelSelection, evaluations: ScenarioEvaluations, trending: ModelSpec, force: bool
) -> ReleaseCandidate:
    """Refit the selected model, `trending` and the scenarios on all events, and rank for all keys."""
    previous_fits = fitting.read_previous_fits(run, "refit")
    model, fallback = fitting.refit_models(
        run, selection.ingested, [selection.winner, trending], selection.fits, previous_fits, selection.budget
    )
    inputs = ListInputs(selection.ingested.source, model, fallback)
    fingerprint = _compute_fingerprint(run, selection, inputs)
    fits = refit_scenarios(run, inputs, evaluations)
    inputs = replace(inputs, new_item_fit=fits.get(NEW_ITEMS))

    has_cap = any(spec.lists.frequency_cap for spec in run.settings.scenario_specs.values())
    releases = list_earlier_releases(run.dataset.get_live_release()) if has_cap else []
    if releases and releases[0].manifest["fingerprint"] == fingerprint and not (force or run.rerun):
        releases = releases[1:]  # the live lists are being rebuilt, so they do not count against themselves
    size, scenarios = LogSize.from_artifact(run, model.log), {}
    for name, spec in run.settings.scenario_specs.items():
        listings = None
        if cap := spec.lists.frequency_cap:
            listings = run.call_stage(
                f"listings of {name}", count_listings, name, spec, releases[: cap.releases]
            )
        shard_count = count_shards(size.user_count, size.item_count) if spec.type == "personalized" else 1
        prefix = "recommend" if name == MAIN else f"recommend {name},"
        calls = [
            (
                f"{prefix} {index + 1} of {shard_count}",
                (spec, inputs, fits.get(name), listings, index, shard_count),
            )
            for index in range(shard_count)
        ]
        if name == MAIN:
            announce_shards(run, size, [label for label, _ in calls])
        shards = run.map_stage(rank_shard, calls, uses_device=name == MAIN)
        scenarios[name] = RankedScenario(spec, shards, fits.get(name), listings)
    return ReleaseCandidate(inputs, scenarios, evaluations, fingerprint, run.settings.experiment)


def hash_recipe(run: Run, selection: ModelSelection) -> str:
    """Return a hash of the settings of the models that competed."""
    return hash_json([[spec.key for spec in selection.contenders], run.settings.edges.model_dump()])


def _compute_fingerprint(run: Run, selection: ModelSelection, inputs: ListInputs) -> str:
    settings = run.settings.model_dump(mode="json", include=FINGERPRINT_SETTINGS)
    settings["horizon_days"] = run.settings.horizon_days
    if run.settings.experiment:  # a challenger may use models that `hash_recipe` does not cover
        models = run.settings.merge_tuned(run.dataset.read_record("tuned"))
        settings["experiment"] = [run.settings.experiment.model_dump(mode="json"), models]
    specs = {name: spec.model_dump(mode="json") for name, spec in run.settings.scenario_specs.items()}
    data = [artifact.digest for artifact in (inputs.source / "log", selection.split, inputs.model.log)]
    code = [hash_recipe(run, selection), inputs.trending.spec.key, run.device, get_code_version()]
    return hash_json([data, settings, specs, code])
