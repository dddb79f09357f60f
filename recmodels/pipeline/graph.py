"""The stage graph: one run, from the source files to a release."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from recmodels.errors import InputError, RecmodelsError
from recmodels.evaluation.leaderboard import format_leaderboard
from recmodels.evaluation.results import Result
from recmodels.gate import GateBlockedError
from recmodels.lake.artifacts import Artifact
from recmodels.lake.files import hold_lock
from recmodels.lake.journal import StageTiming
from recmodels.lake.privacy import restrict_lake
from recmodels.models.registry import DEFAULT_MODELS
from recmodels.pipeline.device import select_device
from recmodels.pipeline.executor import DIRECT_EXECUTOR, Executor
from recmodels.pipeline.fits.lists import ListInputs, read_rule_data
from recmodels.pipeline.fits.plan import ModelSpec, flatten_specs, plan_models
from recmodels.pipeline.model_selection import fitting
from recmodels.pipeline.model_selection.selection import ModelSelection, select_model
from recmodels.pipeline.operations.erasure import hold_erased_lake
from recmodels.pipeline.operations.sink_stage import update_sinks_on_exit
from recmodels.pipeline.outputs.output import check_ownership
from recmodels.pipeline.publishing.page import RunPage, record_outcome
from recmodels.pipeline.publishing.record import record_run
from recmodels.pipeline.publishing.releasing import run_publish_stage
from recmodels.pipeline.publishing.stock import describe_refresh, refresh_stock
from recmodels.pipeline.recommendation.arms import ArmRun, plan_arm_runs
from recmodels.pipeline.recommendation.candidate import Arm, ReleaseCandidate, build_candidate
from recmodels.pipeline.recommendation.scenarios import ScenarioEvaluations, evaluate_scenarios
from recmodels.pipeline.run import Run, logger
from recmodels.pipeline.stages import FEATURE_STAGES, Stage, is_included
from recmodels.report import format_leaderboard_markdown
from recmodels.scenarios.rules import validate_rules
from recmodels.scenarios.spec import MAIN
from recmodels.settings import Settings


@dataclass(frozen=True)
class Outcome:
    summary: str
    """The text that is printed at the end of the run."""
    release: Path | None = None
    """The live release's directory; None unless the run published or kept it."""
    results: Sequence[Result] = ()
    timings: Sequence[StageTiming] = ()
    run: Run | None = None
    selection: ModelSelection | None = None
    """None unless the run reached the end of `evaluate`."""
    candidate: ReleaseCandidate | None = None
    """None unless the run reached the end of `recommend`."""


def run_pipeline(
    settings: Settings,
    rerun: Sequence[Stage] = (),
    until: Stage | None = None,
    force: bool = False,
    executor: Executor = DIRECT_EXECUTOR,
) -> Outcome:
    """Run the stages up to `until`, reusing cached artifacts except for the stages in `rerun`.

    `force` publishes even if the gate blocks. `executor` calls the stage functions.
    """
    run, last_stage = Run(settings, "cpu", tuple(rerun), executor), until or "publish"

    def check_outputs() -> None:
        settings.check_outputs()
        if last_stage == "publish":
            check_ownership(settings, run.dataset, force)

    if run.dataset.get_live_release() is None:
        check_outputs()  # the page of a refused first run would create a dataset, and perhaps a lake
    with record_outcome(run) as page:
        check_outputs()
        run = replace(run, device=select_device(settings))
        with update_sinks_on_exit(run, last_stage, force) as sink_lines:
            outcome = _run_or_refresh_stock(run, page, last_stage, force)
    return replace(outcome, summary="\n".join([outcome.summary, *sink_lines]))


def _run_or_refresh_stock(run: Run, page: RunPage, until: Stage, force: bool) -> Outcome:
    """Run the stages. If they fail, the live lists still get the current stock."""
    try:
        input_files = run.settings.list_input_files()
        with hold_erased_lake(run.dataset):
            restrict_lake(run.dataset, input_files)
            return replace(_run_stages(run, page, until, force), run=run, timings=run.journal.read_timings())
    except (RecmodelsError, OSError) as error:
        if run.settings.publish and until == "publish" and (lines := _refresh_after_failure(run, error)):
            page.update_outcome(notes=lines)
            error_type = type(error) if isinstance(error, RecmodelsError) else RecmodelsError
            raise error_type("\n".join([str(error), *lines])) from None
        raise


