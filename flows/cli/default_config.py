"""The config that a command reads when no argument identifies a dataset."""

from argparse import Namespace
from pathlib import Path

DEFAULT_CONFIG = "recmodels.toml"
"""Equal to `recmodels.settings.DEFAULT_CONFIG`, whose import would slow the start of every command."""


def apply_default_config(args: Namespace) -> None:
    """Set `args.config` to `DEFAULT_CONFIG` if that exists, and `args` has no config, sources, lake or name."""
    is_identified = any(getattr(args, name, None) for name in ("config", "sources", "lake", "name"))
    if "config" in args and not is_identified and Path(DEFAULT_CONFIG).is_file():
        args.config = DEFAULT_CONFIG
