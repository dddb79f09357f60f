"""The experiments of each paper, defined as models with settings overrides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Paper = Literal["biinfgcn", "graph-mlp"]
LIST_LENGTHS = (5, 10, 15, 20, 25, 30)
PAPER_K = 20
"""The list length of the published figures."""
TRAIN_SHARES = (0.3, 0.5, 0.7, 0.9)


@dataclass(frozen=True)
class Variant:
    model: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    share: float | None = None
    """Fraction of the log used for training; None keeps the run's split."""


@dataclass(frozen=True)
class Experiment:
    title: str
    variants: Mapping[str, Variant]
    """A variant whose settings resolve to those of an earlier one is omitted, so a table suits either preset."""
    view: Literal["table", "readings", "curves", "lengths", "shares"] = "table"
    baselines: Sequence[str] = ()
    """The models that follow `variants`, unless the caller names others."""
    is_opt_in: bool = False
    """Whether it runs only when named. The published settings train for thousands of epochs."""

    def list_variants(self, baselines: Sequence[str] = ()) -> dict[str, Variant]:
        """Return every row by label. In a comparison, `baselines` replace the default ones."""
        models = (baselines or self.baselines) if self.baselines else ()
        variants = dict(self.variants) | {model: Variant(model) for model in models}
        if self.view != "shares":
            return variants
        return {
            f"{label} {share}": replace(variant, share=share)
            for label, variant in variants.items()
            for share in TRAIN_SHARES
        }


def _build_biinfgcn_variant(**settings: Any) -> Variant:
    return Variant("biinfgcn", settings)


def _build_graph_mlp_variant(**settings: Any) -> Variant:
    return Variant("graph-mlp", settings)


def _build_readings(model: Paper, readings: Mapping[str, Mapping[str, Any]]) -> Experiment:
    variants = {
        label: Variant(model, {"preset": "paper", **settings}) for label, settings in readings.items()
    }
    return Experiment("Readings of the text", variants, "readings", is_opt_in=True)


_MEAN_POOL, _FIXED_LINE, _UNSCALED_LINE = {"pool": "mean"}, {"right_rate": 0}, {"right_length": None}
_ADAM, _SGD = {"right_optimiser": "adam", "right_rate": 0.1}, {"left_optimiser": "sgd"}
_BIINFGCN_READINGS: dict[str, Mapping[str, Any]] = {
    "sum pool": {},
    "sum pool, fixed LINE": _FIXED_LINE,
    "sum pool, symmetric mutual term": {"mutual": "symmetric"},
    "sum pool, Adam on both": _ADAM,
    "mean pool": _MEAN_POOL,
    "mean pool, fixed LINE": _MEAN_POOL | _FIXED_LINE,
    "mean pool, unscaled LINE": _MEAN_POOL | _UNSCALED_LINE,
    "mean pool, symmetric mutual term": _MEAN_POOL | {"mutual": "symmetric"},
    "mean pool, no mutual term": _MEAN_POOL | {"mutual": False},
    "mean pool, Adam on both": _MEAN_POOL | _ADAM,
    "mean pool, SGD on both": _MEAN_POOL | _SGD,
    "mean pool, fixed LINE, SGD on the summed loss": _MEAN_POOL | _FIXED_LINE | _SGD | {"reduction": "sum"},
}
_ZEROS = {"unrated": "zero"}
_GRAPH_MLP_READINGS: dict[str, Mapping[str, Any]] = {
    "observed ratings": {},
    "observed ratings, K = 10": {"svd": {"rank": 10}},
    "observed ratings, neighbours' substructures": {"substructures": {"node_vector": "neighbours"}},
    "unrated as 0": _ZEROS,
    "unrated as 0, K = 10": _ZEROS | {"svd": {"rank": 10}},
    "unrated as 0, neighbours' substructures": _ZEROS | {"substructures": {"node_vector": "neighbours"}},
    "unrated as 0, item graph too": _ZEROS | {"substructures": {"sides": ["user", "item"]}},
}

_LINE_ORDER_VARIANTS = {f"LINE-{order}": _build_biinfgcn_variant(line={"order": order}) for order in (1, 2)}
_LEFT_TOWER = _build_biinfgcn_variant(towers="left", trend=0)
_WITHOUT_TIME = _build_biinfgcn_variant(recency=0, trend=0)
_GRAPH_MLP = {"graph-mlp": _build_graph_mlp_variant()}
_GRAPH_MLP_BASELINES = ("lda", "cmf", "knn-gbdt", "knn-bayes", "svd", "user-knn", "item-knn", "popular")

