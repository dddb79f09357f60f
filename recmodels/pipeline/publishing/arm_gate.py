"""An experiment's part of the `publish` stage: the arms' checks, and their entries in the manifest."""

from collections.abc import Callable
from typing import Any

from recmodels.data.log import Log
from recmodels.experiments.settings import CONTROL
from recmodels.experiments.timeline import Timeline
from recmodels.gate import Check, Verdict
from recmodels.gate.verdict import build_check, build_verdict
from recmodels.lake.files import hash_json
from recmodels.lake.releases import Release
from recmodels.pipeline.model_selection import fitting
from recmodels.pipeline.model_selection.selection import ModelSelection
from recmodels.pipeline.publishing.gate import check_candidate
from recmodels.pipeline.recommendation.arms import ArmRelease, format_check_prefix
from recmodels.pipeline.recommendation.candidate import Arm, ReleaseCandidate, hash_recipe
from recmodels.pipeline.run import Run

ManifestBuilder = Callable[[Run, ModelSelection, ReleaseCandidate], dict[str, Any]]
ARM_MANIFEST_KEYS = (
    "fingerprint",
    "recipe",
    "model",
    "models",
    "recheck_state",
    "evaluated",
    "recall",
    "chains",
)


def check_arms(
    selection: ModelSelection, candidate: ReleaseCandidate, live: Release | None, verdict: Verdict
) -> Verdict:
    """Return `verdict`, which is that of `control`, with each arm's checks that differ from those in it."""
    if not candidate.experiment:
        return verdict
    models = {CONTROL: selection.winner.name} | {
        arm.run.arm_name: arm.selection.winner.name for arm in candidate.arms
    }
    shares = ", ".join(
        f"{name} ({models[name]}) {share:.1%}" for name, share in candidate.experiment.shares.items()
    )
    checks = [
        *verdict["checks"],
        build_check("Experiment", "passed", f"{candidate.experiment.name}: {shares}"),
    ]
    for arm in candidate.arms:
        for check in _check_arm(arm, selection, live):
            if check not in verdict["checks"]:
                checks.append({**check, "name": format_check_prefix(arm.run.arm_name) + check["name"]})
    return build_verdict(checks)


def _check_arm(arm: Arm, control: ModelSelection, live: Release | None) -> list[Check]:
    """Check `arm` against its own live lists or, if it is new, as a change of the current settings."""
    run, selection = arm.run, arm.selection
    arm_release = ArmRelease.from_release(live, run.arm_name, run.arm) if live else None
    is_new = not (arm_release and arm_release.has_arm)
    incumbent = None
    if is_new and run.arm.settings and control.fits:
        fit = next(fit for fit in control.fits if fit.spec.name == control.winner.name)
        (incumbent,) = fitting.evaluate_fits(run, selection.split, [fit], selection.evaluation_users)
    checks = check_candidate(run, arm.candidate, selection.result_artifacts, arm_release, incumbent)["checks"]
    if not (is_new and run.arm.baseline):
        return checks
    # A baseline is expected to be worse than the live lists. Faults in the data still block through `control`.
    return [{**check, "outcome": "reported"} if check["outcome"] == "blocked" else check for check in checks]


def describe_experiment(
    run: Run, selection: ModelSelection, candidate: ReleaseCandidate, build_manifest: ManifestBuilder
) -> dict[str, Any]:
    """Return the manifest's entries for the arms and the timeline; none if the dataset never had an experiment."""
    timeline, arms = Timeline.from_dataset(run.dataset), {}
    if not (candidate.experiment or timeline.periods):
        return {}
    for arm in candidate.arms:
        manifest = build_manifest(arm.run, arm.selection, arm.candidate)
        arms[arm.run.arm_name] = {key: manifest[key] for key in ARM_MANIFEST_KEYS} | {
            "digest": arm.run.arm.digest
        }
    specs = [spec.model_dump(mode="json") for spec in run.settings.scenario_specs.values()]
    start = Log.load((candidate.inputs.source / "log").directory).reference_time or 0
    timeline = timeline.add_period(
        start, candidate.experiment, hash_json([hash_recipe(run, selection), specs])
    )
    return {"arms": arms} | timeline.to_manifest()
