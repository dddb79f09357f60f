"""A fitted scenario on disk. Opening one does not import torch.

fit.json               the type, and whether its baseline won
items.parquet          the item ids that the arrays are indexed by
state.safetensors      the arrays of `Scenario.fit`
reranker.safetensors   the reranker's weights; no arrays if there is no reranker
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl
from safetensors import safe_open

from recmodels.lake.arrays import save_arrays
from recmodels.scenarios.registry import SCENARIO_TYPES

if TYPE_CHECKING:
    from recmodels.data.histories import Arrays
    from recmodels.scenarios.model import ScenarioModel
    from recmodels.scenarios.scenario import ScenarioContext


def save_scenario(
    directory: Path,
    type_name: str,
    is_baseline: bool,
    item_ids: pl.Series,
    state: "Arrays",
    reranker: "Arrays",
) -> None:
    (directory / "fit.json").write_text(json.dumps({"type": type_name, "is_baseline": is_baseline}))
    item_ids.to_frame().rechunk().write_parquet(directory / "items.parquet")
    save_arrays(directory / "state.safetensors", state)
    save_arrays(directory / "reranker.safetensors", reranker)


def copy_scenario(source: Path, target: Path) -> None:
    target.mkdir(parents=True)
    for name in ("fit.json", "items.parquet", "state.safetensors", "reranker.safetensors"):
        shutil.copyfile(source / name, target / name)


class SavedScenario:
    """An opened directory of `save_scenario`. Its arrays are memory-mapped, so they outlive the directory."""

    def __init__(self, directory: Path) -> None:
        description = json.loads((directory / "fit.json").read_text())
        self._type_name, self._is_baseline = description["type"], description["is_baseline"]
        self.item_ids = pl.read_parquet(directory / "items.parquet", glob=False).to_series()
        self._files = [
            safe_open(directory / f"{name}.safetensors", "numpy") for name in ("state", "reranker")
        ]

    def build_model(self, context: "ScenarioContext") -> "ScenarioModel":
        from recmodels.numerics.devices import to_tensor
        from recmodels.ranking.reranker import Reranker
        from recmodels.scenarios.model import ScenarioModel

        state, weights = ({name: file.get_tensor(name) for name in list(file.keys())} for file in self._files)
        scenario_class = SCENARIO_TYPES[self._type_name].load_class()
        scenario = scenario_class(replace(context, item_ids=self.item_ids), state)
        reranker = Reranker.from_state({name: to_tensor(array, "cpu") for name, array in weights.items()})
        return ScenarioModel(scenario, reranker, self._is_baseline)
