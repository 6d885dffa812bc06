import os
import sys
from dataclasses import replace

import pytest

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.room_plan import RoomPlan
from ares_kernel.assignment.seal import Seal
from ares_kernel.policy.model import Policy
from ares_kernel.room.description import Endpoint, PathRule


@pytest.fixture
def plan(tmp_path):
    def make(examiner=False, **keys):
        policy = Policy.checked({"version": 1, **keys})
        config = SandboxConfig(folder=str(tmp_path), home=str(tmp_path), policy=policy, seal=Seal(version=1))
        return RoomPlan.of(config, examiner)

    return make


def reading(path):
    return {"allow": {"files": [{"path": path, "access": ["read"]}]}}


def test_the_room_holds_the_grants_of_every_named_policy(plan, tmp_path):
    description = plan(**reading("a"), policies={"big": reading("b") | {"limits": {"disk": "2GB"}}}).description
    assert description.grants == tuple(PathRule(str(tmp_path / name), ("read",)) for name in "ab")
    assert description.largest_file > 2 * 10**9


def test_only_the_examiner_gets_the_grants_of_isolated_code(plan, tmp_path):
    trusted = reading("answers") | {"isolated": True}
    assert not plan(trusted=trusted).description.grants
    assert plan(examiner=True, trusted=trusted).description.may_file(str(tmp_path / "answers"), "read")


def test_only_a_grant_to_connect_is_an_endpoint(plan):
    network = [{"host": f"{word}.test", "port": 80, "access": [word]} for word in ("connect", "send")]
    description = plan(allow={"network": network}).description
    assert description.endpoints == (Endpoint("connect.test", 80),)
    assert description.names == ("connect.test", "send.test")


@pytest.mark.parametrize(
    ("allow", "has_workers", "processes"),
    [
        ({}, False, 6),
        ({"threads": [{"class": "threading.Thread", "count": 2}]}, False, 6),
        ({"threads": [{"class": "multiprocessing.Pool", "count": 2}]}, True, 14),
        ({"commands": [{"run": "ls"}]}, False, 38),
    ],
)
def test_processes_follow_from_the_grants(plan, allow, has_workers, processes):
    description = plan(allow=allow).description
    assert (description.has_workers, description.max_processes) == (has_workers, processes)


def test_the_full_description_adds_only_what_python_needs(plan, tmp_path):
    for name in ("mine.py", "notes.txt"):
        (tmp_path / name).touch()
    full = plan().full_description()
    assert [path for path in full.readable if path.startswith(str(tmp_path))] == [str(tmp_path / "mine.py")]
    assert os.path.realpath(sys.executable) in full.programs
    assert os.path.realpath("/bin/sh") not in full.programs
    assert replace(full, readable=(), listable=(), programs=()) == plan().description
