"""The debugger's parts that need no kernel."""

import ast
from dataclasses import dataclass

import numpy
import pytest
from hypothesis import given
from hypothesis.strategies import text
from ipykernel.compiler import murmur2_x86

from ares_kernel.kernel.debugger.inspector import MAX_SHOWN, Namespaces, Variables, VariableScope, evaluate
from ares_kernel.kernel.debugger.protocol import HASH_SEED, murmur2
from ares_kernel.protocol import messages
from ares_kernel.supervisor.debugger import Debugger, Pauses


@given(text())
def test_the_hash_is_that_of_ipykernel(code):
    assert murmur2(code.encode(), HASH_SEED) == murmur2_x86(code, HASH_SEED)


def test_an_assignment_goes_to_the_locals_even_if_an_error_follows():
    namespaces = Namespaces({"x": 1, "y": 2}, {"x": 10})
    with pytest.raises(ZeroDivisionError):
        evaluate(ast.parse("x = sum(x for _ in range(y)); 1 / 0").body, namespaces)
    assert namespaces.locals["x"] == 20 and namespaces.globals == {"x": 1, "y": 2}


@dataclass(slots=True)
class Point:
    x: int

    @property
    def costly(self):
        raise AssertionError("a property was run")


@pytest.mark.parametrize(
    ("value", "names"),
    [
        ({"b": 1, "a": 2}, ["'b'", "'a'"]),
        (Point(1), ["x"]),
        (numpy.zeros((2, 3)), ["0", "1"]),
        (list(range(10**5)), [*map(str, range(MAX_SHOWN)), "..."]),
        (numpy.float64(1), []),
        (iter([1]), []),
        (pytest, []),
        (messages.Log("Ares's own"), []),
    ],
)
def test_a_value_unfolds_into_its_parts(value, names):
    variables = Variables(lambda function, seconds: function())
    (listed,) = variables.parts_of(variables.refer_to(VariableScope({"value": value}, {})))
    assert [part["name"] for part in variables.parts_of(listed["variablesReference"])] == names
    assert bool(listed["variablesReference"]) == bool(names)


class Link(list):
    send = list.append


@pytest.fixture
def debugger():
    debugger = Debugger(lambda event: None, lambda text: False, is_attended=True)
    debugger.take({"command": "initialize"}, lambda reply: None)
    return debugger


@pytest.mark.parametrize("arguments", [None, 3, {"source": 1, "breakpoints": [1, {"line": "2"}], "code": 1}])
@pytest.mark.parametrize("command", ["setBreakpoints", "dumpCell", "setExceptionBreakpoints", "next", "unknown", None])
def test_a_malformed_request_is_answered(debugger, command, arguments):
    replies = []
    debugger.take({"command": command, "arguments": arguments, "seq": 4}, replies.append)
    assert [reply["request_seq"] for reply in replies] == [4]


def test_many_looks_at_the_variables_cost_one_and_each_is_answered(debugger):
    replies = []
    for number in range(3):
        debugger.take({"command": "inspectVariables", "seq": number}, replies.append)
    (pending,) = debugger.waiting
    pending.finish({"success": True, "body": {}, "request_seq": "forged"})
    assert [reply["request_seq"] for reply in replies] == [0, 1, 2]


def test_a_pause_holds_the_clocks_that_were_running_before_it(debugger):
    student = Link()
    pauses = Pauses(debugger, student)
    pauses.begin_request(may_pause=True)
    pauses.on_message(student, messages.Paused("step", ""), now=10)
    assert (pauses.seconds_since(5, now=14), pauses.seconds_since(11, now=14)) == (4, 0)
    pauses.on_message(student, messages.Resumed(), now=20)
    assert pauses.seconds_since(5, now=99) == 10


@pytest.mark.parametrize("case", ["off", "replay", "examiner"])
def test_a_kernel_cannot_claim_a_pause_that_nobody_asked_for(debugger, case):
    student = Link()
    pauses = Pauses(debugger, student)
    debugger.is_on = case != "off"
    pauses.begin_request(may_pause=case != "replay")
    pauses.on_message(Link() if case == "examiner" else student, messages.Paused("step", ""), now=10)
    assert not pauses.is_paused and pauses.seconds_since(0, now=20) == 0
