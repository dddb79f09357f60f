"""A batch recommender that trains on an event log, and evaluates and publishes top-k lists."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recmodels.api.comparison import compare
    from recmodels.api.fitting import fit
    from recmodels.serving.recommender import Recommender
else:

    def __getattr__(name):
        """Import `fit` and `compare` on first use, because every command imports this module."""
        if name not in _MODULE_BY_FUNCTION:
            raise AttributeError(f"module 'recmodels' has no attribute '{name}'")
        return getattr(import_module(_MODULE_BY_FUNCTION[name]), name)

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = ["compare", "fit", "load"]
_MODULE_BY_FUNCTION = {"compare": "recmodels.api.comparison", "fit": "recmodels.api.fitting"}


def load(lake: str | Path | None = None, name: str | None = None, device: str = "cpu") -> "Recommender":
    """Load the live release of the dataset `name`. `name` is optional if `lake` has exactly one dataset."""
    from recmodels.lake.releases import DEFAULT_LAKE, find_live_directory
    from recmodels.serving.recommender import Recommender

    lake_directory = Path(lake or DEFAULT_LAKE).expanduser()
    return Recommender(find_live_directory(lake_directory, name), device)
