"""The plug-in of docs/plugins.md, built and installed by pip, and plug-ins that are only on the import path."""

import json
import os
import re
import shutil
import subprocess
import sys
from unittest.mock import patch

import pytest
from polars.testing import assert_frame_equal

import recmodels
from recmodels.errors import InputError, RecmodelsError
from recmodels.models.linear.svd import SVD
from recmodels.models.registry import get_model_class
from recmodels.models.storage import SavedModel
from recmodels.pipeline.executor import Executor
from recmodels.pipeline.fits.plan import plan_models
from recmodels.pipeline.model_selection.tuning import tune_models
from recmodels.pipeline.run import Run
from recmodels.serving.recommender import Recommender
from tests.shop import ROOT

PAGE = (ROOT / "docs" / "plugins.md").read_text()
SOURCE, CONTRACT_TEST = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
REFERENCE = "lab.models.rules:Association"
SPLIT = "split.kind=per-user"


def unload_plugins():
    for name in [name for name in sys.modules if name.partition(".")[0] in ("lab", "association_rules")]:
        del sys.modules[name]


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    project, target = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("site")
    (project / "association_rules.py").write_text(SOURCE)
    (project / "pyproject.toml").write_text(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    flags = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, "--target", target, project], check=True)
    return target


@pytest.fixture
def installed(site_directory, monkeypatch):
    monkeypatch.syspath_prepend(site_directory)
    yield site_directory
    unload_plugins()


@pytest.fixture
def module_path(tmp_path, monkeypatch):
    """The file of `REFERENCE`, in a package that is importable but not installed."""
    path = tmp_path / "path" / "lab" / "models" / "rules.py"
    path.parent.mkdir(parents=True)
    path.write_text(SOURCE)
    for directory in path.parents[:2]:
        (directory / "__init__.py").touch()
    monkeypatch.syspath_prepend(path.parents[2])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield path
    unload_plugins()


def list_fitted_models(shop, caplog, *overrides):
    caplog.clear()
    with caplog.at_level("INFO", "recmodels"):
        shop.run_pipeline(*overrides, force=True)
    return set(re.findall(r"Fitting (\S+)", caplog.text))


def test_installed_plugin_wins_is_published_and_answers_a_fold_in(installed, shop, caplog):
    outcome = shop.run_pipeline("models=['association', 'popular']", "association.damping=0.3", SPLIT)
    assert re.search(r"^\* association ", outcome.summary, re.MULTILINE)
    description = json.loads((outcome.release / "model" / "model.json").read_text())
    assert description["settings"]["damping"] == 0.3
    assert (description["plugin"]["package"], description["plugin"]["version"]) == (
        "association-rules",
        "1.0",
    )

    unload_plugins()
    release = recmodels.load(shop.lake)
    user, item = release.lists().select("user_id", "item_id").row(0)
    assert release.recommend_for([item], 3)["source"].to_list() == ["fold-in"] * 3
    assert release.explain(user, item)["contribution"][0] > 0
    assert "was fitted with" not in caplog.text

    saved = SavedModel(outcome.release / "model")
    saved.plugin["version"] = "0.9"
    saved.build_model()
    assert "fitted with association-rules 0.9, and now runs with association-rules 1.0" in caplog.text

    unload_plugins()
    sys.path.remove(str(installed))
    release = recmodels.load(shop.lake)
    assert release.recommend(user).height == 5
    with pytest.raises(InputError, match=r"install the package association-rules 1\.0"):
        release.recommend_for([item])


def test_documented_contract_test_passes(installed):
    namespace = {}
    exec(CONTRACT_TEST, namespace)
    namespace["test_contract"]()


def test_release_loads_an_installed_class_by_reference(installed):
    assert get_model_class("association_rules:Association").__name__ == "Association"


def test_reference_is_tuned_and_joins_the_blend(module_path, shop):
    assert f"{REFERENCE}: 2 trials" in tune_models(shop.load_settings(f"models={REFERENCE}"), max_trials=2)
    run = Run(shop.load_settings(f"models=['blend', '{REFERENCE}']"), "cpu")
    assert plan_models(run, ["blend"], {})[0].members[-1].name == REFERENCE

    gains = f"blend.min_gains={{'{REFERENCE}' = -1, popular = 9}}"
    shop.run_pipeline(
        "models=blend", f"blend.members=['{REFERENCE}', 'popular']", gains, f"{REFERENCE}.damping=0.25", SPLIT
    )
    release = recmodels.load(shop.lake)
    assert release.bundle.model.members[REFERENCE].settings["damping"] == 0.25
    assert f"member.{REFERENCE}" in release.bundle.model.build_model().reranker.keys
    assert release.recommend_for(release.bundle.items[0], 3).height == 3


def test_tuned_settings_of_a_removed_plugin_are_ignored(shop):
    shop.dataset.write_record("tuned", {"gone": {"damping": 1}, "gone.models:Gone": {"damping": 1}})
    assert shop.run_pipeline().release


