import gc
import os
import re
import subprocess
import sys
import tempfile

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import recmodels
from recmodels.errors import InputError
from recmodels.flows.cli.main import main
from tests.shop import ROOT

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)
SCRIPT = """
import ctypes, logging, os, sys, tempfile
from unittest.mock import Mock
import numpy as np, torch
import recmodels.numerics.threads

recmodels.numerics.threads.read_cpu_quota = lambda: 1
recmodels.numerics.threads.os.sched_getaffinity = lambda pid: range(4)
os.environ.pop("OMP_NUM_THREADS", None)
ctypes.CDLL.mallopt = Mock()
torch.set_num_threads(2)

def get_state():
    variables = [os.environ.get(name) for name in ("OMP_NUM_THREADS", "THP_MEM_ALLOC_ENABLE")]
    seeds = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
    return variables, seeds, torch.get_num_threads(), logging.getLogger("recmodels").handlers[:], os.getcwd()

state = get_state()
exec(sys.argv[1])
assert get_state() == state
ctypes.CDLL.mallopt.assert_not_called()
assert "prefect" not in sys.modules
assert leaderboard["ndcg_p_value"].count() == 6 and scores.shape == (len(users), len(items))
"""
RUN_SCRIPT = """
from recmodels.pipeline.graph import run_pipeline
from recmodels.settings import Settings

run_pipeline(Settings.load(sources=["events.csv"], models="ease", k=10, lake="lake"))
"""


def drop_release(lists):
    return lists.drop("release")


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


def test_documented_examples_give_the_lists_of_a_run_and_leave_the_process_unchanged(shop_data, tmp_path):
    assert len(EXAMPLES[0].splitlines()) <= 10
    shop_data[0].write_csv(tmp_path / "events.csv")
    script = f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{SCRIPT}"
    result = subprocess.run(
        [sys.executable, "-c", script, "\n".join(EXAMPLES)], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    # Rounding depends on the thread count, which the script's CPU quota limits to 1.
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    subprocess.run([sys.executable, "-c", RUN_SCRIPT], cwd=tmp_path, env=os.environ | one_thread, check=True)
    saved, published = (
        drop_release(recmodels.load(tmp_path / name).lists()) for name in ("my_model", "lake")
    )
    assert_frame_equal(saved, published, check_exact=True)


def test_every_kind_of_table_gives_the_same_lists(shop_data):
    events = shop_data[0]
    frame = events.to_pandas()
    offset_times = pa.array(frame["time"]).cast(pa.timestamp("us", "+05:30"))
    tables = [
        events.lazy(),
        events.drop("time").to_arrow().append_column("time", offset_times),
        frame.astype({"item_id": "category"}).set_index("user_id"),
    ]
    expected = recmodels.fit(events, "trending").lists()
    for table in tables:
        assert_frame_equal(recmodels.fit(table, "trending").lists(), expected)


def test_pandas_ids_of_mixed_types_and_floats_keep_their_text():
    frame = pd.DataFrame({"who": [1.0, 1.0, 2.0, None], 7: [22423, "85123A", 22423, "x"]})
    model = recmodels.fit(frame, "popular", user="who", item="7")
    assert model.lists().select("user_id", "item_id").rows() == [("2", "85123A")]
    assert model.leaderboard.is_empty()


def test_settings_tables_and_shorthands_apply(shop_data):
    events, catalogue = shop_data
    denied = events["item_id"].mode().min()
    scenarios = {"page": {"type": "trending"}}
    model = recmodels.fit(
        events,
        "svd",
        rank=4,
        k=3,
        split="per-user",
        catalogue=catalogue,
        lists={"deny": [denied]},
        scenarios=scenarios,
    )
    assert model.settings["rank"] == 4
    assert model.lists()["rank"].max() == 3 and denied not in model.lists()["item_id"]
    assert "title" in model.recommend_for([denied]).columns and model.lists("page").height
    assert re.fullmatch(r"FittedRecommender\(model='svd', k=3, users=\d+, items=\d+\)", repr(model))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"user": "nobody"}, "^events: there is no column 'nobody'"),
        ({"seeed": 1}, "unknown setting 'seeed'; the nearest is 'seed'"),
        ({"l2": -1}, "ease.l2"),
        ({"output": "lists.csv"}, "output: the Python API does not take"),
        ({"events": {"user_id": [1]}}, "expected a Polars, pandas or Arrow table, or paths, got dict"),
        ({"model": [42]}, "expected a name or a subclass"),
    ],
)
def test_bad_arguments_raise_and_leave_no_file(arguments, message, shop_data, temporary_directory):
    with pytest.raises(InputError, match=message):
        recmodels.fit(**{"events": shop_data[0], "model": "ease"} | arguments)
    assert not list(temporary_directory.glob("recmodels-*"))


def test_only_the_release_outlives_the_call_and_only_as_long_as_the_result(shop_data, temporary_directory):
    model = recmodels.fit(shop_data[0], "popular")
    assert [path.name for path in temporary_directory.glob("recmodels-*/*")] == ["unsaved"]
    del model
    gc.collect()
    assert not list(temporary_directory.glob("recmodels-*"))


def test_lake_caches_fits_and_production_is_unchanged(shop, caplog):
    live = shop.run_pipeline().release
    output, mode = shop.output.read_bytes(), shop.lake.stat().st_mode
    with caplog.at_level("INFO", "recmodels"):
        model = recmodels.fit(pl.read_csv(shop.log_file), config=shop.config, lake=shop.lake)
    assert "Fitting" not in caplog.text
    assert_frame_equal(drop_release(model.lists()), shop.read_lists())
    with pytest.raises(InputError, match="only its gate may replace"):
        model.save(shop.lake)
    assert shop.dataset.get_live_release().directory == live
    assert (shop.output.read_bytes(), shop.lake.stat().st_mode) == (output, mode)
    assert not list(shop.lake.glob(".draft-*"))


def test_saved_fit_works_with_the_commands_and_can_be_replaced(shop_data, tmp_path, capsys):
    model = recmodels.fit(shop_data[0], "svd", catalogue=shop_data[1])
    first, second = (model.save(tmp_path / "saved") for _ in range(2))
    assert first != second == recmodels.load(tmp_path / "saved").bundle.directory
    assert "recmodels-" not in (second / "manifest.json").read_text()
    for arguments in (["recommend", "--items", shop_data[0]["item_id"][0]], ["status"], ["rollback"]):
        assert main([*arguments, f"--lake={tmp_path / 'saved'}"]) == 0
    assert "fold-in" in capsys.readouterr().out


def test_queries_accept_pandas_frames(popular_release):
    history = pd.DataFrame({"user_id": ["u1"], "item_id": ["c"], "time": [pd.Timestamp("2025-01-01")]})
    for lists in (popular_release.recommend_for(history, 1), popular_release.recommend("u1", 1, history)):
        assert lists.select("item_id", "source").rows() == [("d", "fold-in")]
