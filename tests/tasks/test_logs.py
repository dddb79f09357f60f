import logging

import pytest
from prefect import flow
from prefect.runtime import flow_run

from recmodels.tasks.logs import RunLoggerHandler, create_api_handler
from tests.shop import wait_until


@pytest.mark.parametrize("uses_fallback", [False, True])
def test_api_handler_sends_only_records_logged_inside_run(prefect_api, monkeypatch, uses_fallback):
    with monkeypatch.context() as patches:
        if uses_fallback:
            patches.delattr("prefect.logging.handlers.APILogHandler")
        handler = create_api_handler()
    assert isinstance(handler, RunLoggerHandler) == uses_fallback
    logger = logging.Logger("library")
    logger.addHandler(handler)

    @flow
    def log_message():
        logger.info("inside %s", "run")
        return flow_run.id

    def read_messages():
        records = prefect_api.call_api("POST", "/logs/filter", logs={"flow_run_id": {"any_": [run_id]}})
        return [record["message"] for record in records]

    logger.info("outside run")
    run_id = log_message()
    wait_until(lambda: "inside run" in read_messages(), 60)
    assert "outside run" not in read_messages()
