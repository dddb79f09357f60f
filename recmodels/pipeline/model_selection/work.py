"""Estimates of work from the size of a log. One unit is about a second on two reference cores (docs/speed.md).

A run plans with these and never with the clock, so that equal inputs give equal lists on a busy machine.
"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from recmodels.data.log import Log
from recmodels.lake.artifacts import Artifact, Recipe
from recmodels.pipeline.fits.plan import ModelSpec
from recmodels.pipeline.run import Run

NANOSECOND = 0.5e-9
"""The units per nanosecond of one AVX2 core, for which the coefficients below are rough estimates."""


@dataclass(frozen=True)
class LogSize:
    user_count: int
    item_count: int
    pair_count: int

    @classmethod
    def from_artifact(cls, run: Run, artifact: Artifact) -> Self:
        """The size of the log in `artifact`. It is cached, so that an unchanged run does not read the log."""

        def build_artifact(output_directory: Path) -> dict[str, Any]:
            log = Log.load(artifact.directory)
            return asdict(cls(len(log.ids.users), len(log.ids.items), int(log.count_item_users().sum())))

        return cls(
            **run.get_or_build_artifact(Recipe("plan", "size", {"log": artifact}), build_artifact).facts
        )


def is_network(spec: ModelSpec) -> bool:
    """Whether the model is built in and trained in epochs, so that `pair_budget` limits its work."""
    return "pair_budget" in spec.settings and not spec.plugin


def estimate_epoch(spec: ModelSpec, size: LogSize) -> float:
    """The work of one training epoch of the network `spec`."""
    settings, is_mlp = spec.settings, "match_dimensions" in spec.settings
    if "epoch_events" in settings:
        token_work = settings["dimensions"] * (
            settings["layers"] * (50 + settings["dimensions"]) + 40 + 0.16 * settings["negatives"]
        )
        return NANOSECOND * (
            min(size.pair_count, settings["epoch_events"]) * token_work + 100 * size.pair_count
        )
    steps = max(settings["steps"], min(size.user_count / settings["block_users"], settings["most_steps"]))
    negatives = min(max(size.item_count / 16, 512), 2048)
    user_visits, item_visits, propagations = steps * size.user_count, steps * size.item_count, steps
    if size.user_count > settings["subgraph_users"]:
        steps, negatives = (
            min(max(steps, 32), 64),
            min(negatives, max(512, 16 * size.pair_count / size.user_count)),
        )
        # Gathering and scattering a row costs more than streaming it, and misses the cache.
        user_visits, propagations = 2 * size.user_count, 4
        item_visits = 2 * min(steps * size.item_count, size.pair_count + steps * 2**13)
    if is_mlp:
        return NANOSECOND * (30_000 * size.user_count + 400 * size.pair_count + 5000 * item_visits)
    right_dimensions = settings.get("line", {}).get("dimensions", 0)
    loss = (settings["dimensions"] + right_dimensions) * (
        0.6 * size.pair_count + 0.12 * size.user_count * negatives
    )
    propagation = 0.5 * settings.get("layers", 0) * propagations * size.pair_count
    return NANOSECOND * (loss + settings["dimensions"] * (propagation + 12 * (user_visits + item_visits)))


def estimate_closed_form(spec: ModelSpec, size: LogSize) -> float:
    """The work of one fit of `spec`, which is not a network, without the selection of its settings."""
    co_occurrences = min(2 * size.pair_count**2 / size.user_count, 40 * size.pair_count * size.item_count)
    match spec.name:
        case "ease":
            return NANOSECOND * (
                0.03 * min(size.item_count, spec.settings["top_items"]) ** 3 + 300 * size.pair_count
            )
        case "temporal-ranker":
            snapshot = 800 * min(size.pair_count, 500_000) + 8000 * size.item_count
            return NANOSECOND * (
                spec.settings["cutoffs"] * snapshot + spec.settings["users"] * (3e5 + 7 * size.item_count)
            )
        case "content":
            return NANOSECOND * 60_000 * size.item_count
        case "graph-filter" | "item-knn":
            neighbours = min(60 * co_occurrences, 4 * co_occurrences + 5 * size.item_count**2)
            return NANOSECOND * (
                neighbours + spec.settings.get("rank", 0) * (10 * size.pair_count + 600 * size.item_count)
            )
    return NANOSECOND * 300 * size.pair_count


def estimate_ranking(spec: ModelSpec, size: LogSize) -> float:
    """The work that the member `spec` adds to the lists of all users."""
    sparse_terms = size.pair_count / size.user_count * (spec.settings.get("neighbours") or 0)
    is_reranker = "match_dimensions" in spec.settings or "cutoffs" in spec.settings
    pair_work = 1000 * spec.settings["candidates"] if is_reranker else 0
    if "epoch_events" in spec.settings:
        length, width = (
            min(spec.settings["length"], size.pair_count / size.user_count),
            spec.settings["dimensions"],
        )
        pair_work = length * width * (20 + (spec.settings["layers"] - 1) * (width - 10))
    return (
        NANOSECOND
        * size.user_count
        * (5 * min(size.item_count, 10_000) + 50 * min(sparse_terms, size.item_count) + pair_work)
    )


def estimate_evaluation(spec: ModelSpec, size: LogSize) -> float:
    return (
        0.1
        + 2e-7 * size.pair_count
        + 4e-9 * (1 + len(spec.members)) * min(size.user_count, 5000) * size.item_count
    )


def estimate_fixed_stages(size: LogSize) -> dict[str, float]:
    """The work of the stages that a budget does not shorten, by label."""
    scored_pairs = min(size.user_count, 3000) * size.item_count
    blend = 2 + 1e-6 * size.pair_count + 5e-9 * scored_pairs
    return {
        "edges": 2e-7 * size.pair_count,
        "line": 0.4 + 4e-6 * min(size.pair_count, 1e6) + 8e-5 * size.item_count,
        "svd": 3e-7 * size.pair_count + 2e-5 * size.item_count,
        "substructures": 1,
        "train blend": blend + 1,
        "evaluate blend": 0.5 + 2e-8 * scored_pairs,
        "refit blend": blend,
        "recommend": size.user_count * (1.5e-4 + 1e-8 * min(size.item_count, 20_000)),
        "publish": 0.5 + 1e-6 * size.pair_count + 2e-5 * size.user_count,
    }


def get_default_fit_work(size: LogSize) -> float:
    """The default work for fitting members. It grows more slowly than the log, and faster for a wide one."""
    return 0.068 * size.pair_count**0.35 * (size.user_count + size.item_count) ** 0.15