EXPERIMENTS: dict[Paper, dict[str, Experiment]] = {
    "biinfgcn": {
        "dimensions": Experiment(
            "Table 4: the right tower's dimensions",
            {
                str(size): _build_biinfgcn_variant(line={"dimensions": size})
                for size in (16, 32, 64, 128, 256)
            },
        ),
        "layers": Experiment(
            "Table 5: layers", {str(count): _build_biinfgcn_variant(layers=count) for count in range(1, 6)}
        ),
        "order": Experiment("Table 6: LINE's order", _LINE_ORDER_VARIANTS),
        "convergence": Experiment("Convergence of both orders", _LINE_ORDER_VARIANTS, "curves"),
        "baselines": Experiment(
            "Table 7: comparison with the baselines",
            {
                "biinfgcn": _build_biinfgcn_variant(),
                "biinfgcn, without recency and trend": _WITHOUT_TIME,
                "biinfgcn, left tower alone": _LEFT_TOWER,
            },
            baselines=("ultragcn", "lightgcn", "ngcf", "lfm", "popular"),
        ),
        "ablations": Experiment(
            "Ablations",
            {
                "complete model": _build_biinfgcn_variant(),
                "left tower alone": _LEFT_TOWER,
                "right tower alone": _build_biinfgcn_variant(towers="right", trend=0, similarity="cosine"),
                "without recency and trend": _WITHOUT_TIME,
                "with recency and trend": _build_biinfgcn_variant(recency=None, trend=None),
                "neither the joined nor the mutual term": _build_biinfgcn_variant(joined=False, mutual=False),
                "the joined term, no mutual term": _build_biinfgcn_variant(joined=True, mutual=False),
                "the joined and mutual terms": _build_biinfgcn_variant(joined=True, mutual=True),
            },
        ),
        "published": Experiment(
            "The published settings",
            {model: Variant(model, {"preset": "paper"}) for model in ("biinfgcn", "lightgcn")},
            is_opt_in=True,
        ),
        "readings": _build_readings("biinfgcn", _BIINFGCN_READINGS),
    },
    "graph-mlp": {
        "lengths": Experiment(
            "F1 and recall against list length", _GRAPH_MLP, "lengths", _GRAPH_MLP_BASELINES
        ),
        "shares": Experiment("Recall against training share", _GRAPH_MLP, "shares", _GRAPH_MLP_BASELINES),
        "baselines": Experiment(
            "Quality and time by model",
            _GRAPH_MLP | {"graph-mlp, ranking objective": _build_graph_mlp_variant(objective="ranking")},
            baselines=_GRAPH_MLP_BASELINES,
        ),
        "svd": Experiment(
            "With and without SVD",
            {"with": _build_graph_mlp_variant(), "without": _build_graph_mlp_variant(svd={"rank": None})},
        ),
        "activations": Experiment(
            "Activation function",
            {name: _build_graph_mlp_variant(activation=name) for name in ("relu", "tanh", "sigmoid")},
        ),
        "ablations": Experiment(
            "The graph and Skip-gram",
            {
                "complete model": _build_graph_mlp_variant(),
                **{
                    label: _build_graph_mlp_variant(substructures=settings)
                    for label, settings in (
                        ("no graph", {"sides": []}),
                        ("graph without Skip-gram", {"kinds": []}),
                        ("graphlets alone", {"kinds": ["graphlets"]}),
                        ("subtrees alone", {"kinds": ["subtrees"]}),
                        ("graphlets and subtrees", {"kinds": ["graphlets", "subtrees"]}),
                        ("own substructures", {"node_vector": "own"}),
                        ("neighbours' substructures", {"node_vector": "neighbours"}),
                        ("with an item graph", {"sides": ["user", "item"]}),
                    )
                },
            },
        ),
        "published": Experiment(
            "The published settings", {"graph-mlp": _build_graph_mlp_variant(preset="paper")}, is_opt_in=True
        ),
        "readings": _build_readings("graph-mlp", _GRAPH_MLP_READINGS),
    },
}

SPLIT_SETTINGS: dict[Paper, dict[str, Any]] = {
    "biinfgcn": {"kind": "per-user", "test": 0.2},
    "graph-mlp": {"kind": "random", "test": 0.3},
}
"""The split settings that each paper uses."""
