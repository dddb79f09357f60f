"""The import of optional drivers, and the translation of their errors."""

import errno
import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from urllib.parse import unquote, urlsplit

from recmodels.errors import InputError, RecmodelsError
from recmodels.locations.secrets import scrub_secrets

_TRANSIENT_ERRNOS = (errno.EIO, errno.EAGAIN, errno.EBUSY)
# The drivers share no exception classes, and each uses one class for both transient and permanent failures.
_TRANSIENT_PATTERN = re.compile(
    r"(?i)connection (refused|reset|was closed|closed)|(lost|terminating|no) connection|closed the connection|"
    r"(can't|cannot|could not) (connect|send|receive|set lock)|gone away|timed out|timeout|broken pipe|"
    r"is locked|deadlock|too many (connections|clients)|system is (starting|shutting)|is loading|"
    r"conflict with recovery|temporar|slow ?down|payload is not completed"
)


def import_driver(module_name: str, extra: str) -> ModuleType:
    """Import `module_name`, or raise an `InputError` with the command that installs the package's `extra`."""
    try:
        return import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"the optional package {error.name} is not installed; install it with: {format_install_command(extra)}"
        ) from None


def format_install_command(extra: str) -> str:
    """Return the pip command that adds `extra` from the directory, wheel or repository that was installed."""
    from importlib.metadata import distributions

    records = (package.read_text("direct_url.json") for package in distributions(name="recmodels"))
    origin = json.loads(next(filter(None, records), "{}"))
    url = origin.get("url")
    if origin.get("dir_info", {}).get("editable"):
        return f"pip install --editable {shlex.quote(f'{unquote(urlsplit(url).path)}[{extra}]')}"
    if repository := origin.get("vcs_info"):
        url = f"{repository['vcs']}+{url}@{repository['commit_id']}"
    return f"pip install {shlex.quote(f'recmodels[{extra}] @ {url}' if url else f'.[{extra}]')}"


@contextmanager
def translate_driver_errors(name: str) -> Iterator[None]:
    """Re-raise any failure under `name`, a redacted URL, without secrets and without the original exception.

    A lost connection, a timeout or a lock becomes a `ConnectionResetError`, which tasks retry. Any other failure
    becomes an `InputError`. Local storage errors, such as a full disk, keep their errno.
    """
    try:
        yield
    except (RecmodelsError, MemoryError):
        raise
    except Exception as error:
        code = getattr(error, "errno", None)
        if isinstance(error, OSError) and code in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(code, os.strerror(code)) from None
        text = getattr(error, "strerror", None) or str(error)
        cause = " ".join(scrub_secrets(text).split()).removeprefix(f"{name}: ") or type(error).__name__
        if (
            code in _TRANSIENT_ERRNOS
            or isinstance(error, ConnectionError | TimeoutError)
            or _TRANSIENT_PATTERN.search(cause)
        ):
            raise OSError(errno.ECONNRESET, f"{name}: {cause}") from None
        raise InputError(f"{name}: {cause}") from None
