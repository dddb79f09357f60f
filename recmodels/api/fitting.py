"""`recmodels.fit`: the stages from `ingest` to `recommend`, on a table in memory."""

import shutil
import weakref
from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import polars as pl

from recmodels.api.session import Events, ModelReference, PathLike, open_session
from recmodels.errors import InputError
from recmodels.evaluation.comparison import compare_results
from recmodels.lake.artifacts import Lake
from recmodels.lake.files import translate_os_errors
from recmodels.lake.published import remove_locations
from recmodels.lake.releases import Dataset
from recmodels.pipeline.graph import Outcome
from recmodels.pipeline.publishing.releasing import build_manifest
from recmodels.serving.recommender import Recommender
from recmodels.settings import Settings

UNSAVED_RELEASE = "unsaved"


class FittedRecommender(Recommender):
    """The result of `fit`. It answers every query of a loaded release, and `save` makes it one."""

    def __init__(self, outcome: Outcome, temporary_directory: Path) -> None:
        run, selection, candidate = outcome.run, outcome.selection, outcome.candidate
        assert run and selection and candidate
        parent = Path(mkdtemp(prefix="recmodels-"))
        weakref.finalize(self, shutil.rmtree, parent, ignore_errors=True)
        self._directory, self._dataset_name = parent / UNSAVED_RELEASE, run.dataset.name
        with translate_os_errors():
            candidate.write_release(self._directory)
        super().__init__(self._directory, run.device)
        self.leaderboard: pl.DataFrame = compare_results(selection.results, selection.winner.name)
        """The held-out metrics of each model, as `compare` gives them, with p-values against the selected one."""
        self.settings: dict[str, Any] = self.bundle.model.settings
        """The settings of the selected model, including those that were selected on validation."""
        manifest = build_manifest(run, selection, candidate)
        settings = _remove_temporary_paths(remove_locations(manifest["settings"]), temporary_directory)
        settings = {key: value for key, value in settings.items() if key not in ("name", "publish")}
        self._manifest: dict[str, Any] = manifest | {
            "settings": settings,
            "gate": {"passed": True, "checks": []},
            "saved": True,
        }

    def __repr__(self) -> str:
        sizes = f"users={len(self.bundle.users):_}, items={len(self.bundle.items):_}"
        return f"FittedRecommender(model={self.model!r}, k={self.k}, {sizes})"

    def save(self, lake: PathLike, name: str | None = None) -> Path:
        """Store the fit as the live release of the dataset `name` in `lake`, and return the release's directory.

        `recmodels.load(lake, name)` and the query commands read it. No gate checks it, so a dataset that
        `recmodels run` publishes is refused.
        """
        name = Settings.parse({"name": name or self._dataset_name}).dataset
        dataset = Dataset(Path(lake).expanduser().absolute(), name)

        def copy_files(directory: Path) -> None:
            shutil.copytree(self._directory, directory, dirs_exist_ok=True)

        with Lake(dataset.lake).hold_shared_lock():
            pointer = dataset.pointer
            if not all(release.manifest.get("saved") for release in dataset.list_releases()):
                raise InputError(
                    f"save: `recmodels run` publishes the dataset '{name}' in {lake}, and only its gate may "
                    "replace those lists; pass another `name` or `lake`"
                )
            manifest = self._manifest | {"settings": self._manifest["settings"] | {"name": name}}
            return dataset.publish_release(copy_files, manifest, pointer).directory


def fit(
    events: Events,
    model: "ModelReference | Sequence[ModelReference] | None" = None,
    *,
    lake: PathLike | None = None,
    config: PathLike | None = None,
    **settings: Any,
) -> FittedRecommender:
    """Evaluate `model` on held-out events, refit it on all of `events`, and rank for every user.

    Args:
        events: A Polars, pandas or Arrow table, or the paths of a log. Its columns are detected as in a file.
        model: A model's name or class, or several to select from. The default is that of `recmodels run`.
        lake: A directory in which the stages are cached. By default, a temporary one. Nothing is published.
        config: A TOML file of settings, which `settings` override.
        settings: Any setting, such as `k=10` or `data={"basket": "order"}`; `user`, `item`, `time`, `rating`
            and `catalogue` of the table `data`; and the settings of a sole model, such as `l2=500`.
    """
    models = [] if model is None else [model] if isinstance(model, str | type) else model
    with open_session(events, models, lake, config, settings) as session:
        return FittedRecommender(session.run_pipeline("recommend"), session.temporary_directory)


def _remove_temporary_paths(table: dict[str, Any], directory: Path) -> dict[str, Any]:
    return {
        key: _remove_temporary_paths(value, directory) if isinstance(value, dict) else value
        for key, value in table.items()
        if isinstance(value, dict) or directory.name not in str(value)
    }
