"""The settings, the lake and the source files of one call of the Python API."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeAlias

from recmodels.data.frames import Table, is_table, write_table
from recmodels.errors import InputError, RecmodelsError
from recmodels.lake.files import create_temporary_directory
from recmodels.models.registry import format_model_name, get_model_class, is_model_name
from recmodels.numerics.threads import limit_threads_to_cpu_quota
from recmodels.options import merge_tables
from recmodels.pipeline.executor import Executor
from recmodels.pipeline.graph import Outcome, run_pipeline
from recmodels.pipeline.operations.erasure import hold_entire_erased_lake
from recmodels.pipeline.stages import Stage
from recmodels.settings import Settings

if TYPE_CHECKING:
    from recmodels.ranking.model import Model

PathLike: TypeAlias = str | os.PathLike[str]
Events: TypeAlias = Table | PathLike | Sequence[PathLike]
ModelReference: TypeAlias = "str | type[Model[Any]]"

DEFAULT_DATASET = "python"
DATA_SHORTHANDS = ("user", "item", "time", "rating", "catalogue")
"""The keys of the table `data` that are also arguments."""
UNSUPPORTED_SETTINGS = {
    "sources": "pass the log as `events`",
    "models": "pass the models as the second argument",
    "output": "write the frame that `lists()` returns",
    "publish": "call `save` on the result of `fit`",
    "cluster": "use `recmodels run`",
}


class _GuestExecutor(Executor):
    owns_process = False


@dataclass(frozen=True)
class Session:
    settings: Settings
    temporary_directory: Path
    """It holds the tables that the caller passed, and the lake if the caller gave none."""

    def run_pipeline(self, until: Stage, **changes: Any) -> Outcome:
        """Run the stages up to `until`, with the top-level settings `changes`."""
        return run_pipeline(self.settings.model_copy(update=changes), until=until, executor=_GuestExecutor())


@contextmanager
def open_session(
    events: Events,
    models: Sequence[ModelReference],
    lake: PathLike | None,
    config: PathLike | None,
    arguments: Mapping[str, Any],
) -> Iterator[Session]:
    """Yield the session of these arguments, and delete its temporary files on exit."""
    names = list(dict.fromkeys(map(format_model_name, models)))
    table = _expand_arguments(arguments, names) | {"models": names, "publish": False, "cluster": "none"}
    with ExitStack() as stack:
        if lake is None:
            directory = Path(stack.enter_context(TemporaryDirectory(prefix="recmodels-")))
            lake = directory / "lake"
        else:
            lake = Path(lake).expanduser().absolute()
            # Clean-up must wait, because the caller reads artifacts between the runs.
            stack.enter_context(hold_entire_erased_lake(lake))
            # A file in a private directory would restrict the whole lake to its owner.
            directory = stack.enter_context(create_temporary_directory(lake))
        stack.enter_context(_limit_threads_temporarily())
        try:
            table = _write_tables(table, directory) | {
                "sources": _list_sources(events, directory),
                "lake": lake,
            }
            base = {"name": DEFAULT_DATASET} if is_table(events) else {}
            yield Session(
                Settings.load(os.fspath(config) if config else None, None, base, **table), directory
            )
        except RecmodelsError as error:  # a message names the argument instead of its temporary file
            error.args = (str(error).replace(f"{directory}{os.sep}", ""),)
            raise


def _expand_arguments(arguments: Mapping[str, Any], model_names: Sequence[str]) -> dict[str, Any]:
    """Return the settings table of `arguments`, among which are shorthands and the settings of a sole model."""
    table: dict[str, Any] = {}
    for key, value in arguments.items():
        if key in UNSUPPORTED_SETTINGS:
            raise InputError(f"{key}: the Python API does not take this setting; {UNSUPPORTED_SETTINGS[key]}")
        entry = {key: value}
        if key in DATA_SHORTHANDS:
            entry = {"data": entry}
        elif key == "split" and isinstance(value, str):
            entry = {"split": {"kind": value}}
        elif (
            key not in Settings.model_fields
            and len(model_names) == 1
            and _is_model_setting(key, value, *model_names)
        ):
            entry = {model_names[0]: entry}
        table = merge_tables(table, entry)
    return table


def _is_model_setting(key: str, value: Any, model_name: str) -> bool:
    """Whether `key` is neither the table of a model nor, as a misspelt setting is, unknown to `model_name`."""
    if isinstance(value, Mapping) and is_model_name(key):
        return False
    return key in get_model_class(model_name, is_trusted=True).Settings.model_fields


def _write_tables(settings: Mapping[str, Any], directory: Path) -> dict[str, Any]:
    """Return `settings` with each in-memory table, such as `test`, replaced by a file in `directory`.

    Classes among `members` are replaced by their names.
    """
    table = dict(settings)
    for key, value in settings.items():
        if isinstance(value, Mapping):
            table[key] = _write_tables(value, directory)
        elif key in ("test", "catalogue", "users") and is_table(value):
            write_table(value, directory / key)
            table[key] = str(directory / key)
        elif key == "members" and isinstance(value, list | tuple):
            table[key] = [format_model_name(member) for member in value]
    return table


def _list_sources(events: Any, directory: Path) -> list[str]:
    if is_table(events):
        write_table(events, directory / "events")
        return [str(directory / "events")]
    paths = events if isinstance(events, list | tuple) else [events]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(
            f"events: expected a Polars, pandas or Arrow table, or paths, got {type(events).__name__}"
        )
    return [os.fspath(path) for path in paths]


@contextmanager
def _limit_threads_temporarily() -> Iterator[None]:
    """Apply the thread limits of `recmodels run`, and restore the caller's on exit."""
    import torch  # a library that is loaded later would keep the limit
    from threadpoolctl import threadpool_limits

    variable, thread_count = os.environ.get("OMP_NUM_THREADS"), torch.get_num_threads()
    with threadpool_limits():
        limit_threads_to_cpu_quota.__wrapped__()
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)
            os.environ.pop("OMP_NUM_THREADS", None)
            os.environ.update({} if variable is None else {"OMP_NUM_THREADS": variable})
