"""Two bridges wired to each other in one process. A thread stands for the student's cell."""

import asyncio
import contextlib
import queue
import threading

import pytest

from ares_kernel.examiner.codec.packing import Untrusted, pack
from ares_kernel.examiner.proxies import references
from ares_kernel.examiner.proxies.objects import Objects, find
from ares_kernel.examiner.proxies.references import BOTH_WAYS, OBJECT
from ares_kernel.examiner.rpc import wire_format
from ares_kernel.examiner.rpc.bridge import Bridge
from ares_kernel.examiner.rpc.calls import Cancelled
from ares_kernel.examiner.rpc.wire_format import Call, Cancel, Error, Reader, Stopped, Value, payloads
from ares_kernel.violations.record import Place

PLACE = Place("Cell 1", 3, "while True: pass", "f")


class Fault(Exception):
    pass


class PlainObjects(Objects):
    def shared_classes(self):
        return {}

    def by_name(self, module, qualname):
        return find(module, qualname) if module == "builtins" else None


class PlainSide:
    def __init__(self, first_number):
        kinds = [*BOTH_WAYS, OBJECT]
        self.objects = PlainObjects(self.ask, lambda module: module == __name__, kinds, kinds)
        self.bridge = Bridge(self, self._send, first_number)
        self.bridge.open()
        self.sent = queue.SimpleQueue()
        self.deliver = self.sent.put
        self.verbs = {"echo": lambda value: value}
        self.update = None
        self.updates = []

    def _send(self, data):
        self.deliver(data)

    def ask(self, verb, /, *args, **options):
        return self.bridge.ask(verb, *args, **options)

    def make_update(self, is_call):
        return self.update

    def take_update(self, parts):
        self.updates.append(parts)

    def perform(self, verb, args, options, environment):
        return (self.verbs.get(verb) or references.operation(verb))(*args, **options)

    def cannot_cross(self, error):
        return Fault(str(error))

    def is_cell_thread(self):
        return True

    def place_of(self, thread):
        return PLACE

    def must_end_job(self, error):
        return False

    def hear(self, *arriving):
        for message in arriving:
            for payload in payloads(message):
                self.bridge.receive(payload)

    def next_sent(self):
        return Reader().feed(self.sent.get(timeout=10))


@contextlib.contextmanager
def serving(side):
    thread = threading.Thread(target=lambda: asyncio.run(side.bridge.serve()), daemon=True)
    thread.start()
    try:
        yield side
    finally:
        side.bridge.close_request()
        thread.join(10)
    assert not thread.is_alive()


@pytest.fixture
def student():
    with serving(PlainSide(1)) as side:
        yield side


@pytest.fixture
def examiner(student):
    side = PlainSide(2)
    side.deliver = student.bridge.receive
    student.deliver = side.bridge.receive
    return side


def body(*values, clock=1):
    return Untrusted(clock, pack([[None, None, *values], []]))


def test_a_call_takes_arguments_and_returns_a_value(examiner, student):
    student.verbs["power"] = pow
    assert examiner.ask("power", 2, exp=100) == 2**100


def test_an_exception_goes_back_to_the_caller(examiner, student):
    student.verbs["parse"] = int
    with pytest.raises(ValueError, match="invalid literal"):
        examiner.ask("parse", "x")


def test_calls_nest_in_both_directions(examiner, student):
    examiner.verbs["down"] = lambda n: n and n + examiner.ask("down", n - 1)
    student.verbs["down"] = lambda n: n and n + student.ask("down", n - 1)
    assert examiner.ask("down", 10) == 55


def test_a_change_to_an_argument_is_copied_back_even_after_an_error(examiner, student):
    student.verbs["spoil"] = lambda items: items.sort() or 1 / 0
    items = [2, 1]
    with pytest.raises(ZeroDivisionError):
        examiner.ask("spoil", items)
    assert items == [1, 2] and examiner.ask("echo", items) is items


def test_an_object_stays_where_it_is_until_its_proxy_goes(examiner, student):
    numbers = (n for n in (1, 2))
    student.verbs["numbers"] = lambda: numbers
    proxy = examiner.ask("numbers")
    assert (next(proxy), next(numbers)) == (1, 2) and student.objects.has_handle(numbers)
    del proxy
    examiner.ask("echo", 0)
    assert not student.objects.has_handle(numbers)


