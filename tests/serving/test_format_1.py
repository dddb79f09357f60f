"""Backward compatibility with a release of version 0.1.0, whose model is a default blend of small members."""

import shutil
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

import recmodels
from recmodels.lake.releases import Dataset

FORMAT_1_LAKE = Path(__file__).with_name("format-1")


def test_format_1_release_is_intact_and_reproduces_fold_in_scores(tmp_path):
    lake = shutil.copytree(FORMAT_1_LAKE, tmp_path / "lake")
    assert Dataset(lake, "shop").get_live_release().is_intact()
    release = recmodels.load(lake)
    assert release.model == "blend"
    assert release.recommend(release.bundle.log.ids.users).height == 5 * len(release.bundle.log.ids.users)
    expected = pl.read_parquet(lake / "folded-in.parquet")
    actual = release.recommend_for(release.bundle.log.ids.items[:3].to_list())
    assert_frame_equal(actual.select(expected.columns), expected, abs_tol=1e-3)
