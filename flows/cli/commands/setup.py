"""The commands that help to configure a project: `init`, `models` and `settings`."""

import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from recmodels.flows.cli.arguments import add_command, add_settings_arguments, build_flow_parameters
from recmodels.flows.cli.default_config import DEFAULT_CONFIG


def add_commands(commands: Any) -> None:
    summary = "inspect a log, and write a config for it"
    init = commands.add_parser("init", help=summary, description=summary)
    init.set_defaults(handler=_handle_init)
    add_settings_arguments(init)
    init.add_argument(
        "--config",
        default=DEFAULT_CONFIG,
        metavar="FILE.toml",
        help="the file to write (default: %(default)s)",
    )
    init.add_argument("--lake", metavar="DIR", help="the lake directory")
    init.add_argument("--name", metavar="DATASET", help="the dataset's name in the lake")
    init.add_argument("--force", action="store_true", help="replace an existing config")

    summary = "list the built-in models and the installed plug-ins"
    commands.add_parser("models", help=summary, description=summary).set_defaults(handler=_handle_models)

    settings = add_command(commands, "settings", _handle_settings, "describe the settings, with their values")
    settings.add_argument("keys", nargs="*", metavar="KEY", help="a setting, a table or a model")
    settings.add_argument("--set", action="append", metavar="KEY=VALUE", help="any setting (repeatable)")
    settings.add_argument("--reference", action="store_true", help="print all defaults as a Markdown page")


def _handle_init(args: Namespace) -> None:
    from recmodels.pipeline.starter.config import write_starter_config
    from recmodels.settings import Settings

    settings = Settings.load(**build_flow_parameters(args) | {"config": None})
    print(write_starter_config(Path(args.config), settings, args.force))
    flag = "" if args.config == DEFAULT_CONFIG else f" --config {shlex.quote(args.config)}"
    print(f"Next: recmodels run{flag}")


def _handle_models(args: Namespace) -> None:
    from recmodels.models.registry import list_model_names
    from recmodels.pipeline.operations.settings_reference import describe_model

    names = list_model_names()
    for name in names:
        print(f"{name:<{max(map(len, names))}}  {describe_model(name)}")


def _handle_settings(args: Namespace) -> None:
    from recmodels.pipeline.operations.settings_reference import describe_settings, format_reference
    from recmodels.pipeline.starter.toml_text import format_value
    from recmodels.settings import Settings

    if args.reference:
        print(format_reference())
        return
    for row in describe_settings(Settings.load(**build_flow_parameters(args)), args.keys):
        print(f"{row.key} = {format_value(row.value)}\n    ({row.type}) {row.description}".rstrip())
