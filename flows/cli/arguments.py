"""The arguments that several commands share, and their conversion to settings."""

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from recmodels.lake.releases import DEFAULT_LAKE

SETTING_KEY_BY_FLAG = {
    "user": "data.user",
    "item": "data.item",
    "time": "data.time",
    "rating": "data.rating",
    "since": "data.since",
    "model": "models",
    "split": "split.kind",
    "k": "k",
    "test": "test",
    "publish": "publish",
}
"""Maps each flag to its settings key."""


def add_command(
    commands: Any, name: str, handler: Callable[[Namespace], None], summary: str
) -> ArgumentParser:
    """Add a command that works on a lake to the subparsers `commands`."""
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(handler=handler)
    parser.add_argument("--config", metavar="FILE.toml", help="a file of settings")
    parser.add_argument("--lake", metavar="DIR", help=f"the lake directory (default: {DEFAULT_LAKE})")
    if name != "clean":
        parser.add_argument("--name", metavar="DATASET", help="the dataset's name in the lake")
    return parser


def add_settings_arguments(
    parser: ArgumentParser,
    output_help: str | None = "a .parquet, .csv or .jsonl file, or a URL, for the lists",
) -> None:
    parser.add_argument(
        "sources", nargs="*", metavar="SOURCE", help="the log's files, directories, globs or URLs"
    )
    for role in ("user", "item", "time", "rating"):
        parser.add_argument(f"--{role}", metavar="COL", help=f"the {role} column, if it is not detected")
    parser.add_argument(
        "--since", metavar="TIME", help="drop events before a date, or outside a window: -90d"
    )
    parser.add_argument("--model", action="append", metavar="NAME", help="a candidate model (repeatable)")
    parser.add_argument(
        "--split", choices=("time", "session", "per-user", "random", "last"), help="how events are held out"
    )
    parser.add_argument("--test", metavar="FILE", help="a predefined test set")
    parser.add_argument("--k", type=int, help="the length of a list (default: 20)")
    if output_help:
        parser.add_argument("--output", metavar="PATH", help=output_help)
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="any setting (repeatable)")


def build_flow_parameters(args: Namespace) -> dict[str, Any]:
    """Convert the settings flags in `args` to the keyword arguments of a flow."""
    flags = {key: getattr(args, flag, None) for flag, key in SETTING_KEY_BY_FLAG.items()}
    overrides = [f"{key}={json.dumps(value)}" for key, value in flags.items() if value is not None]
    locations = {name: getattr(args, name) for name in ("sources", "output", "name", "lake") if name in args}
    return locations | {"config": get_config_path(args), "overrides": [*overrides, *(args.set or ())]}


def _build_positive_parser(number_type: Callable[[str], float]) -> Callable[[str], float]:
    """Return an argparse `type` function that parses a `number_type` greater than 0."""

    def parse_positive(text: str) -> float:
        with suppress(ValueError):
            if (value := number_type(text)) > 0:
                return value
        raise ArgumentTypeError(f"expected a positive {number_type.__name__}, got {text!r}")

    return parse_positive


parse_positive_int, parse_positive_float = _build_positive_parser(int), _build_positive_parser(float)


def get_config_path(args: Namespace) -> str | None:
    return args.config and str(Path(args.config).absolute())


def check_sources_and_connect(args: Namespace) -> AbstractContextManager[None]:
    """Validate the source files in `args`, then return a context manager that connects to a Prefect server."""
    from recmodels.flows.cli.server import connect_to_server
    from recmodels.settings import Settings

    Settings.load(**build_flow_parameters(args) | {"output": None}).list_source_files()
    return connect_to_server()
