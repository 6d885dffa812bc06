import collections
import random
import re
from pathlib import Path

import psutil
import pytest
from helpers import cell, eventually, files, is_alive

QUICK = {"limits": {"timeout": 0.5, "memory": "300MB", "output": "100KB", "disk": "5MB"}}
CRASH = "import faulthandler\nfaulthandler._sigsegv()"
LINK = (
    "from ares_kernel.protocol import messages as m; "
    "send = get_ipython().kernel.channel.send; link = get_ipython().kernel.channel.link"
)


@pytest.fixture(params=[(), ("--no-room",)], ids=["room", "no room"])
def either(request, start):
    """The second is the way of macOS and Windows."""
    return lambda policy, **options: start("kernel", policy, arguments=request.param, **options)


def test_what_no_thread_can_stop_is_answered_and_restored(either):
    kernel = either({"limits": {"timeout": 2, "memory": "300MB"}})
    kernel.run("kept = 1")
    assert "nothing to restore" in kernel.ok("%ares restore")
    for code, error, words in [
        ("x = 0\nsum(range(10**14))", "CellTimeout", "line 2:   sum("),
        (CRASH, "CellCrashed", "segmentation fault"),
        (
            "x = [b'x' * 10**7 + bytes([n]) for n in range(100)]\nimport time; time.sleep(9)",
            "LimitExceeded",
            "limits.memory",
        ),
    ]:
        shown = kernel.run(code)
        assert shown.error == error and words in shown.text and "%ares restore" in shown.text
        assert kernel.run("kept").error == "NameError"
        assert "again" in kernel.ok("%ares restore") and kernel.ok("kept") == "1"
    assert "segmentation fault" in kernel.ok("%ares violations")


def test_nothing_outlives_a_killed_supervisor(either):
    kernel = either({"allow": {"commands": [{"run": "sleep", "args": "any"}]}})
    kernel.run("import subprocess, tempfile; subprocess.Popen(['sleep', '600'])")
    scratch = Path(kernel.ok("print(tempfile.gettempdir())"))
    kernel.begin("sum(range(10**14))")
    tree = kernel.process.children(recursive=True)
    assert len(tree) == 3 and scratch.exists()
    kernel.process.kill()
    assert eventually(lambda: not any(map(is_alive, tree)) and not scratch.parent.parent.exists())


def test_a_kernel_with_no_room_says_so_once(start):
    kernel = start("kernel", {}, arguments=["--no-room"])
    assert "OS sandbox is off" in kernel.run("1").text and kernel.ok("2") == "2"
    assert re.search("OS sandbox +not active", kernel.ok("%ares"))


def test_unattended_replay_is_automatic_and_reports_a_difference(supervised, work):
    kernel = supervised(QUICK | {"allow": files(".")}, unattended=True)
    kernel.ok("kept = 1; print('once')")
    kernel.ok("open('made', 'x').close()")
    assert "Stopped" in kernel.run("kept = 2\nwhile True: pass").text
    (work / "ares.yaml").write_text("broken: [")
    shown = kernel.run(f"{CRASH}\nprint(kept)")
    assert "Crashed" in shown.text and "cell 2 ended differently" in shown.text
    assert "\n2\n" in shown.text and "once" not in shown.text


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import os\nwhile True: os.write(1, b'x' * 4096)", "limits.output"),
        ("display('x' * 10**7)", "limits.output"),
        ("for n in range(30): open(str(n), 'wb').write(bytes(10**6))", "limits.disk"),
        (
            "import tempfile; fs = [tempfile.TemporaryFile() for _ in range(30)]\nfor f in fs: f.write(bytes(10**6))",
            "limits.disk",
        ),
    ],
)
def test_a_hard_limit_gets_its_card_and_the_kernel_goes_on(supervised, code, words):
    kernel = supervised({"limits": QUICK["limits"] | {"timeout": 20}, "allow": files(".")})
    kernel.ok("kept = 1; open('small', 'wb').write(bytes(10**6))")
    shown = kernel.run(code)
    assert shown.error == "LimitExceeded" and words in shown.text and len(shown.text) < 110_000
    assert kernel.ok("kept") == "1"


POOLS = {"threads": [{"class": "*", "count": 4}], "imports": ["*"]}


