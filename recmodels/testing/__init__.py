"""The contract test of a model, for built-in models and plug-ins alike. It needs no test framework."""

from recmodels.testing.contract import CHECKS, ModelContract, check_model

__all__ = ["CHECKS", "ModelContract", "check_model"]
