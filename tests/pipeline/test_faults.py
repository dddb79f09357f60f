"""A sample of the fault injections in `benchmarks/faults.py`, whose methods assert the recovery."""

import pytest

from benchmarks.faults import PHASES, FaultInjector


@pytest.fixture(scope="module")
def injector(tmp_path_factory):
    return FaultInjector(tmp_path_factory.mktemp("faults"))


def test_lake_recovers_from_sigkill_in_each_phase(injector):
    assert injector.kill_runs(6) == dict.fromkeys(PHASES, 2)


@pytest.mark.parametrize("fault", ["fill_disk", "corrupt_files", "run_concurrently"])
def test_lake_recovers_from_injected_fault(injector, fault):
    getattr(injector, fault)(2)
    assert len(injector.read_live_lists()) == len(injector.new_lists)
