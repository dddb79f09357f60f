"""The values of `${secret:NAME}` references, from Prefect Secret blocks."""

import sys
from contextlib import nullcontext
from functools import cache
from typing import Any

from recmodels.errors import InputError


@cache
def load_secret_block(name: str) -> str:
    """Return the value of the block `name`. A command that runs no flow connects to a server for this."""
    from recmodels.flows.cli.server import connect_to_server

    with nullcontext() if _is_in_run() else connect_to_server():
        from prefect.blocks.system import Secret

        try:
            block: Any = Secret.load(name)
        except ValueError:
            raise InputError(f"${{secret:{name}}}: Prefect has no Secret block named '{name}'") from None
    return str(block.get())


def _is_in_run() -> bool:
    # Prefect must not be imported before `connect_to_server` has set its privacy defaults.
    if "prefect" not in sys.modules:
        return False
    from recmodels.tasks.logs import has_run_context

    return has_run_context()
