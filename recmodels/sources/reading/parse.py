"""The parse step: converts each row of one file to an event, or drops or rejects it with a reason."""

import operator
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl

from recmodels.data.cell_parsing import (
    NULL_VALUES,
    collect_parse_errors,
    is_negative,
    mask_cells,
    parse_numbers,
    parse_quantities,
    to_strings,
)
from recmodels.data.feedback import Kind
from recmodels.data.float_ids import restore_integers
from recmodels.data.log import VALUE_COLUMNS, cast_value_column
from recmodels.data.revenue import compute_revenue
from recmodels.data.settings import CONDITION_PATTERN, NO_COLUMN, ParseSettings
from recmodels.data.time_parsing import parse_times
from recmodels.errors import InputError
from recmodels.sources.reading.columns import (
    ColumnRole,
    find_date_column,
    format_columns,
    resolve_column,
    select_columns,
)
from recmodels.sources.reading.event_kinds import KIND_PATTERNS, classify_cells
from recmodels.sources.reading.event_types import find_event_weights, parse_event_types
from recmodels.sources.reading.group_filling import ORDER_COLUMNS, fill_groups, find_group_column
from recmodels.sources.reading.header import guess_log_columns
from recmodels.sources.reading.ids import IdEncoder, to_ids
from recmodels.sources.reading.nested import explode_items
from recmodels.sources.reading.parsed_table import NO_ITEM, NO_USER, REJECTED, TITLES, ParsedTable
from recmodels.sources.reading.table import PARSE_ERROR, ROW, Table, get_column_key
from recmodels.sources.reading.truncation import read_with_truncation_check

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def parse_tables(
    open_tables: Callable[[list[ColumnRole]], list[Table]], settings: ParseSettings
) -> list[ParsedTable]:
    """Parse the tables that `open_tables` returns for the column roles of `settings`."""
    roles = build_roles(settings)
    return [_TableParser(table, roles, settings).parse_table() for table in open_tables(roles)]


def detect_columns(table: Table, settings: ParseSettings) -> dict[str, int]:
    """Return the index of the column of `table` that parsing uses for each role."""
    return _TableParser(table, build_roles(settings), settings).role_indices


def build_roles(settings: ParseSettings) -> list[ColumnRole]:
    """Return the column roles for which an ambiguous match is an error."""
    has_sessions = settings.session not in (None, NO_COLUMN)
    required_names = ["item"] if has_sessions else ["user", "item"]
    roles = [
        ColumnRole(name, getattr(settings, name), f"data.{name}=", required=name in required_names)
        for name in ("user", "item", "time", "rating")
    ]
    # Unless configured, these roles only mark negative feedback, and `_detect_column` takes the first match.
    configured_names = [
        name
        for name in (*KIND_PATTERNS, "weight", "basket", "session", "price")
        if getattr(settings, name) is not None
    ]
    configured_names += ["event"] if settings.target_events else []
    required_names = ["event"] if settings.weights else []
    return roles + [
        ColumnRole(name, getattr(settings, name), f"data.{name}=", required=name in required_names)
        for name in dict.fromkeys(["quantity", "title", *configured_names, *required_names])
    ]


