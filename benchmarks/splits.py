"""The frozen splits under `$RECMODELS_DATASETS/splits`, each with `train.parquet` and `test.parquet`."""

import os
import sys
from pathlib import Path

import polars as pl

from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log

ALL_POSITIVE = "data.negative_feedback=false"
"""The splits count every rating as a target."""
HORIZONS = {
    "video-next": "60d",
    "beauty-next": "60d",
    "retail-next": "14d",
    "tweets-next": "14d",
    "globo-next": "3h",
}
"""The length of each test window."""


def get_split_directory(name: str) -> Path:
    if "RECMODELS_DATASETS" not in os.environ:
        sys.exit("Set RECMODELS_DATASETS to the directory that holds splits/.")
    return Path(os.environ["RECMODELS_DATASETS"], "splits", name).resolve()


def get_split_kind(split: str) -> str:
    """The value of `--split` that matches the method by which `split` was created."""
    if split.endswith("-last"):
        return "last"
    return "time" if split.endswith("-next") or "@" in split else "per-user" if split == "video" else "random"


def list_split_overrides(split: str, directory: Path) -> list[str]:
    """The settings that describe the task of `split`: its kind, its horizon, its `k` and its catalogue."""
    horizon = f"{split.rpartition('+')[2]}d" if "@" in split else HORIZONS.get(split)
    overrides = [ALL_POSITIVE, f"split.kind={get_split_kind(split)}", f"k={get_list_length(split)}"]
    overrides += [f"horizon={horizon}"] if horizon else []
    catalogue = directory / "catalogue.parquet"
    return overrides + ([f"data.catalogue={catalogue}"] if catalogue.exists() else [])


def get_list_length(split: str) -> int:
    return 10 if split.endswith("-last") else 20


def load_split(directory: Path) -> tuple[Log, HoldoutSet]:
    train, test = (
        Log.from_frame(
            pl.read_parquet(directory / f"{part}.parquet", columns=["user_id", "item_id"]).cast(pl.String)
        )
        for part in ("train", "test")
    )
    return train, HoldoutSet.from_logs(train, test, train.ids)
