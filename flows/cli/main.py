"""The command-line entry point. Imports are lazy, so that queries load neither Prefect nor torch."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pkgutil import iter_modules

from recmodels.errors import RecmodelsError
from recmodels.flows.cli import commands
from recmodels.flows.cli.completion import add_completion_command
from recmodels.flows.cli.default_config import apply_default_config
from recmodels.locations.secrets import redact_embedded_urls
from recmodels.numerics.memory import prefer_huge_pages, translate_memory_errors
from recmodels.numerics.threads import limit_spin_waits, limit_threads_to_cpu_quota


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments` (default: `sys.argv`), and return its exit code."""
    # Passwords are masked first, so that neither a usage error nor a flow's parameters can contain one.
    arguments = [redact_embedded_urls(text) for text in (sys.argv[1:] if arguments is None else arguments)]
    args = build_parser().parse_args(_attach_since_value(arguments))
    try:
        with translate_memory_errors("the command"):
            limit_threads_to_cpu_quota()
            limit_spin_waits()
            prefer_huge_pages()
            apply_default_config(args)
            return args.handler(args) or 0
    except BrokenPipeError:  # the reader closed the pipe, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (RecmodelsError, OSError) as error:
        print(f"recmodels: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _attach_since_value(arguments: Sequence[str]) -> list[str]:
    """Convert `--since -90d` to `--since=-90d`, because argparse reads `-90d` as a flag."""
    attached: list[str] = []
    for argument in arguments:
        attached.append(f"{attached.pop()}={argument}" if attached[-1:] == ["--since"] else argument)
    return attached


def build_parser() -> ArgumentParser:
    root_parser = ArgumentParser(
        prog="recmodels", description="Compute top-N recommendation lists from an event log."
    )
    root_parser.add_argument("--version", action="version", version=f"recmodels {version('recmodels')}")
    subparsers = root_parser.add_subparsers(required=True, metavar="COMMAND")
    for module in iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}").add_commands(subparsers)
    add_completion_command(root_parser, subparsers)
    return root_parser
