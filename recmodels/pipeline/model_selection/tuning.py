"""Hyperparameter search on validation, under a time budget. The next run's gate checks the result."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log
from recmodels.errors import InputError, TrainingError
from recmodels.evaluation.evaluator import evaluate_model
from recmodels.lake.artifacts import Artifact, Recipe
from recmodels.lake.files import hash_json, hold_lock
from recmodels.lake.privacy import restrict_lake
from recmodels.models.registry import DEFAULT_MODELS
from recmodels.pipeline.device import select_device
from recmodels.pipeline.executor import DIRECT_EXECUTOR, Executor
from recmodels.pipeline.fits.lists import StaticFilters
from recmodels.pipeline.fits.plan import ModelSpec, flatten_specs, plan_models
from recmodels.pipeline.fits.train import FittedModel
from recmodels.pipeline.model_selection import fitting
from recmodels.pipeline.model_selection.fitting import IngestedData
from recmodels.pipeline.run import Run, logger
from recmodels.settings import Settings

CLUSTER_BATCH_SIZE = 4
"""The number of trials that a cluster fits concurrently."""
MAX_USERS_PER_HALF = 10_000
TUNING_K = 20
HALF_NAMES = ("search", "confirm")
"""The halves of the validation users: the first selects the best trial, and the second must confirm it."""

Parameters = dict[str, Any]
Scores = dict[str, float]
"""NDCG by the name of the validation half."""


def tune_models(
    settings: Settings, minutes: float = 30, max_trials: int = 100, executor: Executor = DIRECT_EXECUTOR
) -> str:
    """Tune each model after its members, save the selected parameters, and return one summary line per model."""
    input_files = settings.list_input_files()
    run = Run(settings, select_device(settings), executor=executor)
    deadline = time.monotonic() + 60 * minutes
    with run.lake.hold_shared_lock():
        restrict_lake(run.dataset, input_files)
        ingested = fitting.ingest_data(run)
        names, catalogue = settings.models or DEFAULT_MODELS, ingested.source / "catalogue"
        specs = plan_models(run, names, settings.by_model, catalogue)
        split = fitting.split_data(run, ingested)
        if not split.facts["evaluable"]:
            raise InputError(
                f"{', '.join(settings.sources)}: the log has too few days or users for a validation set, "
                "which tuning requires"
            )
        lines, studies = [], []
        for name in dict.fromkeys(spec.name for spec in flatten_specs(specs)):
            if settings.has_paper_preset(name):
                lines.append(f'{name}: not searched, since it has preset = "paper"')
            elif (study := _Study(run, ingested, split, name)).search_space:
                studies.append(study)
        for index, study in enumerate(studies):
            budget_seconds = (deadline - time.monotonic()) / (len(studies) - index)
            lines.append(study.tune_model(time.monotonic() + budget_seconds, max_trials))
        run.journal.path.unlink(missing_ok=True)  # so that the next clean-up removes the trials' fits
    return "\n".join(lines) or "None of these models has settings to search."


def validate_fit(run: Run, fitted: FittedModel, validation: Artifact) -> Artifact:
    """Return an artifact whose facts are the `Scores` of `fitted` on the log `validation`."""
    name, keep_seen = fitted.spec.name, run.settings.lists.keep_seen
    filters = StaticFilters.from_settings(run.settings.lists, fitted.catalogue)

    def build_artifact(output_directory: Path) -> dict[str, Any]:
        train, future = Log.load(fitted.log.directory), Log.load(validation.directory)
        holdout = HoldoutSet.from_logs(train, future, train.ids, keep_seen)
        half_indices = [
            (half.sample(MAX_USERS_PER_HALF) or holdout).user_indices for half in holdout.split_in_half()
        ]
        sample = future.select_users(future.ids.users.gather(np.union1d(*half_indices)))
        empty_log = Log(future.ids, future.events.clear())
        model, list_filter = fitted.load_model(run.device), filters.build_filter()
        result = evaluate_model(name, model, train, sample, empty_log, TUNING_K, keep_seen, (), list_filter)
        if result.validation is None:
            return dict.fromkeys(HALF_NAMES, 0.0)
        scores = {}
        for half_name, user_indices in zip(HALF_NAMES, half_indices, strict=True):
            is_in_half = pl.col("user_id").is_in(future.ids.users.gather(user_indices).implode())
            scores[half_name] = result.validation.users.filter(is_in_half)["ndcg"].mean() or 0.0
        return scores

    parents = {"validation": validation, "log": fitted.log} | fitted.collect_artifacts("model")
    recipe_settings = ["validate", name, filters.cache_key, run.device]
    return run.get_or_build_artifact(Recipe("evaluate", recipe_settings, parents), build_artifact)


@dataclass
class _Study:
    """The search for one model. Trials are saved in a dataset record, so a search on the same split resumes."""

    run: Run
    ingested: IngestedData
    split: Artifact
    model_name: str
    search_space: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        from recmodels.evaluation.search_space import build_distributions

        fixed_settings = self.run.settings.by_model.get(self.model_name, {})
        settings_class = self._plan_candidate({}).load_class(self.run).Settings
        self.search_space = build_distributions(settings_class, fixed_settings)

    def tune_model(self, deadline: float, max_trials: int) -> str:
        """Save the best trial if it exceeds the baseline on both validation halves; return a summary line.

        The baseline is the better of the defaults and the previously tuned parameters.
        """
        dataset, name = self.run.dataset, self.model_name
        baselines: list[Parameters] = [{}, dataset.read_record("tuned").get(name, {})]
        scored_baselines = zip(baselines, self._score_candidates(baselines), strict=True)
        baseline = max(scored_baselines, key=lambda trial: sum(trial[1].values()))
        trials = self._run_trials(deadline, max_trials)
        best_trial = max(trials, key=lambda trial: trial[1]["search"], default=baseline)
        is_better = all(best_trial[1][half] > baseline[1][half] for half in HALF_NAMES)
        parameters, scores = best_trial if is_better else baseline
        with hold_lock(dataset.lock):
            dataset.write_record("tuned", dataset.read_record("tuned") | {name: parameters})
        change = f"{baseline[1]['confirm']:.4f} to {scores['confirm']:.4f}"
        assignments = (
            f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in parameters.items()
        )
        description = ", ".join(assignments) or "the defaults"
        return f"{name}: {len(trials)} trials; NDCG of the confirming users {change}, with {description}"

    def _run_trials(self, deadline: float, max_trials: int) -> list[tuple[Parameters, Scores]]:
        """Run trials until `deadline` (`time.monotonic`) or `max_trials`; return them after the saved trials."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        run, seed = self.run, self.run.settings.seed
        record_name = f"trials-{re.sub('[.:]', '-', self.model_name)}"
        default_key = self._plan_candidate({}).key
        study_key = hash_json(
            [default_key, sorted(self.search_space), self.split.digest, seed, run.code_version]
        )
        trials = run.dataset.read_record(record_name).get(study_key, [])
        sampler = optuna.samplers.TPESampler(seed=seed + len(trials), n_startup_trials=6)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for parameters, scores in trials:
            study.add_trial(
                optuna.create_trial(
                    params=parameters, distributions=self.search_space, value=scores["search"]
                )
            )
        while len(trials) < max_trials and time.monotonic() < deadline:
            batch_size = min(CLUSTER_BATCH_SIZE if run.settings.cluster else 1, max_trials - len(trials))
            batch = [study.ask(self.search_space) for _ in range(batch_size)]
            batch_scores = self._score_candidates([trial.params for trial in batch])
            for trial, scores in zip(batch, batch_scores, strict=True):
                study.tell(trial, scores["search"])
                trials.append((trial.params, scores))
                logger.info("%s: trial %d has NDCG %.4f", self.model_name, len(trials), scores["search"])
            run.dataset.write_record(record_name, {study_key: trials})
        return trials

    def _plan_candidate(self, parameters: Parameters) -> ModelSpec:
        """Return the model's spec with `parameters` as its tuned values. The user's overrides take precedence."""
        tuned = self.run.dataset.read_record("tuned") | {self.model_name: parameters}
        overrides = self.run.settings.merge_tuned(tuned)
        return plan_models(self.run, [self.model_name], overrides, self.ingested.source / "catalogue")[0]

    def _score_candidates(self, candidates: Sequence[Parameters]) -> list[Scores]:
        """Return the scores of each of `candidates`; 0 for one whose fit raises `TrainingError`."""
        specs = [self._plan_candidate(parameters) for parameters in candidates]
        validation = self.split / "validation"
        try:
            fits = fitting.fit_models(self.run, self.ingested, self.split, specs)
            return [
                self.run.call_stage("validate", validate_fit, fitted, validation).facts for fitted in fits
            ]
        except TrainingError as error:
            if len(candidates) > 1:
                return [self._score_candidates([parameters])[0] for parameters in candidates]
            logger.warning("%s: the trial with %s failed: %s", self.model_name, candidates[0], error)
            return [dict.fromkeys(HALF_NAMES, 0.0)]