def _refresh_after_failure(run: Run, failure: Exception) -> list[str]:
    """Refilter the live lists by the current catalogue, and return the lines to append to `failure`."""
    if run.settings.data.catalogue is None or run.dataset.get_live_release() is None:
        return []
    try:
        with hold_erased_lake(run.dataset):
            return describe_refresh(refresh_stock(run.dataset, run.settings))
    except (RecmodelsError, OSError) as error:
        return [] if str(error) == str(failure) else [f"Stock was not refreshed: {error}"]


def _run_stages(run: Run, page: RunPage, until: Stage, force: bool) -> Outcome:
    stop_message = f"Stopped after {until}; the results are in {run.settings.lake}."
    if until != "publish":
        page.update_outcome(status="stopped", notes=[f"The run was asked to stop after {until}."])
    plan_models(run, [], run.settings.by_model)  # reports an invalid setting before the log is read
    arm_runs = plan_arm_runs(run)
    ingested = fitting.ingest_data(run)
    _log_detected_columns(ingested.source)
    trending, *contenders = _plan_run(run, ingested.source / "catalogue")
    planned_stages = {stage for spec in flatten_specs(contenders) for stage in spec.feature_stages}
    if not arm_runs and (outcome := _skip_unused_rerun(run, page, planned_stages)):
        return outcome
    _validate_rules(run, ingested.source)
    if run.settings.publish and until == "publish":
        _track_log_age(run, ingested.source / "log", check_age=not (force or run.rerun))
    if until == "ingest":
        return Outcome(stop_message)
    split = fitting.split_data(run, ingested)
    if until == "split":
        return Outcome(stop_message)
    selection = select_model(run, ingested, split, trending, contenders, until)
    if not is_included("evaluate", until):
        return Outcome(stop_message)
    evaluations = _evaluate_scenarios(run, selection, trending)
    leaderboards = _show_leaderboards(run, selection, evaluations)
    directory, candidate, lines = None, None, [stop_message]
    if until != "evaluate":
        candidate = build_candidate(run, selection, evaluations, trending, force)
        candidate = replace(candidate, arms=[_build_arm(arm_run, selection, force) for arm_run in arm_runs])
        # A budget or a warm start may leave out a stage that was planned.
        reached_stages = {timing.stage for timing in run.journal.read_timings()}
        if outcome := _skip_unused_rerun(run, page, reached_stages):
            return outcome
        if until == "publish":
            try:
                directory, lines = run_publish_stage(run, page, selection, candidate, force)
            except GateBlockedError:
                record_run(run, selection, evaluations)
                raise
    if page.outcome.status != "unchanged":
        record_run(run, selection, evaluations)
    summary = "\n".join([leaderboards, "", *lines])
    return Outcome(summary, directory, selection.results, selection=selection, candidate=candidate)


def _build_arm(run: ArmRun, control: ModelSelection, force: bool) -> Arm:
    """Run the stages from `train` to `recommend` for one arm of the experiment, on the split of `control`."""
    trending, *contenders = _plan_run(run, control.ingested.source / "catalogue")
    _validate_rules(run, control.ingested.source)
    selection = select_model(run, control.ingested, control.split, trending, contenders, "recommend")
    evaluations = run.select_winners(_evaluate_scenarios(run, selection, trending))
    return Arm(run, selection, build_candidate(run, selection, evaluations, trending, force))


def _skip_unused_rerun(run: Run, page: RunPage, used_stages: Collection[str]) -> Outcome | None:
    """Return the outcome of a run that reruns only feature stages outside `used_stages`. Otherwise return None."""
    unused = [stage for stage in run.rerun if stage in FEATURE_STAGES and stage not in used_stages]
    if not unused:
        return None
    cause = f"No model of this run uses the stage {' or '.join(unused)}"
    if len(unused) < len(run.rerun):
        logger.warning("%s, so it is not rerun.", cause)
        return None
    message = f"{cause}, so nothing was rerun or published."
    page.update_outcome(status="unchanged", notes=[message])
    return Outcome(f"{message}\nReport: {page.path}")


