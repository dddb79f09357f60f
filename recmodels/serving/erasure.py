"""Removing erased users from the tables, logs and fits of a release."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from safetensors.numpy import load_file

from recmodels.data.histories import Array, Arrays
from recmodels.lake.arrays import save_arrays
from recmodels.lake.erased import ErasedUsers
from recmodels.models.erasure import remove_user_state, select_csr_rows
from recmodels.models.storage import DESCRIPTION_FILE, STATE_FILE
from recmodels.serving.bundle import LISTINGS_FILE, get_scenario_directory, read_specs

Changes = Iterator[tuple[Path, pl.DataFrame | Arrays]]
"""The path and the new content of each file that changes."""


def write_erased_files(release_directory: Path, erased: ErasedUsers, output_directory: Path) -> None:
    """Write each data file of the release that holds an erased user to `output_directory`, without those users."""
    bundles = [path.parent for path in release_directory.rglob("serving.json")]
    for changes in (
        _erase_tables(release_directory, bundles, erased),
        *(_erase_indexed_files(bundle, erased) for bundle in bundles),
    ):
        for path, content in changes:
            target = output_directory / path.relative_to(release_directory)
            target.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, pl.DataFrame):
                content.write_parquet(target, compression_level=1)
            else:
                save_arrays(target, content)


def _erase_tables(release_directory: Path, bundles: list[Path], erased: ErasedUsers) -> Changes:
    """Yield the tables that name users by id."""
    columns = dict.fromkeys(release_directory.rglob("*.parquet"), "user_id")
    for bundle in bundles:
        for name, spec in read_specs(bundle).items():
            path = get_scenario_directory(bundle, name) / LISTINGS_FILE
            if path in columns and "user_id" in (spec.traits.key_column, spec.traits.listed_column):
                columns[path] = "key" if spec.traits.key_column == "user_id" else "listed_id"
    for path, column in columns.items():
        table = pl.scan_parquet(path, glob=False)
        # A catalogue's `user_id` is an attribute of an item, such as its seller.
        if column in table.collect_schema() and path.name != "catalogue.parquet":
            is_erased = erased.match_ids(table.select(column).collect().to_series())
            if is_erased.any():
                yield path, table.collect().filter(~is_erased)


def _erase_indexed_files(bundle: Path, erased: ErasedUsers) -> Changes:
    """Yield the files that refer to users by their index in the log. Items keep their indices."""
    is_kept = ~erased.match_ids(
        pl.read_parquet(bundle / "log/users.parquet", glob=False).to_series()
    ).to_numpy()
    if is_kept.all():
        return
    events = pl.read_parquet(bundle / "log/events.parquet", glob=False)
    users = events["user"].to_numpy()
    is_kept_event, new_indices = pl.Series(is_kept[users]), np.cumsum(is_kept, dtype=np.int32) - 1
    yield bundle / "log/events.parquet", events.with_columns(user=new_indices[users]).filter(is_kept_event)
    histories = events.filter(~is_kept_event).group_by("user").agg(pl.col("item").unique())["item"]
    del events, users

    for path in (bundle / "model").rglob(DESCRIPTION_FILE):
        state = load_file(path.with_name(STATE_FILE))
        if changes := remove_user_state(json.loads(path.read_text())["settings"], state, is_kept):
            yield path.with_name(STATE_FILE), state | changes
    for name, spec in read_specs(bundle).items():
        if spec.type == "similar-items":
            path = get_scenario_directory(bundle, name) / "fit" / STATE_FILE
            yield path, _remove_groups(load_file(path), [items.to_numpy() for items in histories])


def _remove_groups(state: Arrays, histories: list[Array]) -> Arrays:
    """Return the state of `similar-items` without the rows that `split_groups` made of each of `histories`."""
    from recmodels.scenarios.co_occurrence import MAX_GROUP_SIZE  # deferred, because it imports torch

    indptr, indices = state["indptr"], state["indices"]
    sizes = np.diff(indptr)
    is_kept = np.ones(len(sizes), bool)
    for items in histories:
        part_count = math.ceil(len(items) / MAX_GROUP_SIZE)
        part_sizes = np.diff(np.arange(part_count + 1) * len(items) // part_count)
        for size, count in zip(*np.unique(part_sizes, return_counts=True), strict=True):
            rows = np.flatnonzero(is_kept & (sizes == size))
            is_part = np.isin(indices[indptr[rows, None] + np.arange(size)], items).all(1)
            is_kept[rows[is_part][:count]] = False
    kept_indptr, is_kept_entry = select_csr_rows(indptr, is_kept)
    return state | {"indptr": kept_indptr, "indices": indices[is_kept_entry]}
