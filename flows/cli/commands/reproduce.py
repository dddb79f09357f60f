"""The `reproduce` command."""

from argparse import Namespace
from typing import Any

from recmodels.flows.cli.arguments import (
    add_command,
    add_settings_arguments,
    build_flow_parameters,
    check_sources_and_connect,
    parse_positive_int,
)
from recmodels.papers.experiments import EXPERIMENTS


def add_commands(commands: Any) -> None:
    reproduce = add_command(commands, "reproduce", _handle_reproduce, "run a paper's experiments on a log")
    reproduce.add_argument("paper", choices=EXPERIMENTS)
    add_settings_arguments(reproduce, output_help="the output directory for the tables and plots")
    reproduce.add_argument(
        "--seeds", type=parse_positive_int, default=3, help="fits of each variant (default: 3)"
    )
    experiment_names = "; ".join(f"{paper}: {', '.join(keys)}" for paper, keys in EXPERIMENTS.items())
    reproduce.add_argument(
        "--only", action="append", metavar="EXPERIMENT", help=f"repeatable ({experiment_names})"
    )


def _handle_reproduce(args: Namespace) -> None:
    with check_sources_and_connect(args):
        from recmodels.flows.reproduce import reproduce

        print(reproduce(args.paper, **build_flow_parameters(args), seeds=args.seeds, only=args.only))
