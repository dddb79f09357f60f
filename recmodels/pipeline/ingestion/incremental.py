"""Incremental reads of a database table, by `data.cursor_column`.

The rows are stored as cursor ranges. Those below a boundary are closed segments, which later runs reuse. The rest is
the tail, which every run reads again. The tail's artifact also holds the `CursorState`.
"""

import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recmodels.data.settings import DataSettings
from recmodels.lake.artifacts import Artifact, Recipe
from recmodels.lake.files import read_json, write_json
from recmodels.pipeline.ingestion.erased_users import add_erased_digest, get_or_build_without_erased_users
from recmodels.pipeline.run import Run, logger
from recmodels.sources.ingest import save_parsed_tables
from recmodels.sources.sql.source import DatabaseSource

if TYPE_CHECKING:
    from recmodels.sources.sql.relation import Relation

STATE_FILE = "cursor.json"
_SCHEDULE_TOLERANCE_SECONDS = 3600
"""A run this early still counts as `full_read_days` later, so that a weekly full read keeps its weekday."""


@dataclass(frozen=True)
class CursorState:
    column_names: list[str]
    full_read_time: float
    boundary: str | None = None
    """The SQL literal at which the tail starts; None if the tail is the entire table."""
    row_count: int = 0
    """The number of rows below `boundary`."""
    digests: dict[str, str] = field(default_factory=dict)
    """The digest of each closed segment by cache key, in cursor order."""


def read_incrementally(
    run: Run, source: DatabaseSource, settings: DataSettings, cursor_column: str
) -> list[Artifact]:
    """Return the parsed segments of `source`, reading only the rows from the previous run's boundary on."""
    parse_settings = settings.to_parse_settings()
    recipe = Recipe("ingest", [source.compute_fingerprint(), parse_settings, cursor_column])

    with source.open_relation() as relation:

        def read_segment(recipe: Recipe, condition: str | None, state: CursorState | None = None) -> Artifact:
            def build_artifact(output_directory: Path) -> dict[str, Any]:
                table = relation.select_rows(condition)
                save_parsed_tables(source.name, lambda roles: [table], parse_settings, output_directory)
                if state:
                    write_json(output_directory / STATE_FILE, asdict(state))
                return {}

            return get_or_build_without_erased_users(replace(run, rerun=("ingest",)), recipe, build_artifact)

        cursor = relation.quote_column(cursor_column)
        state, segments = _load_segments(run, recipe, relation, cursor, settings.full_read_days)
        relation.last_row = reused_count = state.row_count
        is_newer = f"{cursor} >= {state.boundary}" if state.boundary else f"{cursor} IS NOT NULL"
        boundary = relation.find_descending_value(cursor, settings.cursor_overlap, is_newer)
        if boundary not in (None, state.boundary):
            segment_recipe = Recipe("ingest", [recipe.settings, state.boundary, boundary])
            segments.append(read_segment(segment_recipe, f"{is_newer} AND {cursor} < {boundary}"))
            digests = {segment.key: segment.digest for segment in segments}
            state = replace(state, boundary=boundary, row_count=relation.last_row, digests=digests)
        is_tail = state.boundary and f"{cursor} >= {state.boundary} OR {cursor} IS NULL"
        segments.append(read_segment(recipe, is_tail, state))
    logger.info(
        "%s: read %s of %s rows",
        source.name,
        f"{relation.last_row - reused_count:,}",
        f"{relation.last_row:,}",
    )
    return segments


def _load_segments(
    run: Run, recipe: Recipe, relation: "Relation", cursor: str, full_read_days: float
) -> tuple[CursorState, list[Artifact]]:
    """Return the state and the closed segments of the previous read, or an empty state if a full read is due."""
    empty_state = CursorState(relation.column_names, time.time())
    tail = None if "ingest" in run.rerun else run.lake.find_artifact(add_erased_digest(run, recipe).key)
    if tail is None:
        return empty_state, []
    state = CursorState(**read_json(tail.directory / STATE_FILE))
    segments = [segment for segment in map(run.lake.find_artifact, state.digests) if segment]
    age_seconds = empty_state.full_read_time - state.full_read_time
    if not 0 <= age_seconds < full_read_days * 86_400 - _SCHEDULE_TOLERANCE_SECONDS:
        reason = f"data.full_read_days={full_read_days:g} have passed"
    elif state.column_names != relation.column_names:
        reason = "the columns changed"
    elif {segment.key: segment.digest for segment in segments} != state.digests:
        reason = "earlier rows are no longer in the lake"
    elif state.boundary and (count := relation.count_rows(f"{cursor} < {state.boundary}")) != state.row_count:
        reason = f"the number of earlier rows changed from {state.row_count:,} to {count:,}"
    else:
        for segment in segments:
            run.journal.record_artifact(segment)  # so that clean-up retains it
        return state, segments
    logger.info("%s: reading all rows, because %s", relation.name, reason)
    return empty_state, []
