import pytest

from recmodels.pipeline.outputs import sinks
from tests.sink_readers import SCHEMES, SinkReader


@pytest.fixture(params=SCHEMES)
def sink(request):
    return SinkReader(request.getfixturevalue(f"{request.param}_url"))


@pytest.fixture(autouse=True)
def short_retries(monkeypatch):
    monkeypatch.setattr(sinks, "RETRY_DELAYS_SECONDS", (0.01,))
