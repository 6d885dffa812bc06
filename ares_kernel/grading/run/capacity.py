"""Decides how many workers this machine can run."""

from collections.abc import Iterator
from pathlib import Path

import psutil

from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.supervisor.cpu_waits import usable_cores

_BYTES_PER_WORKER = 512 * 2**20  # an allowance for a worker, its kernel and its examiner


def default_workers(root: Path = Path("/")) -> int:
    """A container sees its host's cores and memory. Rounds down, as Linux pauses all workers at the CPU quota."""
    bounds = [usable_cores(), psutil.virtual_memory().total // _BYTES_PER_WORKER]
    for group in _control_groups(root):
        match _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                bounds.append(quota // period)
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            bounds += [limit // _BYTES_PER_WORKER for limit in _numbers(group, name)]
    return max(1, min(bounds))


def _control_groups(root: Path) -> Iterator[Path]:
    """Yields the folders of this process's cgroups (version 1 or 2) and of their parents, whose limits also apply."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        yield from (root / "sys/fs/cgroup" / controllers / each for each in (group, *group.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """Returns the numbers in these files. The list is empty if there is no limit, which Linux writes as max or -1."""
    words = [word for name in names for word in _read(group / name).split()]
    return [int(word) for word in words] if all(word.isdecimal() for word in words) else []


def _read(path: Path) -> str:
    with suppress_and_log(OSError, "%s cannot be read, so it sets no limit", path):
        return path.read_text(errors="surrogateescape")
    return ""
