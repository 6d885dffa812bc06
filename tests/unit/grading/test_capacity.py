"""The default number of workers on a large host, under the limits of a container."""

from types import SimpleNamespace

import pytest

from ares_kernel.grading.run import capacity

V1 = "3:cpu,cpuacct:/pod/job\n2:memory:/pod/job"


@pytest.mark.parametrize(
    ("groups", "limits", "workers"),
    [
        ("", {}, 64),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/pod/job", {"pod/cpu.max": "400000 100000", "pod/job/cpu.max": "800000 100000"}, 4),
        ("0::/pod/job", {"pod/job/memory.max": 3 * 2**30}, 6),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": 300000, "cpu,cpuacct/cpu.cfs_period_us": 100000}, 3),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100000}, 64),
        (V1, {"memory/pod/job/memory.limit_in_bytes": 2**30}, 2),
    ],
)
def test_the_tightest_limit_decides(tmp_path, monkeypatch, groups, limits, workers):
    monkeypatch.setattr(capacity, "usable_cores", lambda: 64)
    monkeypatch.setattr(capacity.psutil, "virtual_memory", lambda: SimpleNamespace(total=2**40))
    contents = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    assert capacity.default_workers(tmp_path) == workers
