"""Forwarding of the library's log records to the run's page in the Prefect UI."""

import logging
from functools import cache

from prefect import get_run_logger
from prefect.context import FlowRunContext, TaskRunContext

from recmodels.errors import RecmodelsError


def has_run_context() -> bool:
    """Whether the caller is inside a Prefect flow run or task run."""
    return bool(FlowRunContext.get() or TaskRunContext.get())


@cache
def configure_logging() -> None:
    """Send the library's INFO records to the Prefect API, and omit the traceback of a `RecmodelsError`."""
    library_logger = logging.getLogger("recmodels")
    library_logger.addHandler(create_api_handler())
    library_logger.setLevel(logging.INFO)
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_filter_expected_error)


def create_api_handler() -> logging.Handler:
    """Return a handler that sends the records that are logged inside a run to the Prefect API.

    `APILogHandler` is not a stable Prefect API. The fallback is, but it also repeats each record on the console.
    """
    handler: logging.Handler
    try:
        from prefect.logging.handlers import APILogHandler

        handler = APILogHandler()
    except ImportError:
        handler = RunLoggerHandler()
    handler.addFilter(lambda record: has_run_context())
    return handler


class RunLoggerHandler(logging.Handler):
    """Forwards records to `prefect.get_run_logger()`."""

    def emit(self, record: logging.LogRecord) -> None:
        get_run_logger().log(record.levelno, "%s", record.getMessage())


def _filter_expected_error(record: logging.LogRecord) -> bool:
    """Remove the traceback of a `RecmodelsError` from `record`, and drop the engine's duplicate record."""
    if record.exc_info and isinstance(record.exc_info[1], RecmodelsError):
        record.exc_info = None
        return "unexpected exception" not in record.getMessage()
    return True
