"""Parsing of times in common formats to microseconds since the Unix epoch. A time without an offset is UTC."""

import re

import polars as pl

from recmodels.data.cell_parsing import mask_cells, parse_numbers, to_strings

SECONDS_PER_DAY = 86_400
SECOND = 1_000_000
MAX_AMBIGUOUS_TIME = 100_000_000 * SECOND
"""The time (in 1973) up to which a number may be a date or a counter rather than a Unix time."""

_TIME_RANGE = (-62_135_596_800 * SECOND, 253_402_300_800 * SECOND - 1)
"""The bounds of the years 1 to 9999, the range of Python's `datetime`."""

# Polars parses fixed-width formats several times faster, so they come first.
_ISO_FORMATS = [
    f"%Y-%m-%d{separator}%H:%M:%S{suffix}" for suffix in ("", "Z", "%.f", "%.f%#z") for separator in " T"
]
_FIELDS_PATTERN = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?(?<date>.+?)"
    r"(?:(?:[T\s,:_]+|\s+at\s+)(?<hour>[01]?\d|2[0-3]):(?<minute>[0-5]\d)(?::(?<second>[0-5]\d(?:[.,]\d+)?))?"
    r"\s*(?:(?<meridiem>[ap])\.?m\.?)?)?\s*(?:Z|UTC|GMT)?$"
)
# The offset determines the time, so a zone name after it is ignored, and so is Go's monotonic clock (`m=+0.5`).
_OFFSET_PATTERN = (
    r"(?i)(:\d\d(?:[.,]\d+)?\s*(?:[ap]m)?)\s*(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?"
    r"(?:\s*(?:[a-z][\w/]{2,}|\(.*\)|\[.*\])| [+-]\d+)?(?: m=[+-][\d.]+)?"
)


def parse_times(cells: pl.Series) -> tuple[pl.Series, pl.Series | None]:
    """Return the day-first times of `cells`, and the month-first times or None if those are identical."""
    day_first, month_first = _parse_both_orders(cells)
    return mask_cells(day_first, pl.first().is_between(*_TIME_RANGE)), month_first


def parse_time(text: str) -> int | None:
    """Parse `text` like a cell of a log. Return None if it is invalid or ambiguous."""
    day_first, month_first = parse_times(pl.Series([text]))
    times = day_first if month_first is None else pl.concat([day_first, month_first]).drop_nulls().unique()
    if times.count() != 1:
        return None
    if not text.replace(".", "").lstrip("-").isdecimal():
        return times[0]
    # 2017101012 is a Unix time or an hour, and a small number that is not a date may be a year or a counter.
    if re.fullmatch(r"(19|20)\d\d(0[1-9]|1[012])[0-3]\d[0-2]\d", text):
        return None
    if times[0] > MAX_AMBIGUOUS_TIME:
        return times[0]
    dates = convert_numeric_dates(times)
    return None if dates.equals(times) else dates[0]


def _parse_both_orders(cells: pl.Series) -> tuple[pl.Series, pl.Series | None]:
    if cells.dtype in (pl.Datetime, pl.Date):
        return cells.dt.epoch("us"), None
    text = cells if cells.dtype == pl.String else to_strings(cells)
    times = _convert_unix_times(text.cast(pl.Int64, strict=False))
    for parse_format in (_parse_iso_times, _parse_fractional_times):
        if times.null_count() > text.null_count():
            times = times.fill_null(parse_format(text))
    if times.null_count() == text.null_count():
        return times, None
    unparsed = text.filter(times.is_null()).drop_nulls().unique()
    general = text.to_frame("text").join(
        _parse_general_formats(unparsed), on="text", how="left", maintain_order="left"
    )
    day_first, month_first = (times.fill_null(general[name]) for name in ("day_first", "month_first"))
    return day_first, None if day_first.equals(month_first) else month_first


