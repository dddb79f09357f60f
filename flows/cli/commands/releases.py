"""The commands that manage releases: `status`, `rollback` and `clean`."""

from argparse import Namespace
from typing import Any

from recmodels.flows.cli.arguments import add_command, get_config_path


def add_commands(commands: Any) -> None:
    add_command(commands, "status", _handle_status, "show the releases and the metrics of the live release")
    rollback = add_command(commands, "rollback", _handle_rollback, "make an earlier release live again")
    rollback.add_argument(
        "--to", metavar="RELEASE", help="its name or number (default: the previous release)"
    )
    clean = add_command(commands, "clean", _handle_clean, "remove old releases and unused artifacts")
    clean.add_argument("--keep", type=int, metavar="N", help="releases to keep (default: keep.releases)")


def _handle_status(args: Namespace) -> None:
    from recmodels.pipeline.operations.status import format_status
    from recmodels.settings import Settings

    print(format_status(Settings.load(get_config_path(args), name=args.name, lake=args.lake)))


def _handle_rollback(args: Namespace) -> None:
    from recmodels.pipeline.operations.maintenance import roll_back_dataset
    from recmodels.settings import Settings

    print(roll_back_dataset(Settings.load(get_config_path(args), name=args.name, lake=args.lake), args.to))


def _handle_clean(args: Namespace) -> None:
    from recmodels.pipeline.operations.maintenance import clean_lake
    from recmodels.settings import Settings

    print(clean_lake(Settings.load(get_config_path(args), lake=args.lake), args.keep))
