"""In isolated mode, rules are checked in the student's process, where the code runs. The verdict is untrusted."""

import contextlib
from collections.abc import Iterator
from dataclasses import astuple
from typing import get_args

from ares_kernel.rules.authors import Authors
from ares_kernel.rules.statements import judge_name
from ares_kernel.rules.tracing import Recording
from ares_kernel.rules.verdict import Action, Breach, Verdict
from ares_kernel.rules.vocabulary import CodeRules, MisspeltRule
from ares_kernel.violations.record import Place

_ACTIONS: dict[str, Action] = {action: action for action in get_args(Action)}


class RuleServer:
    """Serves one test's rule requests, on the watched thread of the student's process."""

    def __init__(self) -> None:
        self._blocks: list[Recording] = []

    def serve(
        self, verb: str, forbid: tuple[str, ...], require: tuple[str, ...], steps: int | None, name: str
    ) -> object:
        """Returns the verdict as a tuple, or an error message if the instructor's rule is invalid."""
        rules = CodeRules(forbid, require, steps)
        try:
            if verb == "check":
                return astuple(judge_name(name, rules, Authors(None)))
            if verb == "begin":
                self._blocks.append(Recording(rules, Authors(None), None))
                self._blocks[-1].begin()
                return astuple(Verdict(None))
            block = self._blocks.pop()
            verdict = block.end()
            block.refuse_misspelt_requirement(verdict)
            return astuple(verdict)
        except MisspeltRule as error:
            return str(error)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Surrounds each call. One that the examiner cancels loses the trace function through no fault of its own."""
        if self._blocks:
            self._blocks[-1].resume()
        is_cancelled = False
        try:
            yield
        except BaseException as error:
            is_cancelled = not isinstance(error, Exception)
            raise
        finally:
            for block in [] if is_cancelled else self._blocks:
                block.require_tracer()

    def close(self) -> None:
        """Ends the blocks that a stopped test has left open."""
        while self._blocks:
            self._blocks.pop().end()


def read_answer(answer: object) -> Verdict:
    """Validates the answer of the student's process and converts it to a verdict. It runs in the examiner."""
    match answer:
        case str(text):
            raise MisspeltRule(text)
        case (None, int(steps), int(depth)):
            return Verdict(None, steps, depth)
        case ((str(action), str(word), place), int(steps), int(depth)) if action in _ACTIONS:
            return Verdict(Breach(_ACTIONS[action], word, _read_place(place)), steps, depth)
    raise AssertionError("the student's process gave no verdict on the rules")


def _read_place(parts: object) -> Place | None:
    match parts:
        case (str(origin), int(line), str(source), str(function), _):
            return Place(origin, line, source, function)
    return None
