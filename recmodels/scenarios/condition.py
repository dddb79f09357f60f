"""The syntax of a condition in `lists.where` and `lists.boosts`."""

import re
from typing import NamedTuple

from recmodels.data.settings import CONDITION_PATTERN

NUMBER_PATTERN = r"-?\d*\.?\d+"
REFERENCE_PATTERN = re.compile(
    rf"(?:(?P<factor>{NUMBER_PATTERN})\s*\*\s*)?(?P<entity>query|user)\.(?P<column>[^*|]+)", re.IGNORECASE
)


class Attribute(NamedTuple):
    entity: str
    """`item` (the listed item, or the key of an audience), `query` or `user`."""
    column: str


class Condition(NamedTuple):
    """`left operator right`, in which `right` is multiplied by `factor`."""

    left: Attribute
    operator: str
    """One of `=`, `!=`, `<`, `<=`, `>` and `>=`."""
    right: Attribute | str
    factor: float = 1

    @property
    def attributes(self) -> list[Attribute]:
        return [operand for operand in (self.left, self.right) if isinstance(operand, Attribute)]

    @property
    def is_numeric(self) -> bool:
        return self.operator[0] in "<>"


def parse_condition(text: str) -> Condition:
    """Parse `text`, or raise a `ValueError` that names the expected form."""
    match = CONDITION_PATTERN.fullmatch(text)
    if not match or not match["value"]:
        raise ValueError(
            f"'{text}' is not a valid condition; expected a form such as 'price < 20', 'brand = query.brand' "
            "or 'min_age <= user.age'"
        )
    left, left_factor = _parse_reference(match["column"]) or (Attribute("item", match["column"]), 1)
    right, factor = _parse_reference(match["value"]) or (match["value"], 1)
    condition = Condition(left, match["operator"].replace("==", "="), right, factor)
    if left_factor != 1 or (factor != 1 and not condition.is_numeric):
        raise ValueError(f"'{text}': a factor is valid only after <, <=, > or >=")
    if isinstance(right, Attribute) and left.entity != "item":
        raise ValueError(f"'{text}' requires a catalogue column before {match['operator']}")
    if isinstance(right, str) and condition.is_numeric and not re.fullmatch(NUMBER_PATTERN, right):
        raise ValueError(
            f"'{text}' requires a number, query.COLUMN or user.COLUMN after {match['operator']}, as in "
            "'price <= 1.5 * query.price' or 'min_age <= user.age'"
        )
    return condition


def _parse_reference(text: str) -> tuple[Attribute, float] | None:
    match = REFERENCE_PATTERN.fullmatch(text)
    return (
        (Attribute(match["entity"].lower(), match["column"]), float(match["factor"] or 1)) if match else None
    )