def test_pools_share_memory_and_it_is_counted_once(supervised):
    kernel = supervised({"limits": {"memory": "400MB", "disk": "250MB", "timeout": 120}, "allow": POOLS})
    kernel.ok("""import multiprocessing, time
from multiprocessing.shared_memory import SharedMemory
def look(name):
    mine = SharedMemory(name); total = sum(mine.buf[::4096]); time.sleep(0.5); mine.close()
    return total
block = SharedMemory(create=True, size=4096 * 50_000)
block.buf[::4096] = bytes([1]) * 50_000
counter = multiprocessing.Array('b', 10**7)""")
    use = "with multiprocessing.get_context('fork').Pool(3) as pool: print(pool.map(look, [block.name] * 3))"
    assert kernel.ok(use) == "[50000, 50000, 50000]"
    kernel.ok("block.close(); block.unlink()")
    assert kernel.run("SharedMemory(block.name)").error == "FileNotFoundError"
    assert kernel.ok("import joblib; joblib.Parallel(2)(joblib.delayed(abs)(-n) for n in range(3))") == "[0, 1, 2]"


def test_a_test_can_hand_over_a_block_by_its_name(supervised):
    test = "from multiprocessing.shared_memory import SharedMemory as S\nb = S(create=True, size=1); b.buf[0] = 7\n"
    test += "assert first(b.name) == 7"
    kernel = supervised({"allow": POOLS, "trusted": {"isolated": True}}, trusted=[test])
    kernel.ok("import multiprocessing.shared_memory as m\ndef first(n): b = m.SharedMemory(n); return b.buf[0]")
    kernel.ok(test)


def test_shared_memory_does_not_outlive_a_killed_supervisor(start):
    kernel = start("kernel", {"allow": POOLS})
    kernel.ok(
        "import os; from multiprocessing.shared_memory import SharedMemory; b = SharedMemory(create=True, size=1)"
    )
    block = Path(kernel.ok("print(os.path.realpath(f'/proc/self/fd/{b._fd}'))"))
    assert block.exists()
    kernel.process.kill()
    assert eventually(lambda: not block.parent.exists())


def test_work_left_running_is_bounded(start):
    kernel = start("kernel", QUICK | {"allow": {"threads": [{"class": "threading.Thread", "count": 1}]}})
    request = kernel.send("import threading\ndef spin():\n    while True: pass\nthreading.Thread(target=spin).start()")
    shown = kernel.until(request, lambda message: message["msg_type"] == "display_data")
    assert "left running" in shown.text and kernel.ok("1") == "1"


@pytest.mark.parametrize(
    "code",
    [
        "link.connection.sendall(b'garbage' * 100)",
        "link.send(b'Write')",
        "send(m.BridgeData(b''))",
        "send(m.Publish('display_data', '', b'[' * 10**5, b'{}', ()))",
        "send(m.Publish('execute_reply', '', b'{}', b'{}', ())); send(m.Done('finished'))",
        "send(m.Publish('stream', '', bytes(10**7), b'', ()))",
        "send(m.AskInput(b'', '', False))\nsum(range(10**14))",
        "link.connection.shutdown(2)",
    ],
)
def test_the_supervisor_survives_what_a_kernel_sends(supervised, code):
    kernel = supervised(QUICK, guard=False)
    kernel.run(f"{LINK}; {code}")
    assert eventually(lambda: "42" in kernel.run("6 * 7").text)


@pytest.mark.timeout(400)
@pytest.mark.load
def test_two_hundred_mixed_cells_leak_nothing(start):
    # Only the endless cells get a short timeout, so a slow machine cannot turn another error into a timeout.
    policy = {"limits": QUICK["limits"] | {"timeout": 60}, "policies": {"quick": {"limits": {"timeout": 0.3}}}}
    endless = [cell(code, "ares-trusted", "ares-policy:quick") for code in ("while True: pass", "sum(range(10**14))")]
    kernel = start("kernel", policy, trusted=endless)
    cells = {
        ("x = 6 * 7", None): 80,
        ("1 / 0", "ZeroDivisionError"): 20,
        ("p = '/outside'; open(p)", "PolicyViolation"): 20,
        ("while True: pass", "CellTimeout"): 20,
        ("print('x' * 10**6)", "LimitExceeded"): 20,
        (CRASH, "CellCrashed"): 36,
        ("sum(range(10**14))", "CellTimeout"): 4,
    }
    order = list(collections.Counter(cells).elements())
    random.Random(7).shuffle(order)

    def used():
        kernel.run(CRASH)
        kernel.ok("1")
        process = psutil.Process(kernel.process.pid)
        return (
            len(process.children(recursive=True)),
            process.num_fds(),
            process.num_threads(),
            process.memory_info().rss,
        )

    *before, memory = used()
    for code, error in order:
        assert kernel.run(code).error == error
    *after, memory_after = used()
    assert len(order) == 200 and after == before and memory_after < memory + 15 * 10**6
