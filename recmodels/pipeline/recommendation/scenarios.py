"""Evaluation and fits of the scenarios besides the main one, and the cost of every scenario's rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from recmodels.data.log import Log
from recmodels.evaluation.results import Result
from recmodels.lake.arrays import save_arrays
from recmodels.lake.artifacts import Artifact, Recipe
from recmodels.pipeline.fits.features import ARRAYS_FILE, load_arrays
from recmodels.pipeline.fits.lists import ListInputs
from recmodels.pipeline.run import Run
from recmodels.scenarios.spec import MAIN, ScenarioSpec, list_measured_rules
from recmodels.scenarios.storage import save_scenario

NEW_ITEMS = "new items"
"""The label of the `cold-start` fit that fills `new_item_slots`. No scenario can have this name."""
RESULT_DIRECTORIES = ("scorer", "baseline")


@dataclass(frozen=True)
class ScenarioEvaluations:
    """Artifacts by scenario name, with the facts `is_baseline` and `rule_costs`. Empty without a holdout."""

    artifacts: Mapping[str, Artifact] = field(default_factory=dict)

    def load_results(self, name: str) -> list[Result]:
        """Return the results of the scorer and of the baseline."""
        artifact = self.artifacts.get(name)
        return [Result.load(artifact.directory / part) for part in RESULT_DIRECTORIES] if artifact else []

    def is_baseline(self, name: str) -> bool:
        return name in self.artifacts and self.artifacts[name].facts["is_baseline"]

    def get_rule_costs(self, name: str) -> list[tuple[str, float]]:
        return self.artifacts[name].facts["rule_costs"] if name in self.artifacts else []


def evaluate_scenarios(run: Run, inputs: ListInputs, split: Artifact) -> ScenarioEvaluations:
    """Evaluate the scenarios with the models of `inputs`, which were fitted on the train part of `split`."""
    specs, artifacts = run.settings.scenario_specs, {}
    if spec := _get_new_item_spec(specs):
        artifacts[NEW_ITEMS] = run.call_stage(f"evaluate {NEW_ITEMS}", evaluate_type, spec, inputs, split)
        fit = run.call_stage(
            f"train {NEW_ITEMS}", fit_type, spec, inputs, ScenarioEvaluations(artifacts), NEW_ITEMS
        )
        inputs = replace(inputs, new_item_fit=fit)
    if list_measured_rules(specs[MAIN]):
        artifacts[MAIN] = run.call_stage("evaluate rules", evaluate_main_rules, specs[MAIN], inputs, split)
    calls = [(f"evaluate scenario {name}", (specs[name], inputs, split)) for name in run.settings.scenarios]
    artifacts |= zip(
        run.settings.scenarios, run.map_stage(evaluate_type, calls, uses_device=False), strict=True
    )
    return ScenarioEvaluations(artifacts)


def refit_scenarios(run: Run, inputs: ListInputs, evaluations: ScenarioEvaluations) -> dict[str, Artifact]:
    """Return the fit on all events of each scenario besides the main one and, if slots need it, of `NEW_ITEMS`."""
    specs = run.settings.scenario_specs
    specs = {NEW_ITEMS: spec} | specs if (spec := _get_new_item_spec(specs)) else specs
    names = [name for name in specs if name != MAIN]
    calls = [(f"refit scenario {name}", (specs[name], inputs, evaluations, name)) for name in names]
    return dict(zip(names, run.map_stage(fit_type, calls, uses_device=False), strict=True))


def _get_new_item_spec(specs: Mapping[str, ScenarioSpec]) -> ScenarioSpec | None:
    if not any(spec.has_new_item_slots for spec in specs.values()):
        return None
    return ScenarioSpec.parse({"type": "cold-start", "k": specs[MAIN].k, "lists": {}})


def evaluate_type(run: Run, spec: ScenarioSpec, inputs: ListInputs, split: Artifact) -> Artifact:
    """Return an artifact with the results of `spec`, and the weights for its release in `reranker/`."""

    def build_artifact(output_directory: Path) -> dict[str, Any]:
        from recmodels.scenarios.fitting import evaluate_scenario
        from recmodels.scenarios.rule_costs import measure_rule_costs

        context, rule_data = inputs.load_context("cpu"), inputs.load_rule_data()
        evaluation = evaluate_scenario(
            spec.traits.load_class(),
            context.log,
            *_load_holdouts(split),
            context.catalogue,
            context.model,
            spec.k,
            spec.lists.keep_seen,
            run.settings.seed,
            context.trending,
            is_test_external=bool(run.settings.test),
            horizon_days=run.settings.horizon_days,
        )
        for name, result in zip(RESULT_DIRECTORIES, evaluation.results, strict=True):
            result.save(output_directory / name)
        (output_directory / "reranker").mkdir()
        weights = evaluation.reranker.to_state() if evaluation.reranker else {}
        save_arrays(output_directory / "reranker" / ARRAYS_FILE, weights)
        lister = replace(
            inputs.build_lister(spec, context, rule_data),
            scenario=evaluation.winner.scenario,
            model=evaluation.winner,
        )
        costs = measure_rule_costs(lister, evaluation.reported) if evaluation.reported else []
        return {"is_baseline": evaluation.winner.is_baseline, "rule_costs": costs}

    return run.get_or_build_artifact(
        _build_evaluation_recipe(run, "scenario", spec, inputs, split), build_artifact
    )


def evaluate_main_rules(run: Run, spec: ScenarioSpec, inputs: ListInputs, split: Artifact) -> Artifact:
    def build_artifact(output_directory: Path) -> dict[str, Any]:
        from recmodels.scenarios.fitting import build_holdouts
        from recmodels.scenarios.rule_costs import measure_rule_costs

        lister = inputs.build_lister(spec, inputs.load_context("cpu"), inputs.load_rule_data())
        reported = build_holdouts(lister.scenario, *_load_holdouts(split)).reported
        return {"rule_costs": measure_rule_costs(lister, reported) if reported else []}

    return run.get_or_build_artifact(
        _build_evaluation_recipe(run, "rules", spec, inputs, split), build_artifact
    )


def _load_holdouts(split: Artifact) -> tuple[Log, Log]:
    return Log.load(split.directory / "validation"), Log.load(split.directory / "test")


def _build_evaluation_recipe(
    run: Run, kind: str, spec: ScenarioSpec, inputs: ListInputs, split: Artifact
) -> Recipe:
    settings = [
        kind,
        spec.type,
        spec.k,
        spec.lists.keep_seen,
        list_measured_rules(spec),
        run.settings.seed,
        run.settings.horizon_days,
        bool(run.settings.test),
    ]
    return Recipe("evaluate", settings, {"split": split} | inputs.collect_artifacts())


def fit_type(
    run: Run, spec: ScenarioSpec, inputs: ListInputs, evaluations: ScenarioEvaluations, name: str
) -> Artifact:
    """Fit `spec` on the log of `inputs`, and return a `save_scenario` directory with the winner of `name`."""
    reranker = evaluations.artifacts[name] / "reranker" if name in evaluations.artifacts else None
    is_baseline = evaluations.is_baseline(name)

    def build_artifact(output_directory: Path) -> dict[str, Any]:
        context = replace(
            inputs.load_context("cpu"),
            keep_seen=spec.lists.keep_seen,
            seed=run.settings.seed,
            horizon_days=run.settings.horizon_days,
        )
        state, weights = spec.traits.load_class().fit(context), load_arrays(reranker) if reranker else {}
        save_scenario(output_directory, spec.type, is_baseline, context.item_ids, state, weights)
        return {}

    settings = [
        "scenario",
        spec.type,
        spec.lists.keep_seen,
        is_baseline,
        run.settings.seed,
        run.settings.horizon_days,
    ]
    parents = inputs.collect_artifacts() | ({"reranker": reranker} if reranker else {})
    return run.get_or_build_artifact(Recipe("recommend", settings, parents), build_artifact)
