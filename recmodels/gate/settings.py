"""The `[gate]` settings: the size and significance thresholds at which a regression blocks a release."""

from pydantic import Field

from recmodels.options import Options


class GateSettings(Options):
    min_surviving: float = Field(default=0.75, ge=0, le=1)
    """Minimum retained fraction of user-item pairs and catalogue entries, compounded over 28 releases."""
    collapse: float = Field(default=0.2, ge=0, le=1)
    """Fraction of the reference value below which known ids, live recall, coverage or stock block a run."""
    max_drop: float = Field(default=0.2, ge=0, le=1)
    """Maximum relative NDCG decrease compared with `trending` or with the live release's settings."""
    confidence: float = Field(default=0.99, ge=0.5, lt=1)
    """Confidence level of the two-sided interval that tests a decrease for significance."""