class _TableParser:
    def __init__(self, table: Table, roles: list[ColumnRole], settings: ParseSettings) -> None:
        self.table, self.settings = table, settings
        guesses = guess_log_columns(table.sample)
        self.role_indices = select_columns(table, roles, guesses)
        self.id_roles = [role for role in ("user", "session", "item") if role in self.role_indices]
        if self.id_roles == ["item"]:
            raise InputError(f"{table.name}: found no user or session column; set data.user or data.session")
        if self.role_indices.get("user") == self.role_indices["item"]:
            column = table.columns[self.role_indices["user"]]
            raise InputError(f"{table.name}: data.user and data.item both specify the column '{column}'")
        self.notes: list[str] = []
        for name in sorted({*KIND_PATTERNS, "weight"} - {role.name for role in roles}):
            self._detect_column(name)
        if settings.target_events and "event" not in self.role_indices:
            self.notes.append(
                "A file has no column of event types, so all its events are targets; see data.event"
            )
        if "time" in self.role_indices:
            date_index = (
                guesses["date"][0]
                if "date" in guesses
                else find_date_column(table.columns, self.role_indices["time"])
            )
            self.role_indices |= {} if date_index is None else {"date": date_index}
        matches = filter(None, map(CONDITION_PATTERN.fullmatch, settings.where))
        self.conditions = [
            (resolve_column(match["column"], table), match["operator"], match["value"]) for match in matches
        ]
        self.encoders = {role: IdEncoder() for role in ("user", "session", "item")}
        self.dropped: Counter[str] = Counter()
        self.event_types: set[str] = set()
        self.titles, self.rejected = [TITLES.to_frame()], [REJECTED.to_frame()]

    def _detect_column(self, role: str) -> None:
        indices = ColumnRole(role).find_candidates(self.table.columns)
        for index in [index for index in indices if index not in self.role_indices.values()][:1]:
            name = self.table.columns[index]
            if role == "weight":
                self.notes.append(f"The column '{name}' is not used; to train with it, set data.weight")
                return
            self.role_indices[role] = index
            if role == "event":
                self.notes.append(f"All positive event types in '{name}' count equally; see data.weights")

    def parse_table(self) -> ParsedTable:
        row_count, events = 0, [pl.Schema({"user": pl.Int32, "item": pl.Int32}).to_frame()]
        for batch in _prefetch_batches(self._read_batches()):
            row_count += batch.height
            batch = batch.with_columns(
                **{role: pl.col(get_column_key(index)) for role, index in self.role_indices.items()}
            )
            batch = self._parse_values(self._filter_rows(batch))
            events.append(self._encode_events(batch))
        is_detected = self.settings.user is None and "session" not in self.role_indices
        is_guessed = is_detected and bool(self.table.sample)
        visitor_indices = set(ColumnRole("visitor").find_candidates(self.table.columns))
        visitor_indices -= {self.role_indices.get("user")}
        visitor_column = self.table.columns[min(visitor_indices)] if visitor_indices else None
        return ParsedTable(
            name=self.table.name,
            columns=format_columns(self.table, self.role_indices),
            notes=self.notes,
            visitor_column=visitor_column if is_detected else None,
            has_spare_columns=is_guessed and len(self.table.sample[0]) > len(self.role_indices),
            guess_note=self._describe_guess() if is_guessed and self.settings.item is None else None,
            event_types=sorted(self.event_types),
            row_count=row_count,
            dropped=dict(self.dropped),
            events=pl.concat(events, how="diagonal"),
            users=self.encoders["user"].ids.to_frame(),
            sessions=self.encoders["session"].ids.to_frame(),
            items=self.encoders["item"].ids.to_frame(),
            titles=pl.concat(self.titles).group_by("item", "title").sum().sort("item", "title"),
            rejected=pl.concat(self.rejected).sort("row", maintain_order=True),
        )

    def _read_batches(self) -> Iterator[pl.DataFrame]:
        def get_indices(*roles: str) -> set[int]:
            return {self.role_indices[role] for role in roles if role in self.role_indices}

        indices = {*self.role_indices.values(), *(index for index, _, _ in self.conditions)}
        group_index = find_group_column(self.table, ORDER_COLUMNS)
        all_indices = sorted(indices if group_index is None else {*indices, group_index})
        exact_indices = get_indices(*self.id_roles, "time", "date", "event", "status", "basket")
        batches = read_with_truncation_check(self.table, all_indices, exact_indices)
        batches = fill_groups(
            batches, group_index, indices - get_indices("item", "rating", "quantity", "price", "title")
        )
        return (
            explode_items(self.table, batch, sorted(indices), self.role_indices["item"]) for batch in batches
        )

    def _describe_guess(self) -> str | None:
        for user, item in zip(self.encoders["user"].ids, self.encoders["item"].ids, strict=False):
            return (
                f"{Path(self.table.name).name} has no header, so the order of its columns is a guess: "
                f"'{user}' is read as a user and '{item}' as an item. To swap them, set data.user=2 and data.item=1"
            )
        return None

    def _filter_rows(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Return the rows of `batch` that are well-formed, have their ids and meet the `where` conditions."""
        batch = self._reject_rows(batch, batch[PARSE_ERROR])
        batch = batch.with_columns(to_ids(self.table.name, batch[role]) for role in self.id_roles)
        if "session" in self.id_roles:
            user_ids = pl.col("user") if "user" in self.id_roles else pl.lit(None, pl.String)
            batch = batch.with_columns(_mask_null_values(batch["session"]), user=user_ids)
        else:
            batch = self._drop_rows(batch, batch["user"].is_null(), NO_USER)
        batch = self._drop_rows(batch, batch["item"].is_null(), NO_ITEM)
        names = {role: self.table.columns[self.role_indices[role]] for role in (self.id_roles[0], "item")}
        is_user_header, is_item_header = (
            batch[role].eq_missing(name) | batch[role].eq_missing("\ufeff" + name)
            for role, name in names.items()
        )
        batch = self._drop_rows(batch, is_user_header & is_item_header, "a repeated header")
        for index, comparison, value in self.conditions:
            if comparison in _COMPARISONS:
                batch = self._parse_number_column(batch, get_column_key(index), "operand")
                is_match = _COMPARISONS[comparison](batch["operand"], float(value)).fill_null(False)
            else:
                is_match = _is_in_values(batch[get_column_key(index)], value.split("|")) == (
                    comparison != "!="
                )
            batch = self._drop_rows(batch, ~is_match, "left out by data.where")
        return batch

    def _parse_values(self, batch: pl.DataFrame) -> pl.DataFrame:
        if "weight" in self.role_indices:
            batch = self._parse_number_column(batch, "weight", "weight", parse_quantities)
            weights = pl.col("weight").fill_null(1).clip(lower_bound=0) ** self.settings.weight_power
            batch = batch.with_columns(weights.cast(pl.Float32))
        if kinds := [
            classify_cells(role, batch[role]) for role in KIND_PATTERNS if role in self.role_indices
        ]:
            batch = batch.with_columns(kind=pl.coalesce(kinds))
        batch = self._parse_event_column(batch)
        if "basket" in self.role_indices:
            basket_ids = restore_integers(to_ids(self.table.name, batch["basket"]))
            batch = batch.with_columns(cast_value_column(_mask_null_values(basket_ids)))
        if "quantity" in self.role_indices:
            returns = pl.when(is_negative(batch["quantity"])).then(pl.lit(Kind.RETURN.value, pl.UInt8))
            batch = batch.with_columns(
                kind=returns.otherwise("kind") if kinds else returns,
                quantity=parse_quantities(batch["quantity"]).abs().cast(pl.Float32),
            )
        if "price" in self.role_indices:
            batch = self._parse_number_column(batch, "price", "price")
            batch = batch.with_columns(compute_revenue(batch))
        if "weight" in batch.columns:
            is_positive = batch["kind"].is_null() if "kind" in batch.columns else True
            batch = self._drop_rows(batch, (batch["weight"] == 0) & is_positive, "an event of weight 0")
        if "rating" in self.role_indices:
            batch = self._parse_number_column(batch, "rating", "rating").cast({"rating": pl.Float32})
        return self._parse_time_column(batch) if "time" in self.role_indices else batch.drop(ROW)

    def _parse_number_column(
        self,
        batch: pl.DataFrame,
        source: str,
        target: str,
        parse_cells: Callable[[pl.Series], pl.Series] = parse_numbers,
    ) -> pl.DataFrame:
        """Parse the column `source` of `batch` into the numeric column `target`, rejecting invalid rows."""
        numbers = parse_cells(batch[source])
        return self._reject_rows(
            batch.with_columns(numbers.alias(target)),
            collect_parse_errors(batch[source], numbers, "a number"),
        )

    def _parse_time_column(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Parse the column `time`, rejecting invalid rows. `ROW` is kept only for missing or ambiguous times."""
        cells = batch["time"]
        if "date" in self.role_indices and to_strings(cells).str.contains(r"^\d\d?:|^1899-12-3").any():
            # In a sheet, a time of day has the date 1899-12-31, and a date has the time 00:00:00.
            dates = to_strings(batch["date"]).str.replace(r" 00:00:00[.0]*$", "")
            cells = dates + " " + to_strings(cells).str.replace(r"^1899-12-3\d ", "").fill_null("")
        day_first, month_first = parse_times(cells)
        times, is_unresolved = day_first, day_first.is_null()
        batch = batch.with_columns(time=day_first)
        if month_first is not None:
            times = day_first.fill_null(month_first)
            is_unresolved = is_unresolved | day_first.ne_missing(month_first)
            batch = batch.with_columns(month_first=month_first)
        batch = self._reject_rows(
            batch.with_columns(is_unresolved=is_unresolved), collect_parse_errors(cells, times, "a time")
        )
        if not is_unresolved.any():
            return batch.drop(ROW)
        return batch.with_columns(pl.when("is_unresolved").then(ROW).alias(ROW))

    def _parse_event_column(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Apply `settings.weights`, and set `event` and `target` if `settings.target_events` is set.

        A type that is a target or has a weight above 0 is a positive, regardless of its name. The events of a
        table without event types are targets.
        """
        targets = self.settings.target_events
        if "event" not in self.role_indices:
            return batch.with_columns(event=pl.lit(targets[0]), target=True) if targets else batch
        if not targets and not self.settings.weights:
            return batch.drop("event")
        types = parse_event_types(batch["event"])
        is_target = is_positive = types.is_in(targets).fill_null(False)
        if self.settings.weights:
            weights = find_event_weights(types, self.settings.weights, self.table.name, batch[ROW])
            batch = batch.with_columns(
                weight=weights * batch["weight"] if "weight" in self.role_indices else weights
            )
            is_positive = is_target | (weights > 0)
        is_overridden = is_positive & classify_cells("event", types).is_not_null()
        batch = batch.with_columns(kind=pl.when(~is_overridden).then("kind"))
        if not targets:
            return batch.drop("event")
        self.event_types.update(types.drop_nulls().unique())
        return batch.with_columns(event=types, target=is_target)

    def _encode_events(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Replace the ids in `batch` by indices, count its titles, and return only the event columns."""
        batch = batch.with_columns(
            encoder.encode_ids(batch[role])
            for role, encoder in self.encoders.items()
            if role in batch.columns
        )
        if "title" in self.role_indices:
            titles = batch.select("item", to_strings(batch["title"])).drop_nulls()
            self.titles.append(titles.group_by("item", "title").len("count").cast(TITLES))
        event_columns = (*self.encoders, *VALUE_COLUMNS, "month_first", ROW)
        return batch.select(name for name in event_columns if name in batch.columns)

    def _drop_rows(self, batch: pl.DataFrame, mask: pl.Series, reason: str) -> pl.DataFrame:
        if not mask.any():
            return batch
        self.dropped[reason] += int(mask.sum())
        return batch.filter(~mask)

    def _reject_rows(self, batch: pl.DataFrame, reasons: pl.Series | None) -> pl.DataFrame:
        if reasons is None or not reasons.count():
            return batch
        self.rejected.append(pl.DataFrame({"row": batch[ROW], "reason": reasons}).drop_nulls().cast(REJECTED))
        return batch.filter(reasons.is_null())


def _prefetch_batches(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield `batches`, reading the next batch in a background thread."""
    with ThreadPoolExecutor(1) as executor:
        next_batch = executor.submit(lambda: next(batches, None))
        while (batch := next_batch.result()) is not None:
            next_batch = executor.submit(lambda: next(batches, None))
            yield batch


def _mask_null_values(ids: pl.Series) -> pl.Series:
    """Return `ids` with null for each of `NULL_VALUES`."""
    return mask_cells(ids, ~ids.str.to_lowercase().is_in(NULL_VALUES))


def _is_in_values(cells: pl.Series, values: list[str]) -> pl.Series:
    """Return whether each of `cells` equals one of `values`, ignoring case and a zero fraction (`5.0`)."""

    def normalize_cells(text: pl.Series) -> pl.Series:
        return to_strings(text).fill_null("").str.to_lowercase().str.replace(r"^(-?\d+)\.0+$", "${1}")

    return normalize_cells(cells).is_in(
        normalize_cells(pl.Series([value.strip(" '\"") for value in values])).to_list()
    )