def test_only_the_outermost_call_can_await(examiner, student):
    student.verbs["sleep"] = lambda: references.Awaited(asyncio.sleep(0, "rested"))
    assert examiner.ask("sleep") == "rested"
    student.verbs["sleep"] = lambda: student.ask("sleep")
    examiner.verbs["sleep"] = lambda: references.Awaited(None)
    with pytest.raises(Fault, match="await"):
        examiner.ask("sleep")


def test_an_update_travels_with_a_message(examiner, student):
    student.update = ("changed",)
    examiner.ask("echo", 0)
    assert examiner.updates == [("changed",)] and not student.updates


def test_an_answer_that_cannot_cross_is_a_fault_and_the_next_call_works(examiner, student):
    deep = ()
    for _ in range(200):
        deep = (deep,)
    student.verbs["deep"] = lambda: deep
    with pytest.raises(Fault, match="150 deep"):
        examiner.ask("deep")
    assert examiner.ask("echo", 1) == 1


def test_a_closed_bridge_sends_nothing():
    side = PlainSide(2)
    side.bridge.close()
    with pytest.raises(Fault, match="no cell runs"):
        side.ask("echo", 1)
    assert side.sent.empty()


def test_the_end_of_the_other_sides_request_ends_a_wait():
    side = PlainSide(2)
    side.deliver = lambda data: side.bridge.close_request()
    with pytest.raises(Cancelled):
        side.ask("echo", 1)


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (Value(1, Untrusted(1, b"\xc1")), "cannot be read"),
        (Value(1, body()), "cannot be read"),
        (Value(1, body(["yours", 99])), "cannot be read"),
        (Error(1, body(5)), "a raised value that is not an exception"),
        (Stopped(1, None), "never sent"),
    ],
)
def test_a_bad_answer_is_a_fault(answer, fault):
    side = PlainSide(2)
    side.deliver = lambda data: side.hear(answer)
    with pytest.raises(Fault, match=fault):
        side.ask("echo", 1)


def test_what_is_no_message_or_answers_no_call_is_dropped(examiner):
    for payload in (b"", b"short", b"\xff" * 40):
        examiner.bridge.receive(payload)
    examiner.hear(Value(1, body("early")))
    assert examiner.ask("echo", 1) == 1


def test_a_cancel_stops_the_call_and_names_its_place(student):
    started = threading.Event()

    def spin():
        started.set()
        while True:
            started.is_set()

    student.verbs["spin"] = spin
    student.hear(Call(1, 0, body("spin", None)))
    assert started.wait(10)
    student.hear(Cancel(1), Call(2, 0, body("echo", None, 5)))
    assert student.next_sent() == Stopped(1, PLACE)
    assert student.next_sent() == Value(2, body(5))


def test_a_cancel_may_overtake_its_call(student):
    student.hear(Cancel(1), Call(1, 0, body("echo", None, 4)), Call(2, 0, body("echo", None, 5)))
    assert [student.next_sent(), student.next_sent()] == [Stopped(1, None), Value(2, body(5))]


def test_a_call_within_one_that_was_given_up_is_refused(student):
    student.hear(Call(1, 7, body("echo", None, 4)))
    assert student.next_sent() == Error(1, body("a call that came too late"))


def test_a_large_message_crosses_in_pieces_and_an_unfinished_one_is_forgotten(monkeypatch):
    monkeypatch.setattr(wire_format, "_PIECE_BYTES", 10)
    unfinished = list(payloads(Value(1, body("x" * 50))))[:-1]
    message = Call(2, 3, body("y" * 50, clock=2))
    *pieces, last = map(Reader().feed, [*unfinished, *payloads(message)])
    assert len(pieces) > len(unfinished) > 0 and not any(pieces) and last == message


@pytest.mark.parametrize("data", [b"\xc1", pack(5), pack([1, "a"]), pack(["1", "a", "b", "c"]), pack([1, 2, 3, 4])])
def test_a_place_that_cannot_be_read_is_none(data):
    (head,) = payloads(Stopped(1, None))
    assert Reader().feed(head + data) == Stopped(1, None)


def test_a_place_is_cut_short():
    (payload,) = payloads(Stopped(1, Place("🐍" * 999, 1, "🐍" * 999, "🐍" * 999)))
    assert Reader().feed(payload).claimed_place == Place("🐍" * 300, 1, "🐍" * 300, "🐍" * 300)


def test_decoding_makes_no_call(examiner, student):
    examiner.take_update = lambda parts: examiner.ask("echo", 2)
    student.update = ()
    with pytest.raises(Fault, match="run its own code"):
        examiner.ask("echo", 1)
