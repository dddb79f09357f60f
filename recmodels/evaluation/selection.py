"""Model selection by validation NDCG."""

from collections.abc import Collection, Sequence

from recmodels.evaluation.results import Quality, Result
from recmodels.evaluation.significance import CONFIDENCE, estimate_paired_difference


def rank_results(results: Sequence[Result]) -> list[tuple[Result, Quality | None]]:
    """Pair each result with its `judged` (else `validation`) quality; sort by descending NDCG, unevaluated last."""
    pairs = [(result, result.judged or result.validation) for result in results]
    return sorted(pairs, key=lambda pair: -pair[1].estimate_metric().mean if pair[1] else 1)


def select_winner(results: Sequence[Result], candidates: Collection[str] | None = None) -> str:
    """Return the name in `candidates` (default: all) with the highest validation NDCG. Test is not used.

    `blend` contains the other models, so it is selected unless one is significantly better. If no candidate was
    evaluated, returns `trending` if it is a candidate, else the first candidate.
    """
    qualities = {
        result.name: quality
        for result, quality in rank_results(results)
        if candidates is None or result.name in candidates
    }
    user_ndcg = {name: quality.users["ndcg"].to_numpy() for name, quality in qualities.items() if quality}
    if not user_ndcg:
        return "trending" if "trending" in qualities else next(iter(qualities))
    if "blend" not in user_ndcg:
        return next(iter(user_ndcg))
    comparison_count = max(len(user_ndcg) - 1, 1)
    confidence = 1 - (1 - CONFIDENCE) / comparison_count  # Bonferroni correction
    for name, ndcg in user_ndcg.items():
        if estimate_paired_difference(ndcg, user_ndcg["blend"], confidence).low > 0:
            return name
    return "blend"
