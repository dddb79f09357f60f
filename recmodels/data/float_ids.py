"""Integer ids in float notation (`17850.0`, `17850,0`, `3.2466e+05`), as a float column writes them."""

from decimal import Decimal

import polars as pl

INTEGRAL_DECIMAL = r"^(-?(?:0|[1-9]\d*))(?:\.0+|,00?|,0{4,})$"
"""Matches a decimal number with a zero fraction; group 1 is the integer part. `1,000` may be a thousand."""
SCIENTIFIC_NOTATION = r"^-?[1-9]([.,]\d+[eE]\+?|[eE]\+)\d\d?$"
"""Matches a number with an exponent. It requires a decimal mark or `+`, since `1e5` may be an alphanumeric id."""
FLOAT_NOTATION = f"{INTEGRAL_DECIMAL}|{SCIENTIFIC_NOTATION}"


def parse_decimal(text: str) -> Decimal:
    """Parse `text`, whose decimal mark is a point or a comma."""
    return Decimal(text.replace(",", "."))


def restore_integers(ids: pl.Series) -> pl.Series:
    """Return `ids` with each integer in float notation replaced by its digits."""
    numbers = {text: parse_decimal(text) for text in ids.filter(ids.str.contains(SCIENTIFIC_NOTATION))}
    digits = {text: str(int(number)) for text, number in numbers.items() if number == int(number)}
    return ids.str.replace(INTEGRAL_DECIMAL, "${1}").replace(digits)
