"""cgroup limits, read from a mock of /proc and /sys/fs/cgroup, and resource limits of real processes."""

import json
import os
import subprocess
import sys

import pytest

from recmodels.errors import TrainingError
from recmodels.numerics import cgroups
from recmodels.numerics.memory import get_memory_limit_bytes, require_memory
from recmodels.numerics.threads import limit_spin_waits

V1_UNLIMITED = 9223372036854771712
THREAD_COUNT_SCRIPT = """
import json, pathlib, sys
from recmodels.lake.artifacts import Recipe
from recmodels.numerics import cgroups
from recmodels.settings import Settings
from recmodels.pipeline.run import Run
import numpy, threadpoolctl

cgroups.PROC_DIRECTORY = pathlib.Path(sys.argv[1])
if sys.argv[2] == "before":
    import torch
Run(Settings.load(name="shop", lake="lake"), "cpu").get_or_build_artifact(Recipe("svd", {}), lambda directory: {})
import scipy.linalg, torch

pools = threadpoolctl.ThreadpoolController().select(internal_api="openblas").info()
print(json.dumps([torch.get_num_threads(), *{pool["num_threads"] for pool in pools}]))
"""


@pytest.fixture
def mock_cgroups(tmp_path, monkeypatch):
    def mock_cgroups(membership, files, mount_root="/"):
        file_system = "cgroup2" if membership.startswith("0::") else "cgroup"
        (tmp_path / "cgroup").write_text(f"9:pids:/other\n{membership}\n")
        mount = f"40 36 0:36 {mount_root} {tmp_path}/mount rw shared:9 - {file_system} cgroup rw\n"
        (tmp_path / "mountinfo").write_text(f"22 1 8:1 / / rw - ext4 /dev/sda1 rw\n{mount}")
        for name, value in files.items():
            (tmp_path / "mount" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "mount" / name).write_text(f"{value}\n")

    monkeypatch.setattr(cgroups, "PROC_DIRECTORY", tmp_path)
    return mock_cgroups


@pytest.mark.parametrize(
    ("membership", "files", "mount_root"),
    [
        ("0::/", {"memory.max": 10**9}, "/"),
        ("0::/a/b", {"a/b/memory.max": 10**9, "a/memory.max": 2 * 10**9, "c/memory.max": 1}, "/"),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 10**9}, "/"),
        ("4:memory:/a/b", {"a/b/memory.limit_in_bytes": V1_UNLIMITED, "a/memory.limit_in_bytes": 10**9}, "/"),
        ("4:memory:/docker/a", {"memory.limit_in_bytes": 10**9}, "/docker/a"),
    ],
)
def test_memory_limit_is_minimum_over_cgroup_ancestors(mock_cgroups, membership, files, mount_root):
    mock_cgroups(membership, files, mount_root)
    assert get_memory_limit_bytes() == 10**9
    with pytest.raises(TrainingError, match=r"ease needs about 0\.9 GB and the memory limit is 1\.0 GB"):
        require_memory("ease", 0.9e9, "lower ease.top_items")


@pytest.mark.parametrize("name", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_require_memory_enforces_rlimit(name):
    script = (
        f"import resource; resource.setrlimit(resource.{name}, (5 * 10**8, 5 * 10**8));"
        "from recmodels.numerics.memory import require_memory; require_memory('ease', 6e8, 'lower it')"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ease needs about 0.6 GB and the memory limit is 0.5 GB" in result.stderr


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ("0::/a", {"a/cpu.max": "max 100000"}, None),
        ("2:cpu,cpuacct:/a", {"a/cpu.cfs_quota_us": 25000, "a/cpu.cfs_period_us": 50000}, 0.5),
        ("2:cpu,cpuacct:/a", {"a/cpu.cfs_quota_us": -1, "a/cpu.cfs_period_us": 100000}, None),
    ],
)
def test_read_cpu_quota_returns_core_count(mock_cgroups, membership, files, expected):
    mock_cgroups(membership, files)
    assert cgroups.read_cpu_quota() == expected


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize(
    ("torch_import", "variables", "expected"),
    [("before", {}, [1, 1]), ("after", {"OPENBLAS_NUM_THREADS": "2"}, [1, 2])],
)
def test_cpu_quota_limits_unconfigured_thread_pools(
    mock_cgroups, tmp_path, torch_import, variables, expected
):
    mock_cgroups("0::/a", {"a/cpu.max": "50000 100000"})
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    arguments = [sys.executable, "-c", THREAD_COUNT_SCRIPT, tmp_path, torch_import]
    assert (
        json.loads(subprocess.check_output(arguments, cwd=tmp_path, env=environment | variables)) == expected
    )


@pytest.mark.parametrize(
    ("variables", "expected"),
    [({}, "1000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "active"}, None)],
)
def test_spin_count_is_limited_unless_configured(monkeypatch, variables, expected):
    environment = dict(variables)
    monkeypatch.setattr("recmodels.numerics.threads.os.environ", environment)
    limit_spin_waits()
    assert environment.get("GOMP_SPINCOUNT") == expected
