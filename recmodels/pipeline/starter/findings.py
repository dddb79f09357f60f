"""What `recmodels init` learns about a log, and its summary for the terminal."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import polars as pl

from recmodels.data.catalogue import complete_catalogue
from recmodels.data.feedback import select_positives
from recmodels.data.log import Log
from recmodels.data.settings import DataSettings
from recmodels.errors import InputError
from recmodels.pipeline.starter.scenarios import ScenarioSupport, assess_scenarios
from recmodels.settings import Settings
from recmodels.sources.fees import find_fee_items
from recmodels.sources.ingest import ingest_sources
from recmodels.sources.inspection import DetectedColumn, inspect_sources

MAX_FEE_COUNT = 20
MAX_EXAMPLE_LENGTH = 40


@dataclass(frozen=True)
class Findings:
    columns: list[DetectedColumn]
    data_values: dict[str, Any]
    """The detected settings of `[data]`."""
    facts: dict[str, Any]
    """The facts of the ingestion with those settings."""
    scenarios: list[ScenarioSupport]
    fee_titles: dict[str, str | None]
    """The title of each item that looks like a fee."""

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Detect the settings of the sources, and read the complete log with them."""
        inspection = inspect_sources(settings.sources, settings.data)
        # Titles are validated only where their column is detected.
        values = {key: value for key, value in inspection.values.items() if key != "title"}
        data = DataSettings.parse(settings.data.model_dump(exclude_unset=True) | values, "data")
        with TemporaryDirectory() as directory:
            facts = ingest_sources(settings.sources, data, Path(directory))
            events = Log.load(Path(directory, "log"))
            catalogue = pl.read_parquet(Path(directory, "catalogue", "catalogue.parquet"), glob=False)
        catalogue, positives = complete_catalogue(catalogue), select_positives(events)
        if not len(positives):
            raise InputError(
                f"{', '.join(settings.sources)}: every event is negative feedback, a return or cancelled"
            )
        has_titles = catalogue["title"].count() > 0
        return cls(
            [column for column in inspection.columns if has_titles or column.role != "title"],
            inspection.values if has_titles and not data.catalogue else values,
            facts,
            assess_scenarios(positives, events, catalogue),
            dict(find_fee_items(events, catalogue).head(MAX_FEE_COUNT).rows()),
        )

    def list_summary_lines(self) -> Iterator[str]:
        facts = self.facts
        period = f", from {facts['first'][:10]} to {facts['last'][:10]}" if facts["first"] else ""
        counts = ", ".join(f"{facts[name]:,} {name}" for name in ("rows", "events", "users", "items"))
        yield f"The log has {counts}{period}."
        yield from (f"Dropped, {reason}: {count:,} rows" for reason, count in facts["dropped"].items())
        yield ""
        names = [", ".join(column.names) for column in self.columns]
        for column, name in zip(self.columns, names, strict=True):
            examples = " | ".join(text[:MAX_EXAMPLE_LENGTH] for text in column.examples)
            yield f"  {column.role:<8}  {name:<{max(map(len, names))}}  {examples}"
        yield ""
        yield from facts["columns"]
        if self.fee_titles:
            yield f"These items look like fees; to hide them, uncomment lists.deny: {', '.join(self.fee_titles)}"
        yield f"Scenarios: {', '.join(support.type for support in self.scenarios if support.is_supported) or 'none'}"
