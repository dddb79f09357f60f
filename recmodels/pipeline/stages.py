"""The stages of a run, in execution order. The CLI imports this module, so it imports no library."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal


@dataclass(frozen=True)
class FeatureStage:
    """A stage that computes named arrays from the training log. Its fields determine its cache key."""

    function_name: str
    """The function in `recmodels.pipeline.fits.features` that computes the arrays."""
    parent: str | None = None
    """The earlier feature stage whose arrays are the input. None means that the input is the log."""
    uses_seed: bool = True
    uses_device: bool = False
    """Whether the stage runs on the run's device. Other stages always run on the CPU."""
    is_slow_on_host: bool = False
    """Whether a run on a GPU builds it in a thread, while the models that do not need it train."""
    only_initializes: bool = False
    """Whether its arrays only initialize parameters, so that a fit that continues from another skips it."""


FEATURE_STAGES = {
    "edges": FeatureStage("compute_edges", uses_seed=False),
    "line": FeatureStage("compute_line_embeddings", parent="edges", uses_device=True, only_initializes=True),
    "svd": FeatureStage("compute_svd_factors", is_slow_on_host=True),
    "substructures": FeatureStage("compute_substructure_embeddings", parent="svd", is_slow_on_host=True),
}
STAGES = ("ingest", "split", *FEATURE_STAGES, "train", "evaluate", "recommend", "publish")

if TYPE_CHECKING:
    Stage = str
else:
    Stage = Literal[STAGES]  # Prefect validates flow parameters against it, and the UI lists its values


def is_included(stage: Stage, until: Stage) -> bool:
    """Whether a run that stops after `until` includes `stage`."""
    return STAGES.index(stage) <= STAGES.index(until)
