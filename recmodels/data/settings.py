"""The settings of the `[data]` table, which control parsing and merging of the source files."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    model_validator,
)

from recmodels.data.durations import UNIT_DAYS
from recmodels.locations.secrets import redact_url
from recmodels.locations.urls import is_url
from recmodels.options import Options

NO_COLUMN = "none"
TABLE_KEYS = ("catalogue", "users")
"""The settings that name a table beside the log. Each is also the prefix of that table's other settings."""
SOURCE_ONLY_KEYS = ("since", "before", *TABLE_KEYS)
"""The settings that apply to the sources, but not to a test set or to the history in a query."""
CONDITION_PATTERN = re.compile(r"\s*(?P<column>.+?)\s*(?P<operator>[<>!=]=|[<>=])\s*(?P<value>.*?)\s*")
_WINDOW_PATTERN = re.compile(r"-(?P<count>\d{1,6}(\.\d+)?)[hdw]")
"""Unlike a duration it has no `m`, which a user could mean as months."""


def _convert_to_string(value: Any) -> Any:
    """Convert an integer, such as a column position, to a string, and return any other `value` unchanged."""
    return str(value) if isinstance(value, int) else value


def _convert_to_list(value: Any) -> Any:
    """Wrap a string or an integer in a list, and return any other `value` unchanged."""
    return [value] if isinstance(value, str | int) else value


def normalize_event_type(name: str) -> str:
    return name.strip().lower()


def _validate_condition(text: str) -> str:
    match = CONDITION_PATTERN.fullmatch(text)
    if not match:
        raise ValueError(
            f"'{text}' is not a valid condition; expected a form such as 'Country = France' or 'Price > 0'"
        )
    if match["operator"][0] in "<>" and not re.fullmatch(r"-?\d*\.?\d+", match["value"]):
        raise ValueError(f"'{text}' requires a number after {match['operator']}")
    return text


def _validate_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"unknown encoding '{name}'; common values are utf-8, cp1252 and utf-16") from None
    return name


def _parse_timestamp(value: Any) -> Any:
    """Parse a non-ISO `value` with the parser of log cells, since pydantic treats every number as Unix time."""
    if not isinstance(value, str | int | float) or re.match(r"\d{4}-\d\d-\d\d", str(value)):
        return value
    from recmodels.data.time_parsing import parse_time  # Loaded only for non-ISO values.

    microseconds = parse_time(str(value).strip())
    if microseconds is None:
        raise ValueError(
            f"'{value}' is not an unambiguous date; use a format such as 2024-01-31 or 2024-01-31T09:30:00"
        )
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds)


def _parse_location(value: Any) -> Any:
    """Return a URL as a redacted string, and any other string as a path."""
    return (redact_url(value) if is_url(value) else Path(value)) if isinstance(value, str) else value


Location = Annotated[Path | str, BeforeValidator(_parse_location)]
Column = Annotated[str | None, BeforeValidator(_convert_to_string)]
Conditions = Annotated[
    tuple[Annotated[str, AfterValidator(_validate_condition)], ...], BeforeValidator(_convert_to_list)
]
EventTypes = Annotated[
    tuple[Annotated[str, BeforeValidator(_convert_to_string), AfterValidator(normalize_event_type)], ...],
    BeforeValidator(_convert_to_list),
]
Encoding = Annotated[str, AfterValidator(_validate_encoding)]
Timestamp = Annotated[
    datetime,
    BeforeValidator(_parse_timestamp),
    AfterValidator(lambda time: time.replace(tzinfo=time.tzinfo or UTC)),
]


def _parse_start(value: Any) -> datetime | str:
    """Return `value` unchanged if it is a window such as `-90d`, and otherwise parse it as a `Timestamp`."""
    if not re.fullmatch(r"-[\d.]+\s*[A-Za-z]*|[\d.]+[hdw]", str(value)):
        return TypeAdapter(Timestamp).validate_python(value)
    if not (match := _WINDOW_PATTERN.fullmatch(str(value))) or not float(match["count"]):
        raise ValueError(f"'{value}' is not a window; use hours, days or weeks, as in -12h, -90d or -4w")
    return value


class ParseSettings(Options):
    """Settings for parsing one file. A column is a name, a position from 1 or `none`; unset, it is detected."""

    user: Column = None
    """The column of user ids."""
    item: Column = None
    """The column of item ids."""
    time: Column = None
    """The column of event times."""
    rating: Column = None
    """The column of ratings."""
    event: Column = None
    """The column of event types (view, purchase, dislike, refund)."""
    label: Column = None
    """The column in which 0, -1, false or `down` marks negative feedback."""
    status: Column = None
    """The column of order statuses, in which `cancelled` or `refunded` marks a cancelled purchase."""
    weight: Column = None
    """A numeric column, such as watch time or quantity, that weights the events. It is never detected."""
    weight_power: float = Field(default=0.25, gt=0, le=1)
    """The exponent of the `weight` column, which keeps its largest values from dominating. 1 uses it unchanged."""
    quantity: Column = None
    """The column of quantities, in which a negative number is a return."""
    title: Column = None
    """The column of item titles."""
    basket: Column = None
    """The column that groups a user's events into baskets, such as an invoice number. It is never detected."""
    session: Column = None
    """The column of session ids. A row without a user belongs to its session. It is never detected."""
    price: Column = None
    """The column of unit prices, from which `recmodels experiment` computes revenue. It is never detected."""
    target_events: EventTypes = ()
    """The event types to predict, such as `["purchase"]`; by default, all. The other types only train."""
    weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """The weight of each event type, such as `{view = 1, purchase = 5}`. A weight of 0 drops the type."""
    where: Conditions = ()
    """Conditions that each row must meet, such as `Country = France|Spain` or `Price > 0`."""
    encoding: Encoding = "utf-8"
    """The encoding of text files."""
    layout: Literal["auto", "table", "lists"] = "auto"
    """Whether a line of text is one event (`table`), or a user id followed by item ids (`lists`)."""
    sheet: str | None = None
    """The name of the sheet to read from a workbook."""


