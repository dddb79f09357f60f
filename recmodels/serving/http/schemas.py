"""The bodies and parameters of requests and responses, with their size limits."""

from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from recmodels.scenarios.spec import MAIN

MAX_ITEMS = 1000
"""The limit on `k`, and on the length of a history, of the candidates and of a filter's ids."""
MAX_CONDITIONS = 20
MAX_TEXT_LENGTH = 1000
MAX_VALUE = 1e9
"""The limit on a rating or a weight."""
MIN_TIME, MAX_TIME = datetime(1900, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)


def _normalize_time(time: datetime) -> datetime:
    time = time if time.tzinfo else time.replace(tzinfo=UTC)
    if not MIN_TIME <= time < MAX_TIME:
        raise ValueError(f"expected a year from {MIN_TIME.year} to {MAX_TIME.year - 1}, got {time.year}")
    return time.astimezone(UTC)


Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT_LENGTH)]
Id = Annotated[
    Text,
    BeforeValidator(
        lambda value: str(value) if type(value) is int else value, json_schema_input_type=str | int
    ),
]
Ids = Annotated[list[Id], Field(max_length=MAX_ITEMS)]
Length = Annotated[int, Field(ge=1, le=MAX_ITEMS)]


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Filters(Schema):
    """Rules for one request. They narrow the scenario's own rules."""

    allow: Ids | None = None
    """List only these items."""
    deny: Ids | None = None
    """Never list these items."""
    allow_categories: Ids | None = None
    deny_categories: Ids | None = None
    where: Annotated[list[Text], Field(max_length=MAX_CONDITIONS)] | None = None
    """Conditions that must all hold, such as `price < 20`."""
    per_category: Length | None = None
    """The maximum number of items of one category."""
    diversity: float | None = Field(default=None, ge=0, le=1)
    keep_seen: bool | None = None
    """Allow items from the history."""
    reasons: bool | None = None
    """Add `reason` to each item."""

    def to_arguments(self) -> dict[str, Any]:
        """Return the filters that are set, as the keyword arguments of a query."""
        return self.model_dump(include=set(Filters.model_fields), exclude_none=True)


class ListParameters(Filters):
    k: Length | None = None
    """The length of the list. By default it is the scenario's."""


class SimilarParameters(ListParameters):
    scenario: Text | None = None
    """By default, the first of type `similar-items`."""


class Event(Schema):
    item_id: Id
    time: Annotated[datetime, AfterValidator(_normalize_time)] | None = None
    """UTC unless it has an offset. By default, the events follow the release's log in the order given."""
    event: Text | None = None
    """One of the log's event types."""
    rating: float | None = Field(None, ge=-MAX_VALUE, le=MAX_VALUE)
    weight: float | None = Field(None, ge=1 / MAX_VALUE, le=MAX_VALUE)


EventOrId = Annotated[
    Event,
    BeforeValidator(
        lambda value: value if isinstance(value, dict) else {"item_id": value},
        json_schema_input_type=str | int | Event,
    ),
]


class RecommendRequest(Schema):
    model_config = ConfigDict(json_schema_extra={"examples": [{"history": ["22423", "85123A"], "k": 5}]})

    scenario: Text = MAIN
    user_id: Id | None = None
    """A known user's stored events precede `history`. In an experiment, it selects the arm."""
    history: list[EventOrId] = Field([], max_length=MAX_ITEMS)
    """Item ids or events, oldest first. For a scenario that is keyed by item, it is a basket."""
    k: Length | None = None
    """The length of the list. By default it is the scenario's."""
    filters: Filters = Filters()


class RerankRequest(RecommendRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"user_id": "17850", "candidates": ["22423", "22720"]}]}
    )

    candidates: Annotated[Ids, Field(min_length=1)]
    k: Length | None = None
    """By default, the number of candidates."""


class ListEntry(Schema):
    """A row of the scenario's output."""

    item_id: str | None = None
    user_id: str | None = None
    """In place of `item_id`, in an `audience` list."""
    rank: int
    score: float
    source: str
    reason: str | None = None
    title: str | None = None


class ListResponse(Schema):
    release: str
    arm: str | None
    """The user's arm; null outside an experiment."""
    items: list[ListEntry]


class RerankResponse(ListResponse):
    omitted: list[str]
    """The candidates that are not in `items`, in the order given: unknown, filtered, or beyond `k`."""


class ScenarioDescription(Schema):
    type: str
    key: str
    k: int


class ReleaseDescription(Schema):
    release: str
    created: datetime
    model: str
    scenarios: dict[str, ScenarioDescription]
    experiment: str | None


class Health(Schema):
    status: str
    """`ok`; `stale` if the live release failed to load and an earlier one is served; or `unavailable`."""
    release: str | None


class ErrorResponse(Schema):
    error: str
    field: str | None
    """The parameter, header or dotted path in the body that caused the error."""


class RequestError(Exception):
    """An error response with the HTTP `status`."""

    def __init__(self, status: int, field: str | None, message: str) -> None:
        super().__init__(f"{field}: {message}" if field else message)
        self.status, self.field = status, field
