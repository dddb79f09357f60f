"""Evaluation of conditions on a score matrix, whose rows are keys and whose columns are the listed entities."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from recmodels.data.histories import Array
from recmodels.ranking.conditions import Comparison, Disjunction, Overlap, PairCondition
from recmodels.scenarios.condition import Attribute, Condition
from recmodels.scenarios.rules.axis import Axis

COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


@dataclass(frozen=True)
class Matches:
    """The pairs whose row is in `row_mask`, whose column is in `column_mask`, and for which `conditions` hold."""

    row_mask: Array
    column_mask: Array
    conditions: tuple[PairCondition, ...]

    def to_conditions(self) -> tuple[PairCondition, ...]:
        return Comparison(self.column_mask, np.logical_and, self.row_mask), *self.conditions


@dataclass(frozen=True)
class Matcher:
    rows: Axis
    columns: Axis

    @property
    def items(self) -> Axis:
        return self.columns if self.columns.entity == "item" else self.rows

    def can_evaluate(self, condition: Condition) -> bool:
        return all(entity in (self.rows.entity, self.columns.entity) for entity, _ in condition.attributes)

    def match_conditions(self, conditions: Iterable[Condition], item_mask: Array, is_filter: bool) -> Matches:
        """Return the pairs of an item in `item_mask` that meet all `conditions`, which must be evaluable."""
        axes = {axis.entity: axis for axis in (self.rows, self.columns)}
        masks = {entity: np.ones(axis.size, bool) for entity, axis in axes.items()} | {"item": item_mask}
        pair_conditions = []
        for condition in conditions:
            entity, right = condition.left.entity, condition.right
            if not isinstance(right, Attribute):
                masks[entity] = masks[entity] & match_constant(axes[entity], condition)
                continue
            relation = self._relate_columns(condition, axes[right.entity], right.column)
            if is_filter and right.entity == "user":
                pair_conditions += self._restrict_by_user(relation, condition, axes["user"], right.column)
            else:
                pair_conditions.append(relation)
        return Matches(masks[self.rows.entity], masks[self.columns.entity], tuple(pair_conditions))

    def _relate_columns(self, condition: Condition, other: Axis, other_column: str) -> PairCondition:
        column = condition.left.column
        if condition.is_numeric:
            # A comparison holds for any pair of values if it holds for the most favourable pair.
            side = int(condition.operator[0] == ">")
            limits = np.sort(condition.factor * other.get_bounds(other_column), 0)[1 - side]
            if condition.factor != 1:
                limits = limits.round(9)  # 1.15 * 100 is 115
            return self._build_comparison(
                self.items.get_bounds(column)[side], COMPARISONS[condition.operator], limits
            )
        item_sets, other_sets = self.items.get_sets(column), other.get_sets(other_column)
        column_sets, row_sets = (other_sets, item_sets) if other is self.columns else (item_sets, other_sets)
        return Overlap(
            column_sets.matrix, row_sets.reindex_values(column_sets.values), condition.operator == "!="
        )

    def _restrict_by_user(
        self, relation: PairCondition, condition: Condition, users: Axis, user_column: str
    ) -> list[PairCondition]:
        """An item with an empty cell is unrestricted. Any other requires `relation`, and a value of the user."""
        is_unrestricted = self.items.get_sets(condition.left.column).is_empty & self.items.is_in_catalogue
        if condition.operator == "!=":
            return [
                relation,
                self._build_comparison(is_unrestricted, np.logical_or, ~users.get_sets(user_column).is_empty),
            ]
        return [
            Disjunction(
                relation, self._build_comparison(is_unrestricted, np.logical_or, np.zeros(users.size, bool))
            )
        ]

    def _build_comparison(
        self, item_values: Array, compare: Callable[[Array, Array], Array], values: Array
    ) -> Comparison:
        """`compare(item_values, values)`, where `values` belong to the axis that is not `items`."""
        if self.items is self.columns:
            return Comparison(item_values, compare, values)
        return Comparison(values, lambda columns, rows: compare(rows, columns), item_values)


def match_constant(axis: Axis, condition: Condition) -> Array:
    """Return whether each index of `axis` meets `condition`, whose right operand is a constant."""
    assert isinstance(condition.right, str)
    if condition.is_numeric:
        numbers = axis.get_bounds(condition.left.column)[int(condition.operator[0] == ">")]
        return COMPARISONS[condition.operator](numbers, np.array(float(condition.right)))
    names = [name.strip(" '\"") for name in condition.right.split("|")]
    sets = axis.get_sets(condition.left.column)
    is_equal = sets.find_any(names) | (sets.is_empty & ("" in names))
    return is_equal != (condition.operator == "!=")
