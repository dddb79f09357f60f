"""The feature stages, which `FEATURE_STAGES` lists. Each function imports its library on first use."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from recmodels.data.edges import EdgeSettings
from recmodels.data.histories import Arrays
from recmodels.data.log import Ids, Log
from recmodels.embeddings.item_edges import build_item_edges
from recmodels.embeddings.settings import LineSettings, SubstructureSettings, SvdSettings
from recmodels.embeddings.text import select_text
from recmodels.lake.arrays import save_arrays
from recmodels.lake.artifacts import Artifact, Recipe
from recmodels.numerics.memory import translate_gpu_memory_errors
from recmodels.pipeline.ingestion.ingest import read_catalogue
from recmodels.pipeline.run import Run
from recmodels.pipeline.stages import FEATURE_STAGES

ARRAYS_FILE, TEXT_FILE = "arrays.safetensors", "text.parquet"
FeatureOutput = tuple[Arrays, dict[str, Any]]
"""The arrays of a feature stage, and its facts for the report."""


@dataclass(frozen=True)
class FeatureInputs:
    log_directory: Path
    """The training log. A stage with a parent may read only the item ids, which are in its cache key."""
    parent_arrays: Arrays
    settings: dict[str, Any]
    seed: int
    device: str


def build_features(
    run: Run, name: str, log: Artifact, parent: Artifact | None, settings: dict[str, Any]
) -> Artifact:
    """Return the artifact of the feature stage `name`. `parent` is the artifact of its parent stage, if any."""
    stage, seed = FEATURE_STAGES[name], run.settings.seed
    device = run.device if stage.uses_device else "cpu"

    def build_artifact(output_directory: Path) -> dict[str, Any]:
        compute_arrays: Callable[[FeatureInputs], FeatureOutput] = globals()[stage.function_name]
        parent_arrays = load_arrays(parent) if parent else {}
        arrays, facts = compute_arrays(FeatureInputs(log.directory, parent_arrays, settings, seed, device))
        save_arrays(output_directory / ARRAYS_FILE, arrays)
        return facts

    recipe_settings = [settings, seed if stage.uses_seed else None, device, log.checksums["items.parquet"]]
    parents = {stage.parent or "log": parent or log}
    return run.get_or_build_artifact(Recipe(name, recipe_settings, parents), build_artifact)


def extract_text(run: Run, catalogue: Artifact) -> Artifact:
    """Return the result of `select_text` as an artifact, whose digest does not depend on stock or prices."""

    def build_artifact(output_directory: Path) -> dict[str, Any]:
        texts = select_text(read_catalogue(catalogue))
        texts.rechunk().write_parquet(output_directory / TEXT_FILE)
        return {"item_count": len(texts)}

    return run.get_or_build_artifact(Recipe("plan", "text", {"catalogue": catalogue}), build_artifact)


def load_arrays(artifact: Artifact) -> Arrays:
    return load_file(artifact.directory / ARRAYS_FILE)


def compute_edges(inputs: FeatureInputs) -> FeatureOutput:
    edges, facts = build_item_edges(Log.load(inputs.log_directory), EdgeSettings(**inputs.settings))
    return {column.name: column.to_numpy() for column in edges}, facts


def compute_line_embeddings(inputs: FeatureInputs) -> FeatureOutput:
    from recmodels.embeddings.line import train_line

    item_count = len(Ids.load(inputs.log_directory).items)
    settings = LineSettings(**inputs.settings)
    with translate_gpu_memory_errors("line"):
        return train_line(inputs.parent_arrays, item_count, settings, inputs.seed, inputs.device), {}


def compute_svd_factors(inputs: FeatureInputs) -> FeatureOutput:
    from recmodels.embeddings.svd import compute_svd

    histories = Log.load(inputs.log_directory).to_histories()
    return compute_svd(histories, SvdSettings(**inputs.settings), inputs.seed), {}


def compute_substructure_embeddings(inputs: FeatureInputs) -> FeatureOutput:
    from recmodels.embeddings.substructures import embed_substructures

    return embed_substructures(inputs.parent_arrays, SubstructureSettings(**inputs.settings), inputs.seed), {}
