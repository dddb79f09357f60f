"""Stage tasks inside a Prefect flow."""

import errno
from types import SimpleNamespace

import polars as pl
import pytest
from prefect import flow

from recmodels.errors import InputError
from recmodels.pipeline.executor import StageCall
from recmodels.pipeline.ingestion import ingest as ingest_module
from recmodels.pipeline.model_selection import fitting
from recmodels.pipeline.run import Run
from recmodels.tasks import stage
from recmodels.tasks.executor import PrefectExecutor


def run_flaky_task(error, failure_count):
    """Run a task that raises `error` on its first `failure_count` calls; return the call count and result."""
    calls = []

    def raise_or_return():
        calls.append(None)
        if len(calls) <= failure_count:
            raise error
        return "done"

    call = StageCall("flaky", raise_or_return)
    state = flow(lambda: PrefectExecutor().execute_call(call), name="flaky")(return_state=True)
    return len(calls), state.result(raise_on_failure=False)


@pytest.fixture(autouse=True)
def zero_retry_delays(monkeypatch):
    monkeypatch.setattr(stage, "RETRY_DELAYS_SECONDS", [0.0] * 3)


@pytest.mark.parametrize(
    "error", [OSError(errno.ESTALE, "stale handle"), pl.exceptions.ComputeError("parquet: (os error 5)")]
)
def test_task_retries_transient_io_error(prefect_api, error):
    assert run_flaky_task(error, 2) == (3, "done")


def test_task_fails_after_three_retries(prefect_api):
    error = OSError(errno.EIO, "I/O error")
    assert run_flaky_task(error, 99) == (4, error)


@pytest.mark.parametrize("error", [InputError("no column '(os error 5)'"), OSError(errno.ENOSPC, "full")])
def test_task_does_not_retry_input_error_or_full_disk(prefect_api, error):
    assert run_flaky_task(error, 1) == (1, error)


@pytest.mark.parametrize(("cached", "expected"), [(True, "Cached"), (False, "Completed")])
def test_task_state_name_reports_cache_hit(prefect_api, cached, expected):
    call = StageCall("train ease", lambda: SimpleNamespace(cached=cached))
    assert (
        flow(lambda: stage.create_task(call.label)(call, return_state=True).name, name="state")() == expected
    )


def test_ingest_task_rereads_file_that_grows_during_parsing(prefect_api, shop, monkeypatch):
    complete_text, parse_source = shop.log_file.read_text(), ingest_module.parse_source
    shop.log_file.write_text("".join(complete_text.splitlines(keepends=True)[:100]))

    def parse_and_append(*arguments):
        parse_source(*arguments)
        shop.log_file.write_text(complete_text)

    monkeypatch.setattr(ingest_module, "parse_source", parse_and_append)
    run = Run(shop.load_settings(), "cpu", executor=PrefectExecutor())
    ingested = flow(lambda: fitting.ingest_data(run), name="ingest")()
    assert ingested.source.facts["rows"] == complete_text.count("\n") - 1