def convert_numeric_dates(times: pl.Series) -> pl.Series:
    """Reinterpret `times` as spreadsheet serial dates, or as YYYYMMDD or YYYYMM, if most of them match.

    `times` are numbers that were parsed as Unix seconds, up to `MAX_AMBIGUOUS_TIME`. Values that do not match
    the detected format become null. If no format is detected, `times` is returned unchanged.
    """
    is_serial_date = times.is_between(30_000 * SECOND, 60_000 * SECOND)
    if is_serial_date.sum() > 0.9 * len(times):
        days = times / SECOND - 25_569
        return mask_cells((days * SECONDS_PER_DAY).round().cast(pl.Int64) * SECOND, is_serial_date)
    digits = (times // SECOND).cast(pl.String).str.replace(r"^\d{6}$", "${0}01")
    dates = mask_cells(digits, pl.first().str.contains(r"^(19|20)\d{6}$")).str.to_date("%Y%m%d", strict=False)
    return dates.dt.epoch("us") if dates.count() > 0.5 * len(times) else times


def _convert_unix_times(numbers: pl.Series) -> pl.Series:
    """Convert `numbers` to microseconds, inferring the unit (seconds to nanoseconds) from each magnitude."""
    number = pl.first()
    from_seconds = pl.when(number < 10**11).then(number.clip(lower_bound=-(10**12)) * SECOND)
    from_larger_units = (
        from_seconds.when(number < 10**14).then(number * 1000).when(number < 10**17).then(number)
    )
    microseconds = from_larger_units.otherwise(
        number // 1000 if numbers.dtype.is_integer() else number / 1000
    )
    # As milliseconds, 202401310930 would be in 1976, and 20240131093000 six centuries ahead.
    frame = numbers.to_frame()
    for scale, time_format in ((10**10, "%Y%m%d%H%M"), (10**12, "%Y%m%d%H%M%S")):
        is_compact_date = number.is_between(19 * scale, 21 * scale)
        if frame.select(is_compact_date.any()).item():
            digits = number.cast(pl.Int64, strict=False).cast(pl.String)
            dates = digits.str.to_datetime(time_format, strict=False).dt.epoch("us")
            microseconds = pl.when(is_compact_date).then(dates).otherwise(microseconds)
    return frame.select(microseconds).to_series()


def _parse_fractional_times(text: pl.Series) -> pl.Series:
    """Parse `text` as Unix times that have a fraction, an exponent or digit grouping."""
    # In a time, a single comma can only be the decimal mark.
    candidates = mask_cells(text, pl.first().str.contains(r"^[^-/:]+$"))
    numbers = parse_numbers(candidates.str.replace(r"^(\s*\d+),(\d+\s*)$", "${1}.${2}"))
    return (
        _convert_unix_times(mask_cells(numbers, pl.first().abs() < 9e18)).round().cast(pl.Int64, strict=False)
    )


def _parse_iso_times(text: pl.Series) -> pl.Series:
    """Parse the ISO 8601 cells of `text`, as a fast path ahead of `_parse_general_formats`.

    A format is applied to all cells only if it matches the first unparsed cell.
    """

    def parse_cells(cells: pl.Series, time_format: str) -> pl.Series:
        return cells.str.to_datetime(time_format, time_unit="us", strict=False, cache=False).dt.epoch("us")

    times = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    unparsed = mask_cells(text, pl.first().str.slice(4, 1) == "-")
    for time_format in _ISO_FORMATS:
        if (first_cell := unparsed.first(ignore_nulls=True)) is None:
            break
        if parse_cells(pl.Series([first_cell]), time_format).count():
            times = times.fill_null(parse_cells(unparsed, time_format))
            unparsed = mask_cells(unparsed, times.is_null())
    return times


def _parse_general_formats(text: pl.Series) -> pl.DataFrame:
    """Return the columns `text`, `day_first` and `month_first`, from each cell's date, time of day and offset."""
    normalized = pl.col("text").str.normalize("NFKC").str.strip_chars()
    zone = normalized.str.extract_groups(_OFFSET_PATTERN).struct
    minutes = zone[2].cast(pl.Int64, strict=False) * 60 + zone[3].cast(pl.Int64, strict=False).fill_null(0)
    offset = pl.when(zone[1] == "-").then(-minutes).otherwise(minutes).fill_null(0)
    local_time = normalized.str.replace(_OFFSET_PATTERN, "${1}")
    # `Mon Jan 15 10:00:00 2024` has its year last.
    local_time = local_time.str.replace(r"^(.+)( \d\d:\d\d:\d\d)(?: UTC)?( \d{4})$", "${1}${3}${2}")
    fields = text.to_frame("text").lazy()
    fields = fields.with_columns(offset=offset, fields=local_time.str.extract_groups(_FIELDS_PATTERN)).unnest(
        "fields"
    )
    fields = fields.with_columns(pl.col("hour", "minute").cast(pl.Int64, strict=False).fill_null(0))

    meridiem = pl.col("meridiem").str.to_lowercase()
    converted_hour = pl.col("hour") % 12 + 12 * (meridiem == "p").cast(pl.Int64)
    hour = pl.when(meridiem.is_null()).then("hour").otherwise(converted_hour)
    second = pl.col("second").str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)
    utc_minutes = hour * 60 + pl.col("minute") - pl.col("offset")
    time_of_day = utc_minutes * 60 * SECOND + (second * SECOND).round().cast(pl.Int64)

    date = pl.col("date").str.replace(r"(?i)(\d)(st|nd|rd|th)\b", "${1}").str.replace(r"(?i)\bsept\b", "Sep")
    # Expand two-digit years. 24-01-15 stays unparsed, since its year could be at either end.
    day_and_month = r"^(\d\d?[/.]\d\d?[/.]|\d\d?\W[A-Za-z]+\W|[A-Za-z]+ \d\d?,? )"
    date = date.str.replace(day_and_month + r"([0-6]\d)$", "${1}20${2}")
    date = date.str.replace(day_and_month + r"([7-9]\d)$", "${1}19${2}")
    date = date.str.replace_all(r"[-/.,\s年月日]+", " ").str.strip_chars()
    fields = fields.with_columns(date=date, time_of_day=time_of_day)

    def parse_dates(*date_formats: str) -> pl.Expr:
        dates = (pl.col("date").str.to_date(date_format, strict=False) for date_format in date_formats)
        has_year = pl.col("date").str.contains(r"^\d{4} | \d{4}$")
        return pl.when(has_year).then(pl.coalesce(dates).dt.epoch("us") + pl.col("time_of_day"))

    is_year_first = pl.col("date").str.contains(r"^\d{4} ")
    year_first, year_last = parse_dates("%Y %m %d", "%Y %B %d"), parse_dates("%d %B %Y", "%B %d %Y")
    unambiguous = pl.when(is_year_first).then(year_first).otherwise(year_last)
    return fields.select(
        "text",
        day_first=unambiguous.fill_null(parse_dates("%d %m %Y")),
        month_first=unambiguous.fill_null(parse_dates("%m %d %Y")),
    ).collect()
