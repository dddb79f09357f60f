"""The figures that the BiInfGCN paper reports. The Graph + MLP paper reports its accuracy only as plots."""

import math

from recmodels.papers.experiments import PAPER_K
from recmodels.papers.results import Setup

Figures = tuple[float, float]
"""Pooled recall (Eq. 20) and NDCG at `PAPER_K`."""

COUNT_TOLERANCE = 0.01
DATASET_COUNTS = {
    "Video": {"users": 5130, "items": 1685, "pairs": 37_126},
    "Last.fm": {"users": 1880, "items": 4489, "pairs": 52_668},
    "Automotive": {"users": 2928, "items": 1835, "pairs": 20_473},
}
"""Table 3. The tuples below have the same order."""

_BIINFGCN = (0.1596, 0.0835), (0.2854, 0.2252), (0.1055, 0.0549)
_TABLE_7 = {
    "lfm": ((0.1269, 0.0675), (0.1773, 0.1278), (0.0584, 0.0303)),
    "ngcf": ((0.1157, 0.0557), (0.2452, 0.1866), (0.0791, 0.0510)),
    "lightgcn": ((0.1504, 0.0774), (0.2800, 0.2218), (0.0987, 0.0528)),
    "ultragcn": ((0.1443, 0.0767), (0.2800, 0.2221), (0.0982, 0.0514)),
    "biinfgcn": _BIINFGCN,
}
_TABLES = {
    "dimensions": {
        "16": ((0.1541, 0.0805), (0.2724, 0.2087), (0.0937, 0.0494)),
        "32": ((0.1555, 0.0812), (0.2760, 0.2154), (0.0957, 0.0521)),
        "64": ((0.1563, 0.0815), (0.2806, 0.2177), (0.0977, 0.0528)),
        "128": _BIINFGCN,
        "256": ((0.1559, 0.0815), (0.2798, 0.2166), (0.0914, 0.0503)),
    },
    "layers": {
        "1": ((0.1478, 0.0756), (0.2715, 0.2072), (0.0747, 0.0401)),
        "2": ((0.1538, 0.0793), (0.2804, 0.2151), (0.0895, 0.0488)),
        "3": ((0.1559, 0.0799), (0.2847, 0.2194), (0.0966, 0.0511)),
        "4": _BIINFGCN,
        "5": ((0.1597, 0.0836), (0.2854, 0.2253), (0.1045, 0.0549)),
    },
    "order": {"LINE-1": ((0.1582, 0.0807), (0.2822, 0.2254), (0.1023, 0.0548)), "LINE-2": _BIINFGCN},
    "baselines": _TABLE_7,
    "published": _TABLE_7,
}


def find_dataset(setup: Setup) -> str | None:
    """Return the name of the paper's dataset whose counts are within `COUNT_TOLERANCE` of those of the log."""
    matches = (
        name
        for name, counts in DATASET_COUNTS.items()
        if all(
            math.isclose(setup.counts[key], count, rel_tol=COUNT_TOLERANCE) for key, count in counts.items()
        )
    )
    return next(matches, None) if setup.paper == "biinfgcn" else None


def find_figures(setup: Setup, experiment_key: str) -> dict[str, Figures]:
    """Return the published figures by row label; none if the paper has none for this log and list length."""
    dataset = find_dataset(setup)
    if dataset is None or setup.k != PAPER_K:
        return {}
    dataset_index = list(DATASET_COUNTS).index(dataset)
    return {label: figures[dataset_index] for label, figures in _TABLES.get(experiment_key, {}).items()}
