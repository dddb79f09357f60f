"""The command `forget`."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from recmodels.errors import InputError
from recmodels.flows.cli.arguments import add_command, get_config_path


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "forget", _handle_forget, "erase users from the lake and from the outputs")
    parser.add_argument("users", nargs="*", metavar="USER", help="user ids")
    parser.add_argument("--file", metavar="FILE", help="a UTF-8 file with one id per line, or - for stdin")
    parser.add_argument(
        "--all-datasets", action="store_true", help="erase them from every dataset in the lake"
    )


def _handle_forget(args: Namespace) -> None:
    from recmodels.pipeline.operations.erasure import forget_users
    from recmodels.settings import Settings

    user_ids = [*args.users, *_read_ids(args.file)]
    if not user_ids and not args.file:
        raise InputError("no user was given: pass the ids as arguments, or in a --file")
    settings = Settings.load(get_config_path(args), name=args.name, lake=args.lake)
    print(forget_users(settings, user_ids, args.all_datasets))


def _read_ids(file: str | None) -> list[str]:
    if file is None:
        return []
    content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    try:
        return content.decode("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{file}, line {line_number}: expected UTF-8 text with one user id per line"
        ) from None
