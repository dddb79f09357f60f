"""The `completion` command, which prints a shell's completion script for the root parser."""

from argparse import ArgumentParser
from collections.abc import Mapping
from typing import Any

_FILE_METAVARS = ("SOURCE", "FILE", "FILE.toml", "PATH", "LISTS")


def add_completion_command(root_parser: ArgumentParser, commands: Any) -> None:
    summary = "print the completion script for a shell"
    parser = commands.add_parser("completion", help=summary, description=summary)
    parser.add_argument("shell", choices=("bash", "zsh", "fish", "tcsh"))
    parser.set_defaults(handler=lambda args: print(_build_script(root_parser, commands.choices, args.shell)))


def _build_script(root_parser: ArgumentParser, parsers: Mapping[str, ArgumentParser], shell: str) -> str:
    import shtab

    from recmodels.models.registry import list_model_names

    completers = dict.fromkeys(_FILE_METAVARS, shtab.FILE) | {"DIR": shtab.DIRECTORY}
    for parser in parsers.values():
        for action in parser._actions:
            if action.dest == "model":
                action.choices = list_model_names()
            elif completer := completers.get(str(action.metavar)):
                vars(action)["complete"] = completer
    return shtab.complete(root_parser, shell)
