"""The cgroup (v1 and v2) memory and CPU limits of this process."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PROC_DIRECTORY = Path("/proc/self")


def read_memory_limit_bytes() -> int | None:
    limits = [*_read_values("memory", "memory.max"), *_read_values("memory", "memory.limit_in_bytes")]
    return min((limit for (limit,) in limits), default=None)


def read_cpu_quota() -> float | None:
    """The CPU time allowed per unit of wall time, in cores."""
    quotas = [*_read_values("cpu", "cpu.max"), *_read_values("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((quota / period for quota, period in quotas if quota > 0), default=None)


def _read_values(controller: str, *file_names: str) -> Iterator[list[int]]:
    """The integers in `file_names`, for each cgroup that has those files and whose value is not "max"."""
    for directory in _list_directories(controller):
        with suppress(OSError, ValueError):
            yield [int(token) for name in file_names for token in (directory / name).read_text().split()]


def _list_directories(controller: str) -> Iterator[Path]:
    """The process's cgroup and its visible ancestors, in the v2 hierarchy and in `controller`'s v1 hierarchy."""
    try:
        memberships = (PROC_DIRECTORY / "cgroup").read_text().splitlines()
        mounts = (PROC_DIRECTORY / "mountinfo").read_text(errors="replace").splitlines()
    except OSError:
        return
    cgroup_paths = {}
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers or controller in controllers.split(","):
            cgroup_paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for mount in mounts:
        _, _, _, mount_root, mount_point, *_ = mount.split()
        cgroup_path = cgroup_paths.get(mount.partition(" - ")[2].split()[0])
        if cgroup_path and cgroup_path.is_relative_to(mount_root):
            relative_path = cgroup_path.relative_to(mount_root)
            yield from (mount_point / path for path in (relative_path, *relative_path.parents))