class DataSettings(ParseSettings):
    """Settings for reading the log. A column is a name, a position from 1 or `none`; unset, it is detected."""

    table: str | None = None
    """The table or view to read from a database URL in `sources`: `name` or `schema.name`."""
    query: str | None = None
    """A SELECT statement to read instead of `table`."""
    cursor_column: Column = None
    """A column that increases as rows are added, such as an id or a time. A run then reads only the newer rows."""
    cursor_overlap: NonNegativeInt = 20_000
    """The number of newest rows that the next run reads again, to include late and updated ones."""
    full_read_days: float = Field(default=7, gt=0)
    """With `cursor_column`, the days after which a run reads all rows again, to include updates of old rows."""
    day_first: bool | None = None
    """Whether 01/02/2024 is 1 February. Required only if all dates in the log are ambiguous."""
    negative_feedback: bool = True
    """Whether to detect negative feedback. If false, every row is a positive, as in research papers."""
    returns: Literal["cancel", "drop", "keep"] | None = None
    """Whether a return cancels its purchase (the default with `negative_feedback`), is dropped, or is a positive."""
    min_rating: float | None = None
    """Ratings below this value are negative feedback. The default is the midpoint of a bounded scale."""
    max_gap_days: float | None = Field(default=None, gt=0)
    """Events after a longer gap are quarantined until activity resumes. The default is at least 21 days."""
    since: Annotated[datetime | str, BeforeValidator(_parse_start)] | None = None
    """Drop events before this time (UTC unless it has an offset), or outside a window: `-90d`, `-12h`, `-4w`."""
    before: Timestamp | None = None
    """Drop events at or after this date or time."""
    k_core: PositiveInt = 1
    """Train on the k-core: the users with at least k distinct items, and the items with at least k users."""
    max_unreadable: float = Field(default=0.01, ge=0, le=1)
    """The maximum fraction of unreadable rows. The run also fails if over half of one file is unreadable."""
    catalogue: Location | None = None
    """A file or URL with one row for each item: its id, and any of title, category, availability and attributes."""
    catalogue_table: str | None = None
    """The table or view to read if `catalogue` is a database URL."""
    catalogue_query: str | None = None
    """A SELECT statement to read instead of `catalogue_table`."""
    catalogue_item: Column = None
    """The catalogue's column of item ids."""
    catalogue_title: Column = None
    """The catalogue's column of titles."""
    catalogue_category: Column = None
    """The catalogue's column of categories."""
    catalogue_available: Column = None
    """The catalogue's column of availability: yes or no, or a stock count."""
    catalogue_encoding: Encoding | None = None
    """The catalogue's encoding, where it differs from the log's."""
    users: Location | None = None
    """A file or URL with one row for each user: its id and attributes, such as country and age."""
    users_table: str | None = None
    """The table or view to read if `users` is a database URL."""
    users_query: str | None = None
    """A SELECT statement to read instead of `users_table`."""
    users_user: Column = None
    """The users table's column of user ids."""
    users_encoding: Encoding | None = None
    """The users table's encoding, where it differs from the log's."""

    @model_validator(mode="after")
    def _check_database_settings(self) -> Self:
        for key in ("", *TABLE_KEYS):
            names = [f"{key}_{name}".lstrip("_") for name in ("table", "query")]
            given_names = [name for name in names if getattr(self, name)]
            if len(given_names) > 1:
                raise ValueError(f"set either {names[0]} or {names[1]}, not both")
            if key and given_names and key not in self.model_fields_set:
                raise ValueError(f"{given_names[0]} requires a database URL in data.{key}")
        return self

    @property
    def table_locations(self) -> dict[str, Path | str]:
        """The file or the URL of each of `TABLE_KEYS` that is set."""
        return {key: location for key in TABLE_KEYS if (location := getattr(self, key))}

    @property
    def table_paths(self) -> list[Path]:
        """The local files among `table_locations`."""
        return [location for location in self.table_locations.values() if isinstance(location, Path)]

    def resolve_since(self, reference_time: int) -> int | None:
        """Return `since` in microseconds. A window counts back from `reference_time`."""
        if isinstance(self.since, str):
            seconds = float(self.since[:-1]) * UNIT_DAYS[self.since[-1]] * 86_400
            return reference_time + round(seconds * 1e6)
        return round(self.since.timestamp() * 1e6) if self.since else None

    def to_parse_settings(self) -> ParseSettings:
        """Return the subset of the settings that the parsing of one file depends on."""
        return ParseSettings(**{name: getattr(self, name) for name in ParseSettings.model_fields})
