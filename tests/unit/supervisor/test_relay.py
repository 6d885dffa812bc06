"""The relay, against kernels that only follow a script."""

import json

import pytest
from stand_ins import Screen, ScriptedChild, config_with

from ares_kernel.assignment.seal import SealedCell
from ares_kernel.policy.model import Limits
from ares_kernel.protocol import messages as m
from ares_kernel.protocol.state import Ending
from ares_kernel.supervisor.deadlines import BackgroundUse, Deadlines
from ares_kernel.supervisor.frontend import Request
from ares_kernel.supervisor.history import History
from ares_kernel.supervisor.outputs import Outputs
from ares_kernel.supervisor.process.kernel_process import KernelLost
from ares_kernel.supervisor.relay import Relay

OK = [m.Publish("execute_reply", "", b'{"status": "ok"}', b"{}", ()), m.Done("finished")]


@pytest.fixture
def exchange():
    made = []

    def run(*children, lenient=False, sealed=None, **content):
        made.extend(children)
        screen = Screen()
        config = config_with(limits={"output": 1000})
        relay = Relay(config, list(children), screen, Outputs(screen.publish, lenient), History())
        return relay.exchange(Request("execute_request", {"code": "x", **content}, sealed=sealed), *children), screen

    yield run
    for child in made:
        child.close()


def test_text_is_joined_and_the_reply_is_kept_back(exchange):
    result, screen = exchange(ScriptedChild({m.RunRequest: [m.Write(False, "", b"a"), m.Write(False, "", b"b"), *OK]}))
    assert [each.content for each in screen.outputs] == [{"name": "stdout", "text": "ab"}]
    assert (result.ending, result.error, result.output) == (Ending.FINISHED, None, 2)


@pytest.mark.parametrize(("kind", "content"), [("status", b"{}"), ("error", b'{"ename": 1}'), ("stream", b"[" * 900)])
def test_what_is_no_output_is_not_shown(exchange, kind, content):
    assert not exchange(ScriptedChild({m.RunRequest: [m.Publish(kind, "", content, b"{}", ()), *OK]}))[1].outputs


def test_a_flood_stops_the_cell_whatever_the_kernel_then_says(exchange):
    result, screen = exchange(ScriptedChild({m.RunRequest: [m.Write(False, "", b"x" * 5000)], m.Stop: OK}))
    assert (result.ending, result.stop.action, result.is_stop_shown) == (Ending.STOPPED, "output", False)
    assert screen.text == "x" * 1000


def test_a_flood_is_only_cut_where_nobody_attends(exchange):
    result, screen = exchange(
        ScriptedChild({m.RunRequest: [m.Write(False, "", b"x" * 50_000 + b"end"), *OK]}), lenient=True
    )
    assert result.ending is Ending.FINISHED and screen.text.endswith("end") and len(screen.text) == 11_000
    assert all(each.content.get("name") != "stderr" for each in screen.outputs)  # even an empty one fails a test


def test_too_much_memory_and_an_unknown_ending_are_fatal(exchange):
    for child, words in [
        (ScriptedChild({}, breach="memory"), "memory"),
        (ScriptedChild({m.RunRequest: [m.Done("?")]}), "read"),
    ]:
        with pytest.raises(KernelLost) as raised:
            exchange(child)
        assert words in raised.value.violation.summary


@pytest.mark.parametrize("allow_stdin", [True, False])
def test_only_a_request_that_allows_it_asks_the_person(exchange, allow_stdin):
    child = ScriptedChild({m.RunRequest: [m.AskInput(b"1", "Name?", False)], m.Answer: OK})
    screen = exchange(child, allow_stdin=allow_stdin)[1]
    assert child.commands[-1] == m.Answer(b"1", "typed" if allow_stdin else None)
    assert screen.prompts == ["Name?"] * allow_stdin


def test_the_student_gets_calls_but_not_the_test_and_has_no_say_in_its_result(exchange):
    failed = [m.Publish("execute_reply", "", b'{"status": "error"}', b"{}", ()), m.Done("failed")]
    examiner = ScriptedChild({m.RunRequest: [m.BridgeData(b"call")], m.BridgeData: failed}, side="examiner")
    forged = [OK[0], m.Publish("execute_result", "", b'{"data": {}, "metadata": {}}', b"{}", ())]
    done = m.Done("finished", None, True, True, "1")
    student = ScriptedChild({m.BridgeData: [*forged, m.BridgeData(b"value")], m.BridgeClosed: [done]})
    result, screen = exchange(examiner, student, sealed=SealedCell(role="test"))
    assert json.loads(student.commands[0].message)["content"] == {"code": ""}
    assert result.error and not result.test.finished and not screen.outputs


class Waits:
    def __init__(self, total):
        self.total = total

    def since(self, moment):
        return 0


@pytest.mark.parametrize(
    ("now", "waited", "seconds_left", "action"),
    [
        (2.4, 0, 9, None),
        (2.6, 0, 9, "timeout"),
        (50, 49, 9, None),
        (2, 0, 1, "notebook_timeout"),
        (121, 120, 9, "busy"),
    ],
)
def test_which_deadline_is_passed(now, waited, seconds_left, action):
    deadlines = Deadlines(Request("", {}, seconds_left=seconds_left), Limits(timeout=2), Waits(waited), 0)
    deadlines.advance(now, waits_for_person=False)
    assert getattr(deadlines.overrun(), "action", None) == action


@pytest.mark.parametrize("sealed", [None, SealedCell(role="test")])
def test_a_person_takes_no_time_and_only_a_students_statement_gets_new_time(sealed):
    deadlines = Deadlines(Request("", {}, sealed=sealed), Limits(timeout=2), Waits(0), 0)
    deadlines.advance(100, waits_for_person=True)
    deadlines.advance(102, waits_for_person=False)
    deadlines.begin_statement("0")
    deadlines.advance(104, waits_for_person=False)
    assert bool(deadlines.overrun()) == bool(sealed)


def test_a_trickle_of_background_work_is_free():
    trickle, loop = BackgroundUse(), BackgroundUse()
    for second in range(101):
        trickle.note(second, second * 0.01)
        loop.note(second, second)
    assert trickle.seconds == 0 and loop.seconds == pytest.approx(95)
