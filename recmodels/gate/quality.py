"""Checks of the winner's evaluation: that it exists, and that its NDCG is not far below a baseline's."""

from recmodels.data.log import Log
from recmodels.evaluation.results import Result
from recmodels.evaluation.significance import estimate_paired_difference
from recmodels.gate.live import LiveRelease
from recmodels.gate.settings import GateSettings
from recmodels.gate.verdict import Check, Outcome, build_check

EVALUATION = "Evaluation"


def check_evaluation(winner: Result | None, log: Log, live: LiveRelease | None) -> Check:
    """Block if `winner` was not evaluated, while `live` was evaluated and has more events than `log`."""
    if winner and (quality := winner.test or winner.judged or winner.validation):
        variance = float(quality.users["recall"].to_numpy().var())
        state = {"recall_variance": variance} if variance else {}
        detail = f"{winner.name} was evaluated on {len(quality.users):,} users"
        return build_check(EVALUATION, "passed", detail, **state)
    detail = f"the log ({len(log):,} positives) is too small to hold out events of returning users"
    if live and live.is_evaluated and len(log) < len(live.log):
        detail += f", but the live release ({len(live.log):,} positives) was evaluated"
        return build_check(EVALUATION, "blocked", detail)
    return build_check(EVALUATION, "reported", detail)


def check_quality_against_baseline(
    name: str,
    winner: Result | None,
    baseline: Result | None,
    live: LiveRelease | None,
    settings: GateSettings,
) -> Check:
    """Compare `winner` with `baseline`, accepting the NDCG ratio of the first or the last forced release."""
    accepted_ratio = None
    if live:
        previous_check = live.find_check(name)
        was_below = previous_check is not None and previous_check["outcome"] in (
            "reported",
            "blocked",
        )
        accepted_ratio = live.get_state(name).get("accepted_ratio", None if was_below else 1.0)
    return check_quality(name, winner, baseline, settings, accepted_ratio)


def check_quality(
    name: str,
    winner: Result | None,
    baseline: Result | None,
    settings: GateSettings,
    accepted_ratio: float | None,
) -> Check:
    """Run a paired t-test of NDCG on the test users or, without a test part, on the `judged` validation users.

    Blocks if `winner` is below `accepted_ratio` times `baseline` significantly and by more than `max_drop`.
    An `accepted_ratio` of None accepts any ratio.
    """
    part = "test" if winner and winner.test else "judged"
    winner_quality, baseline_quality = getattr(winner, part, None), getattr(baseline, part, None)
    if not (winner and winner_quality and baseline_quality):
        return build_check(name, "skipped", "the winner or the baseline has no held-out results")
    users = winner_quality.users.join(baseline_quality.users, "user_id", maintain_order="left")
    if users.is_empty():
        return build_check(name, "skipped", f"{winner.name} and the baseline have no held-out user in common")
    winner_ndcg, baseline_ndcg = users["ndcg"].to_numpy(), users["ndcg_right"].to_numpy()
    winner_mean, baseline_mean = winner_ndcg.mean(), baseline_ndcg.mean()
    difference = estimate_paired_difference(winner_ndcg, baseline_ndcg, settings.confidence)
    outcome: Outcome = "reported" if difference.high < 0 else "passed"
    if accepted_ratio is not None:
        accepted_ndcg = accepted_ratio * baseline_ndcg
        is_significant = estimate_paired_difference(winner_ndcg, accepted_ndcg, settings.confidence).high < 0
        if is_significant and winner_mean < (1 - settings.max_drop) * accepted_ratio * baseline_mean:
            outcome = "blocked"
    if accepted_ratio is None or outcome == "blocked":
        accepted_ratio = float(winner_mean / baseline_mean) if difference.mean < 0 else 1.0
    detail = (
        f"NDCG@{winner.k} of {winner.name} is {winner_mean:.4f}, compared with {baseline_mean:.4f}, "
        f"on {len(users):,} {'test' if part == 'test' else 'validation'} users "
        f"({settings.confidence:.0%} interval of the difference: {difference.low:+.4f} to {difference.high:+.4f})"
    )
    return build_check(name, outcome, detail, accepted_ratio=accepted_ratio)
