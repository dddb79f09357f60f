"""One release in memory, and its answers to requests. A request reads a single snapshot throughout."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl
from pydantic_core import to_json

from recmodels.errors import InputError
from recmodels.lake.releases import Release
from recmodels.options import format_unknown_name
from recmodels.scenarios.spec import ScenarioSpec
from recmodels.serving.http.schemas import (
    ListParameters,
    RecommendRequest,
    ReleaseDescription,
    RequestError,
    RerankRequest,
    ScenarioDescription,
)
from recmodels.serving.http.stored_lists import StoredLists, select_entries
from recmodels.serving.recommender import Recommender

EVENT_SCHEMA = pl.Schema(
    {
        "item_id": pl.String(),
        "time": pl.Datetime("us", "UTC"),
        "event": pl.String(),
        "rating": pl.Float64(),
        "weight": pl.Float64(),
    }
)


class Snapshot:
    def __init__(self, release: Release) -> None:
        """Load and verify `release`. Raises `InputError` if it is corrupt, or is rewritten meanwhile."""
        manifest = release.manifest
        if corrupt_files := release.list_corrupt_files():
            raise InputError(f"{release.directory} is corrupt: {', '.join(corrupt_files)}")
        self.release, self.seal = release, manifest.get("seal")
        self._recommender = recommender = Recommender(release.directory)
        if release.manifest != manifest:
            raise InputError(f"{release.directory} was rewritten while it was being loaded")
        self._specs = {name: stored.spec for name, stored in recommender.bundle.scenarios.items()}
        self._stored_lists = {name: self._index_lists(name) for name in self._specs}
        for arm in recommender.arms.values():
            arm.prepare_scoring()
        self.description = ReleaseDescription(
            release=release.name,
            created=manifest["created"],
            model=recommender.model,
            scenarios={
                name: ScenarioDescription(type=spec.type, key=spec.traits.key_column, k=spec.k)
                for name, spec in self._specs.items()
            },
            experiment=recommender.experiment.name if recommender.experiment else None,
        )

    def find_stored_list(self, scenario: str, key: str, k: int | None) -> bytes | None:
        """Return the stored list of `key`, or None if the request needs `compute_list`."""
        stored_lists = self._stored_lists.get(scenario)
        found = stored_lists.find_list(key, k) if stored_lists else None
        return found and self._encode_body(*found)

    def compute_list(self, scenario: str, key: str, parameters: ListParameters) -> bytes:
        filters = parameters.to_arguments()
        self._get_spec(scenario)
        with _translate_input_errors(", ".join(filters) or "key"):
            lists = self._recommender.recommend([key], parameters.k, scenario=scenario, **filters)
        return self._encode_body(self._find_arm(scenario, key), select_entries(lists))

    def resolve_similar_scenario(self, scenario: str | None) -> str | None:
        """Return `scenario`, which must be keyed by item, or else the first of type `similar-items`, if any."""
        if scenario:
            self._get_spec(scenario, "similar_to")
        return scenario or next(
            (name for name, spec in self._specs.items() if spec.type == "similar-items"), None
        )

    def compute_similar(self, item_id: str, parameters: ListParameters) -> bytes:
        filters = parameters.to_arguments()
        with _translate_input_errors(", ".join(filters) or "item_id"):
            lists = self._recommender.similar([item_id], parameters.k, **filters)
        return self._encode_body(None, select_entries(lists))

    def fold_in(self, request: RecommendRequest) -> bytes:
        arm, entries = self._rank_items(request, request.k, request.filters.to_arguments())
        return self._encode_body(arm, entries)

    def rerank_candidates(self, request: RerankRequest) -> bytes:
        candidates, filters = list(dict.fromkeys(request.candidates)), request.filters.to_arguments()
        filters["allow"] = list(set(candidates).intersection(filters.get("allow", candidates)))
        if self._get_spec(request.scenario).type == "personalized":
            filters.setdefault("keep_seen", True)  # the caller chose the candidates
        arm, entries = self._rank_items(request, request.k or len(candidates), filters)
        listed_ids = set(entries["item_id"])
        return self._encode_body(
            arm, entries, omitted=[item_id for item_id in candidates if item_id not in listed_ids]
        )

    def _rank_items(
        self, request: RecommendRequest, k: int | None, filters: dict[str, Any]
    ) -> tuple[str | None, pl.DataFrame]:
        scenario, spec = request.scenario, self._get_spec(request.scenario, "user_id", "similar_to")
        user_id = request.user_id if spec.traits.key_column == "user_id" else None
        with _translate_input_errors("filters"):
            if user_id and not request.history:
                lists = self._recommender.recommend([user_id], k, scenario=scenario, **filters)
            else:
                lists = self._recommender.recommend_for(
                    _build_history(request, user_id), k, scenario=scenario, **filters
                )
        return self._find_arm(scenario, user_id), select_entries(lists)

    def _find_arm(self, scenario: str, key: str | None) -> str | None:
        return self._recommender.find_arms([key])[0] if key and self._recommender.has_arms(scenario) else None

    def _encode_body(self, arm: str | None, entries: pl.DataFrame, **fields: Any) -> bytes:
        """Return a `ListResponse` with `fields` as JSON. Polars encodes the entries, without Python objects."""
        head = to_json({"release": self.description.release, "arm": arm, **fields})
        return b'%s,"items":%s}' % (head.removesuffix(b"}"), entries.write_json().encode())

    def _get_spec(self, scenario: str, *key_columns: str) -> ScenarioSpec:
        """Return the spec of `scenario`, which must be keyed by one of `key_columns`, if any are given."""
        if scenario not in self._specs:
            raise RequestError(404, "scenario", format_unknown_name("scenario", scenario, self._specs))
        spec = self._specs[scenario]
        if key_columns and spec.traits.key_column not in key_columns:
            message = f"expected one that is keyed by {' or '.join(key_columns)}, got the type '{spec.type}'"
            raise RequestError(422, "scenario", message)
        return spec

    def _index_lists(self, scenario: str) -> StoredLists:
        bundles = (arm.bundle for arm in self._recommender.arms.values())
        k = min(bundle.scenarios[scenario].spec.k for bundle in bundles if scenario in bundle.scenarios)
        return StoredLists(self._recommender.lists(scenario), k)


def _build_history(request: RecommendRequest, user_id: str | None) -> pl.DataFrame:
    """Return the events of `request` as a frame, without the optional columns that no event sets."""
    columns = {name: [getattr(event, name) for event in request.history] for name in EVENT_SCHEMA}
    series = [
        pl.Series(name, values, EVENT_SCHEMA[name])
        for name, values in columns.items()
        if name == "item_id" or values.count(None) < len(values)
    ]
    return pl.DataFrame(
        [*series, pl.Series("user_id", [user_id] * len(request.history))] if user_id else series
    )


@contextmanager
def _translate_input_errors(field: str) -> Iterator[None]:
    """Re-raise an `InputError` as an error in `history`, if its message says so, and otherwise in `field`."""
    try:
        yield
    except InputError as error:
        field = "history" if str(error).startswith("history: ") else field
        raise RequestError(422, field, str(error).removeprefix(f"{field}: ")) from None
