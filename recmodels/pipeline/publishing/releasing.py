"""The `publish` stage: the gate, the report and the release, in that order."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from recmodels.data.edges import EdgeSettings
from recmodels.errors import InputError
from recmodels.gate import GateBlockedError, Verdict, format_block_reasons, get_expected_recall
from recmodels.gate.verdict import build_check
from recmodels.lake.artifacts import Artifact
from recmodels.lake.files import hash_json
from recmodels.lake.releases import Dataset, Release
from recmodels.models.registry import get_model_class
from recmodels.pipeline.fits.lists import hash_visibility
from recmodels.pipeline.fits.plan import flatten_specs, plan_models
from recmodels.pipeline.model_selection import fitting
from recmodels.pipeline.model_selection.selection import ModelSelection
from recmodels.pipeline.outputs.output import check_ownership
from recmodels.pipeline.publishing.arm_gate import check_arms, describe_experiment
from recmodels.pipeline.publishing.comparison import record_winner_fits
from recmodels.pipeline.publishing.gate import check_candidate
from recmodels.pipeline.publishing.page import RunPage
from recmodels.pipeline.publishing.publish import keep_live_release, publish_candidate, write_dry_run
from recmodels.pipeline.publishing.report import build_report
from recmodels.pipeline.publishing.stock import describe_refresh, refresh_stock
from recmodels.pipeline.recommendation.candidate import ReleaseCandidate, hash_recipe
from recmodels.pipeline.run import Run, logger
from recmodels.report.markdown import format_gate_markdown
from recmodels.scenarios.spec import MAIN


def run_publish_stage(
    run: Run, page: RunPage, selection: ModelSelection, candidate: ReleaseCandidate, force: bool
) -> tuple[Path | None, list[str]]:
    """Check `candidate`, add its report to `page`, and publish if the gate passes or `force` is set.

    Returns the live release's directory (None after a dry run) and the summary lines.
    """
    settings, dataset = run.settings, run.dataset
    pointer, live = dataset.pointer, dataset.get_live_release()
    manifest = build_manifest(run, selection, candidate)
    has_same_fingerprint = pointer.get("fingerprint") == manifest["fingerprint"]
    is_intact = live is not None and live.is_intact()
    check_ownership(settings, dataset, force)
    is_unchanged = has_same_fingerprint and is_intact and not (run.rerun or force)
    if settings.publish and live and is_unchanged:
        if dataset.is_rolled_back():  # a new catalogue alone must not republish the rolled-back model
            return _keep_release(run, page, describe_refresh(refresh_stock(dataset, settings)))
        if live.manifest.get("catalogue") == manifest["catalogue"]:
            return _keep_release(run, page, [])

    baseline = live if is_intact else _find_baseline(dataset)
    incumbent = None
    if baseline and baseline.manifest["recipe"] != manifest["recipe"] and selection.fits:
        incumbent = _evaluate_incumbent(run, selection, baseline)
        page.update_outcome(has_tuned_settings=manifest["tuned"] not in ({}, baseline.manifest.get("tuned")))
    # With the fingerprint of the last publish, the run rebuilds lists that have passed the gate before.
    is_rebuild = has_same_fingerprint and not dataset.is_rolled_back()
    lacks_baseline = baseline is None and bool(live or dataset.list_releases()) and not is_rebuild

    def check_gate(run: Run) -> Verdict:
        verdict = check_candidate(run, candidate, selection.result_artifacts, baseline, incumbent)
        verdict = check_arms(selection, candidate, baseline, verdict)
        verdict = _block_without_baseline(verdict, dataset) if lacks_baseline else verdict
        page.update_outcome(verdict=verdict)
        run.executor.show_markdown("gate", "The gate's checks", format_gate_markdown(verdict))
        if settings.publish and not verdict["passed"] and not force:
            raise _build_block_error(page, verdict)  # inside the stage call, so that its task fails
        return verdict

    def add_report(run: Run) -> None:
        assert page.outcome.verdict
        page.add_report(build_report(run, candidate, selection, page.outcome.verdict, baseline, incumbent))

    try:
        verdict = run.call_stage("gate", check_gate)
    except GateBlockedError:
        run.call_stage("report", add_report)
        raise
    run.call_stage("report", add_report)
    notes = [
        f"{check['name']}: {check['detail']}"
        for check in verdict["checks"]
        if check["outcome"] in ("reported", "blocked")
    ]
    if not settings.publish:
        if settings.scenario_by_output or settings.sink_targets:
            run.call_stage("write_dry_run", write_dry_run, candidate)
        page.update_outcome(status="dry run")
        output_lines = [f"Lists: {output}" for output in settings.scenario_by_output]
        return None, [*notes, "A dry run: nothing was published.", f"Report: {page.path}", *output_lines]
    manifest |= {"gate": verdict} | describe_experiment(run, selection, candidate, build_manifest)
    page.update_outcome(status="published" if verdict["passed"] else "forced")
    write_report = partial(page.write_release_copy, model=selection.winner.name)
    release = run.call_stage("publish", publish_candidate, candidate, manifest, write_report, pointer).release
    force_note = "" if verdict["passed"] else ", forced past the gate"
    summary = f"Published release {release.name} of {dataset.name} ({selection.winner.name}{force_note})."
    return release.directory, [*notes, summary, *_format_paths(run, page, release)]


def _build_block_error(page: RunPage, verdict: Verdict) -> GateBlockedError:
    steps = replace(page.outcome, status="blocked").list_next_steps()
    lines = ["the gate blocked this run, so nothing was published.", format_block_reasons(verdict), *steps]
    return GateBlockedError("\n".join([*lines, f"Report: {page.path}"]))


def _keep_release(run: Run, page: RunPage, refresh_lines: list[str]) -> tuple[Path, list[str]]:
    live = run.call_stage("publish", keep_live_release).release
    page.update_outcome(status="unchanged", notes=["The log and the settings are those of the last publish."])
    lines = refresh_lines or [f"Nothing has changed: release {live.name} stays live."]
    return live.directory, [*lines, *_format_paths(run, page, live)]


def _find_baseline(dataset: Dataset) -> Release | None:
    """Return the release that the gate compares with when the live release is corrupt or missing."""
    live = dataset.get_live_release()
    if live and live.list_corrupt_files() == [live.report.name]:
        return live
    baseline = dataset.find_intact_release()
    if live and baseline:
        logger.warning(
            "The live release %s is corrupt, so the gate compares with %s.", live.name, baseline.name
        )
    return baseline


def _block_without_baseline(verdict: Verdict, dataset: Dataset) -> Verdict:
    detail = f"the live release is corrupt, and {dataset.directory} has no intact release to compare with"
    checks = [build_check("Live release", "blocked", detail), *verdict["checks"]]
    return {**verdict, "passed": False, "checks": checks}


def _format_paths(run: Run, page: RunPage, live: Release) -> list[str]:
    paths = {} if run.settings.outputs or run.settings.experiment else {live.lists: MAIN}
    return [f"Report: {page.path}", *(f"Lists: {path}" for path in paths | run.settings.scenario_by_output)]


def build_manifest(run: Run, selection: ModelSelection, candidate: ReleaseCandidate) -> dict[str, Any]:
    settings, winner, inputs = run.settings, selection.winner, candidate.inputs
    visibility = hash_visibility(settings.scenario_specs, inputs.load_rule_data())
    table_digests = [(inputs.source / name).digest for name in ("catalogue", "users")]
    winner_result = next(result for result in selection.results if result.name == winner.name)
    chains = {"evaluation": selection.fits, "refit": inputs.model.collect_fits().values()}
    return {
        "run": run.id,
        "fingerprint": candidate.fingerprint,
        "catalogue": hash_json([table_digests, visibility]),
        "visibility": visibility,
        "recipe": hash_recipe(run, selection),
        "tuned": run.dataset.read_record("tuned"),
        "settings": settings.to_table(),
        "model": winner.name,
        "models": {spec.name: spec.settings for spec in flatten_specs([winner])},
        "recheck_state": selection.recheck_state and asdict(selection.recheck_state),
        "evaluated": bool(selection.fits),
        "recall": get_expected_recall(winner_result, selection.split.facts["kind"]),
        "winner_fits": record_winner_fits(run, selection),
        "chains": {
            name: {fit.spec.name: fit.to_record(settings) for fit in fits if fit.spec.supports_warm_start}
            for name, fits in chains.items()
        },
    }


def _evaluate_incumbent(run: Run, selection: ModelSelection, baseline: Release) -> Artifact | None:
    """Fit and evaluate the model and settings of `baseline` on this run's split. None if they are invalid."""
    manifest = baseline.manifest
    try:
        edges = EdgeSettings.parse(manifest["settings"].get("edges", {}))
        has_same_edges = edges.model_dump() == run.settings.edges.model_dump()
        run = replace(run, settings=run.settings.model_copy(update={"edges": edges}), rerun=())
        overrides = {
            name: get_model_class(name).migrate(values, {})[0] for name, values in manifest["models"].items()
        }
        specs = plan_models(run, [manifest["model"]], overrides)
    except InputError as error:
        logger.warning(
            "The settings of release %s are invalid, so they are not compared: %s", baseline.name, error
        )
        return None
    logger.info(
        "The settings have changed; fitting the settings of release %s for comparison.", baseline.name
    )
    previous_fits = fitting.read_previous_fits(run, "evaluation")
    # A model whose settings are unchanged keeps this run's fit. The others get as much work as their successors.
    known_fits = {fit.spec.name: fit for fit in selection.fits if has_same_edges and not fit.members}
    limits = selection.limits and selection.limits.select_work_limits()
    fits = fitting.fit_models(
        run, selection.ingested, selection.split, specs, previous_fits, limits=limits, known_fits=known_fits
    )
    return fitting.evaluate_fits(run, selection.split, fits, selection.evaluation_users)[0]
