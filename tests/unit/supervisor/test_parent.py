"""Whose end a kernel waits for. Processes of the test's own play its ancestors."""

import errno
import os
import select
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

import ares_kernel.supervisor.server as parent_process

NOBODYS = 2**22 + 1  # above Linux's highest process id


@pytest.fixture(params=["pidfd", "refused", "missing"])
def family(request, monkeypatch):
    """A server, a wrapper below it, whose child this process seems to be, and a stranger."""

    def refuse(pid):
        raise OSError(errno.ENOSYS, "pidfd_open")

    if request.param == "refused":
        monkeypatch.setattr(os, "pidfd_open", refuse)
    elif request.param == "missing":
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    server, wrapper, stranger = members = [subprocess.Popen(["sleep", "600"]) for _ in range(3)]

    def id_of(process):
        return process.pid if process.poll() is None else 1

    def process(pid):
        return SimpleNamespace(ppid=lambda: id_of(server) if pid == wrapper.pid else 1)

    monkeypatch.setattr(parent_process, "_POLL_SECONDS", 0.005)
    monkeypatch.setattr(os, "getppid", lambda: id_of(wrapper))
    monkeypatch.setattr(psutil, "Process", process)
    yield SimpleNamespace(server=server, wrapper=wrapper, stranger=stranger)
    for member in members:
        end(member)


def end(process):
    process.kill()
    process.wait()


def watch(monkeypatch, named):
    monkeypatch.setenv("JPY_PARENT_PID", str(named))
    return parent_process.watch_parents()


def is_signalled(descriptors, seconds):
    return bool(select.select(descriptors, [], [], seconds)[0])


@pytest.mark.parametrize("who", ["server", "wrapper"])
def test_the_end_of_the_server_or_of_a_wrapper_is_noticed(family, monkeypatch, who):
    descriptors = watch(monkeypatch, family.server.pid)
    assert not is_signalled(descriptors, 0.03)
    end(getattr(family, who))
    assert is_signalled(descriptors, 20)


@pytest.mark.parametrize("is_visible", [True, False])
def test_the_parent_stands_in_for_an_id_that_is_no_ancestors(family, monkeypatch, is_visible):
    descriptors = watch(monkeypatch, family.stranger.pid if is_visible else NOBODYS)
    end(family.stranger)
    assert not is_signalled(descriptors, 0.03)
    end(family.wrapper)
    assert is_signalled(descriptors, 20)


@pytest.mark.parametrize("named", ["", "0", "-1", "none"])
def test_with_no_server_named_nothing_is_watched(monkeypatch, named):
    assert watch(monkeypatch, named) == []


def test_the_first_process_of_a_container_watches_nothing(monkeypatch):
    monkeypatch.setattr(os, "getppid", lambda: 0)
    assert watch(monkeypatch, NOBODYS) == []


@pytest.mark.skipif(sys.platform != "linux", reason="needs namespaces")
def test_a_child_of_init_is_an_orphan_unless_that_init_is_a_containers(monkeypatch):
    monkeypatch.setattr(os, "getppid", lambda: 1)
    namespace = os.stat("/proc/self/ns/pid").st_ino
    monkeypatch.setattr(parent_process, "_MACHINES_PID_NAMESPACE", namespace + 1)
    assert not is_signalled(watch(monkeypatch, NOBODYS), 0)
    monkeypatch.setattr(parent_process, "_MACHINES_PID_NAMESPACE", namespace)
    with pytest.raises(SystemExit, match="has ended"):
        watch(monkeypatch, NOBODYS)