def test_edit_invalidates_only_the_plugin_even_if_its_state_is_unchanged(module_path, shop, caplog):
    overrides = f"models=['{REFERENCE}', 'popular']", SPLIT
    assert list_fitted_models(shop, caplog, *overrides) == {REFERENCE, "popular", "trending"}
    scores = shop.read_lists()["score"]
    unload_plugins()
    assert list_fitted_models(shop, caplog, *overrides) == set()

    module_path.write_text(
        f"{SOURCE}\n    def weight_histories(self, histories):\n        return 2 * histories.to_matrix()\n"
    )
    assert list_fitted_models(shop, caplog, *overrides) == {REFERENCE}
    assert shop.read_lists()["score"].max() == pytest.approx(2 * scores.max())


def test_fit_of_a_module_that_was_edited_after_its_import_is_never_reused(module_path, shop, caplog):
    get_model_class(REFERENCE, is_trusted=True)
    module_path.write_text(SOURCE.replace("1 / degrees", "2 / degrees"))
    list_fitted_models(shop, caplog, f"models={REFERENCE}")
    stale_scores = shop.read_lists()["score"]
    unload_plugins()
    assert list_fitted_models(shop, caplog, f"models={REFERENCE}") == {REFERENCE}
    assert shop.read_lists()["score"].max() == pytest.approx(2 * stale_scores.max())


def test_class_of_a_notebook_is_refitted_after_each_definition(shop_data, tmp_path, monkeypatch):
    top_scores = []
    for factor in (1, 2):
        namespace = {"__name__": "__main__", "SVD": SVD}
        exec(
            f"class Scaled(SVD):\n def embed_users(self, rows): return {factor} * super().embed_users(rows)",
            namespace,
        )
        monkeypatch.setattr(sys.modules["__main__"], "Scaled", namespace["Scaled"], raising=False)
        model = recmodels.fit(shop_data[0], namespace["Scaled"], rank=4, lake=tmp_path)
        top_scores.append(
            model.recommend_for(shop_data[0]["item_id"][0])["score"][0] + model.lists()["score"].max()
        )
    assert top_scores[1] == pytest.approx(2 * top_scores[0])


def test_stored_files_cannot_import_a_module_that_is_not_installed(module_path, shop, tmp_path):
    directory = shop.run_pipeline(f"models={REFERENCE}").release
    unload_plugins()
    with pytest.raises(InputError, match="loads only an installed plug-in"):
        Recommender(directory).recommend_for(shop.events["item_id"][0])
    with pytest.raises(InputError, match="loads only an installed plug-in"):
        shop.load_settings().select_rerun_settings()
    shop.run_pipeline("models=popular", force=True)  # it would refit the live release's model for the gate
    assert "lab" not in sys.modules


@pytest.mark.parametrize(
    "name",
    [
        "this:s",
        "os:system",
        "pip.__main__:main",
        "threadpoolctl:ThreadpoolController",
        "xlsxwriter.workbook:Workbook",
        "../x",
    ],
)
def test_stored_name_of_anything_but_a_model_imports_nothing(name):
    get_model_class("svd")
    modules = set(sys.modules)
    with pytest.raises(InputError, match=r"only an installed plug-in|expected a subclass|unknown model"):
        get_model_class(name)
    assert set(sys.modules) == modules


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lab.missing:Association", "cannot import lab.missing"),
        ("lab.models.rules:Missing", "has no 'Missing'"),
        ("lab.models.rules:Range", "expected a subclass"),
        ("lab.models.rules:ItemToItemModel", "does not implement fit"),
    ],
)
def test_invalid_reference_is_reported_before_the_log_is_read(module_path, shop, name, message):
    shop.log_file.write_text("no log")
    with pytest.raises(InputError, match=message):
        shop.run_pipeline(f"models={name}")


class DaskExecutor(Executor):
    def __init__(self, client):
        self.client = client

    def __reduce__(self):
        return Executor, ()

    def execute_batch(self, calls, cluster_address, requires_gpu):
        return self.client.gather([self.client.submit(call.call_function, pure=False) for call in calls])


def test_dask_worker_fits_a_plugin_and_refuses_another_source(module_path, shop, tmp_path):
    distributed = pytest.importorskip("distributed")
    worker_path = shutil.copytree(module_path.parents[2], tmp_path / "worker")
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    # Dask's nanny sets OMP_NUM_THREADS=1 in this process, which the subprocesses of later tests would inherit.
    with (
        patch.dict(os.environ),
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        client.run(exec, f"import sys; sys.path.insert(0, {os.fspath(worker_path)!r})", {})
        shop.run_pipeline(f"models={REFERENCE}", executor=DaskExecutor(client))
        expected = recmodels.fit(shop.log_file, REFERENCE, config=shop.config).lists().drop("release")
        assert_frame_equal(shop.read_lists(), expected)

        unload_plugins()
        module_path.write_text(SOURCE.replace("1 / degrees", "2 / degrees"))
        with pytest.raises(RecmodelsError, match="install the same version on every worker"):
            shop.run_pipeline(f"models={REFERENCE}", executor=DaskExecutor(client))
