"""An idle kernel sleeps, and what wakes in it is metered."""

import os
import time

import pytest
from benchmark_idle import tree, wake_ups
from helpers import eventually, files

from ares_kernel.supervisor import relay
from ares_kernel.supervisor.process.kernel_process import KernelPoller

LIMITS = {"memory": "300MB", "disk": "5MB"}
ALLOW = files(".") | {"threads": [{"class": "*", "count": 4}], "imports": ["numpy"]}
POLICY = {"allow": ALLOW, "limits": LIMITS}
LATER = """import asyncio, os, tempfile, threading, time
pipe = os.open('pipe', os.O_RDWR)
def later(): exec(os.read(pipe, 1000), globals())
def twice(): later(); later(); time.sleep(600)
"""
SLEEPERS = {  # each runs the code that the test writes to the pipe, and uses no processor time till then
    "thread": "threading.Thread(target=twice).start()",
    "process": "if not os.fork(): twice()",
    "loop": "asyncio.get_running_loop().add_reader(pipe, later)",
}
EAT = "kept = b'x' * {} * 10**7"
FILL = "for n in range({}): os.write(tempfile.mkstemp()[0], bytes(200_000))"
FORK = f"if not os.fork(): {EAT}; time.sleep(600)"


def falls_asleep(kernel, most=2):
    """Whether a second comes in which its threads together hardly wake. One loop that ticks would make five."""
    kernel.client.hb_channel.pause()

    def is_asleep():
        processes = tree(kernel)
        before = wake_ups(processes)
        time.sleep(1)
        return wake_ups(processes) - before <= most

    return eventually(is_asleep)


@pytest.fixture
def sleeps(monkeypatch):
    """A list of functions. One is called each time that the supervisor begins a slow poll."""
    steps = []
    pump = KernelPoller.pump

    def step_and_pump(self, seconds, also=None):
        if steps and seconds == relay._REST_TICK:
            steps.pop(0)()
        return pump(self, seconds, also)

    monkeypatch.setattr(KernelPoller, "pump", step_and_pump)
    return steps


@pytest.mark.parametrize(
    ("sleeper", "small", "large", "words"),
    [
        ("thread", EAT.format(1), EAT.format(40), "limits.memory"),
        ("thread", FILL.format(1), FILL.format(40), "limits.disk"),
        ("thread", "sum(range(10**6))", "while True: pass", "left running"),
        ("thread", FORK.format(1), FORK.format(40), "limits.memory"),
        ("process", EAT.format(1), EAT.format(40), "limits.memory"),
        ("loop", EAT.format(1), EAT.format(40), "limits.memory"),
    ],
    ids=["memory", "disk", "processor", "new process", "old process", "asyncio"],
)
def test_what_wakes_after_a_sleep_is_metered_with_no_guard(supervised, sleeps, work, sleeper, small, large, words):
    kernel = supervised(POLICY | {"limits": LIMITS | {"timeout": 1}}, guard=False)
    os.mkfifo(work / "pipe")
    kernel.ok(LATER + SLEEPERS[sleeper])
    sleeps.append(lambda: (work / "pipe").write_text(f"{small}\nos.write(1, b'done')"))
    while "done" not in kernel.shown.text:
        kernel.session.idle(None)
        assert not kernel.shown.cards
    sleeps.append(lambda: (work / "pipe").write_text(large))
    while not kernel.shown.cards:
        kernel.session.idle(None)
    assert not sleeps and words in kernel.shown.text
    assert kernel.run("later").error == "NameError"


def test_both_sides_sleep_between_cells_and_at_input_and_hear_what_ends_the_wait(start):
    kernel = start("kernel", POLICY | {"trusted": {"isolated": True}})
    kernel.ok("import numpy; numpy.ones((300, 300)) @ numpy.ones((300, 300));")
    kernel.ok("import threading, time; threading.Thread(target=time.sleep, args=[600]).start()")
    assert falls_asleep(kernel)

    def ask():
        request = kernel.send("print(input())", allow_stdin=True)
        kernel.client.get_stdin_msg(timeout=60)
        assert falls_asleep(kernel)
        return request

    request = ask()
    kernel.client.input("typed")
    assert kernel.collect(request).text == "typed\n"
    request = ask()
    kernel.manager.interrupt_kernel()
    assert kernel.collect(request).error == "KeyboardInterrupt"


def test_the_extension_adds_no_wake_ups(start):
    kernel = start("extension", POLICY)
    kernel.ok("for n in range(6000): print(n)")
    assert falls_asleep(kernel, most=3)  # ipykernel looks for its parent once a second
