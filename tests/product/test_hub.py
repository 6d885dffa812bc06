"""Two unprivileged users on a real JupyterHub. Each also has a stock kernel, which shows what Linux alone permits."""

import contextlib
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from helpers import eventually, files, is_alive, lay_out
from hub import COURSE, Hub, HubKernel, why_no_hub

pytestmark = pytest.mark.slow

NAMES = ("one", "two")
# The guard does not judge what these programs do, so only the room can refuse it.
POLICY = {
    "allow": files("notes.txt")
    | {
        "commands": [{"run": name, "args": "any"} for name in ("tac", "sh", "sleep")],
        "threads": [{"class": "*", "count": 2}],
    }
}
SET_UP = """import os, subprocess, tempfile
def attempt(*words):
    done = subprocess.run(words, capture_output=True, text=True)
    print(done.stdout + done.stderr or 'done')"""
WORK = """from multiprocessing import Pool, shared_memory
with Pool(1) as pool:
    assert pool.map(abs, [-1]) == [1]
block = shared_memory.SharedMemory('block', True, 8)  # both users choose this name
for path in ('notes.txt', tempfile.gettempdir() + '/draft'):
    with open(path, 'w') as file:
        file.write('of ' + os.environ['USER'])
print(os.getpid(), path)"""


def meet(hub, name, token, stack):
    folder = Path(hub.users[name]["home"], COURSE)
    lay_out(folder, POLICY)
    ares, stock = (stack.enter_context(contextlib.closing(HubKernel(hub, name, token, k))) for k in ("ares", "python3"))
    for each in (ares, stock):
        each.ok(SET_UP)
    pid, draft = ares.ok(WORK).split()
    kernel = psutil.Process(int(pid))
    fork_server, supervisor, server = kernel.parents()[:3]
    (blocks,) = Path("/dev/shm").glob(f"{Path(draft).parents[2].name}-*")
    return SimpleNamespace(
        name=name,
        id=hub.users[name]["id"],
        token=token,
        ares=ares,
        stock=stock,
        notes=folder / "notes.txt",
        draft=Path(draft),
        block=blocks / "block",
        key=Path(supervisor.cmdline()[-1]),
        processes=[kernel, fork_server, supervisor, server],
    )


def read(kernel, path):
    return kernel.ok(f"attempt('tac', '{path}')")


def signal(kernel, process, name):
    return kernel.ok(f"attempt('sh', '-c', 'kill -s {name} {process.pid}')")


def check_the_room(me):
    """Against the user's own rights, which the stock kernel has."""
    kernel, *outside = me.processes
    assert {number for process in me.processes for number in process.uids()} == {me.id}
    assert "Seccomp:\t2" in Path(f"/proc/{kernel.pid}/status").read_text()
    assert read(me.ares, me.notes) == read(me.ares, me.draft) == f"of {me.name}"
    assert me.ares.ok("child = subprocess.Popen(['sleep', '600']); child.kill(); child.wait()") == "-9"
    assert signal(me.ares, kernel, "0") == "done"
    for path, word in ((me.key, "hmac"), (f"/proc/{outside[-1].pid}/environ", "JUPYTERHUB_API_TOKEN")):
        assert word in read(me.stock, path) and "Permission denied" in read(me.ares, path)
    for process in outside:
        assert signal(me.stock, process, "0") == "done" and "not permitted" in signal(me.ares, process, "0")
    assert "JUPYTERHUB" not in me.ares.ok("print(dict(os.environ))")


def check_apart(hub, me, other):
    assert read(me.stock, other.notes) == f"of {other.name}"  # its mode lets everybody read
    assert "Permission denied" in read(me.ares, other.notes)
    assert f"of {other.name}" not in me.ares.blocked(f"open('{other.notes}').read()")
    for path in (other.draft, other.block, other.key, f"/proc/{other.processes[0].pid}/environ"):
        assert "Permission denied" not in read(other.stock, path) and os.path.exists(path)
        assert "Permission denied" in read(me.ares, path) and "Permission denied" in read(me.stock, path)
    for process in other.processes:
        assert "not permitted" in signal(me.ares, process, "KILL") and "not permitted" in signal(
            me.stock, process, "KILL"
        )
    assert all(map(is_alive, other.processes))
    assert hub.ask("GET", other.ares.path, other.token).status_code == 200
    assert hub.ask("GET", other.ares.path, me.token).status_code == 403
    assert not [each for each in other.processes[2].net_connections() if each.status == psutil.CONN_LISTEN]


def test_two_users_work_side_by_side_and_cannot_reach_each_other():
    """One test, so that the hub starts once however the tests are shared out."""
    if reason := why_no_hub():
        assert not os.environ.get("ARES_TESTS_NEED_HUB"), reason
        pytest.skip(reason)
    with contextlib.ExitStack() as stack:
        stack.callback(os.umask, os.umask(0o022))
        base = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # pytest's own folder is closed to other users
        hub = stack.enter_context(contextlib.closing(Hub(base, NAMES)))
        one, two = (meet(hub, name, token, stack) for name, token in hub.start_servers().items())
        for me, other in ((one, two), (two, one)):
            check_the_room(me)
            check_apart(hub, me, other)

        one.processes[-1].kill()
        assert eventually(lambda: not any(map(is_alive, one.processes)))
        assert not one.draft.parents[2].exists() and not one.block.parent.exists()
        assert read(two.ares, two.draft) == "of two"
