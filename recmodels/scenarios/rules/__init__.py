"""List rules: filters, caps, pins, boosts and diversity. Importing this package loads neither torch nor SciPy."""

from recmodels.scenarios.rules.data import RuleData, hash_hidden_items, validate_rules

__all__ = ["RuleData", "hash_hidden_items", "validate_rules"]