def _log_detected_columns(source: Artifact) -> None:
    """Log the columns that were detected in `source`, and the counts of dropped rows."""
    for line in source.facts["columns"]:
        logger.info("%s", line)
    if dropped := [f"{reason}: {count:,}" for reason, count in source.facts["dropped"].items() if count]:
        rejected_directory = source.directory / "rejected"
        logger.info("Rows dropped (%s). Unparsable rows are in %s", "; ".join(dropped), rejected_directory)


def _plan_run(run: Run, catalogue: Artifact) -> list[ModelSpec]:
    """Return the spec of `trending`, followed by the specs of the models that can be selected."""
    configured_names = run.settings.models
    overrides = run.settings.merge_tuned(run.dataset.read_record("tuned"))
    names = ["trending", *(configured_names or DEFAULT_MODELS)]
    trending, *contenders = plan_models(run, names, overrides, catalogue)
    if not configured_names:
        contenders = flatten_specs([*contenders, trending])
    return [trending, *{spec.name: spec for spec in contenders}.values()]


def _track_log_age(run: Run, log: Artifact, check_age: bool) -> None:
    """Record when `log` last changed. With `check_age`, raise if that is more than `stale_days` ago."""
    now, stale_days = datetime.now(UTC), run.settings.stale_days
    with hold_lock(run.dataset.lock):
        last_run = run.dataset.read_record("last_run")
        is_unchanged = last_run.get("log") == log.digest
        changed_at = datetime.fromisoformat(last_run["since"]) if is_unchanged else now
        run.dataset.write_record("last_run", {"log": log.digest, "since": changed_at.isoformat()})
    if check_age and stale_days and now - changed_at > timedelta(days=stale_days):
        raise InputError(
            f"{', '.join(run.settings.sources)}: no new events since {changed_at:%Y-%m-%d %H:%M} UTC, which "
            f"exceeds stale_days={stale_days:g}; check the export job"
        )


def _evaluate_scenarios(run: Run, selection: ModelSelection, trending: ModelSpec) -> ScenarioEvaluations:
    fits = {fitted.spec.name: fitted for fitted in selection.fits}
    if not fits:
        return ScenarioEvaluations()
    inputs = ListInputs(selection.ingested.source, fits[selection.winner.name], fits[trending.name])
    return evaluate_scenarios(run, inputs, selection.split)


def _show_leaderboards(run: Run, selection: ModelSelection, evaluations: ScenarioEvaluations) -> str:
    """Display each scenario's leaderboard through the executor, and return them all as text."""
    leaderboard = selection.results, selection.winner.name, selection.earlier_rows
    markdown, text = [format_leaderboard_markdown(*leaderboard)], [format_leaderboard(*leaderboard)]
    for name, scenario in run.settings.scenarios.items():
        if results := evaluations.load_results(name):
            title, winner = f"Scenario {name} ({scenario.type})", results[evaluations.is_baseline(name)].name
            markdown.append(f"### {title}\n\n{format_leaderboard_markdown(results, winner, unit='queries')}")
            text.append(f"{title}\n{format_leaderboard(results, winner, unit='queries')}")
    run.executor.show_markdown("leaderboard", "Leaderboard", "\n\n".join(markdown))
    return "\n\n".join(text)


def _validate_rules(run: Run, source: Artifact) -> None:
    """Raise `InputError` if a rule names a column or a value that the tables lack, before any model is fitted."""
    rule_data = read_rule_data(source)
    for name, spec in run.settings.scenario_specs.items():
        try:
            validate_rules(spec.lists, rule_data)
            if spec.lists.active_days and not source.facts["first"]:
                raise InputError("active_days requires a log with a time column")
        except InputError as error:
            raise InputError(str(error) if name == MAIN else f"scenarios.{name}: {error}") from None
