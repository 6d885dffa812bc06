"""The functions that tests call: `code_rules` and `check_rules`."""

import sys
from collections.abc import Iterable
from types import TracebackType

from ares_kernel.rules import host
from ares_kernel.rules.authors import Authors
from ares_kernel.rules.remote import read_answer
from ares_kernel.rules.statements import judge_name
from ares_kernel.rules.tracing import Recording
from ares_kernel.rules.verdict import Seen, Verdict
from ares_kernel.rules.vocabulary import CodeRules, MisspeltRule


class code_rules:
    """`with code_rules(...) as seen:` raises RuleBroken if the student's code that runs in the block breaks a rule."""

    def __init__(
        self,
        *,
        forbid: Iterable[str] = (),
        require: Iterable[str] = (),
        max_steps: int | None = None,
        message: str = "",
    ) -> None:
        self._rules = CodeRules.of(forbid, require, max_steps)
        self._message = str(message)
        self._blocks: list[tuple[Seen, Recording | None]] = []

    def __enter__(self) -> Seen:
        seen = Seen()
        if host.ask_student:
            _ask("begin", self._rules)
            self._blocks.append((seen, None))
        else:
            test = sys._getframe(1)
            recording = Recording(self._rules, Authors(test), test)
            self._blocks.append((seen, recording))
            recording.begin()
        return seen

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        seen, recording = self._blocks.pop()
        is_stopped = error is not None and not isinstance(error, Exception)
        verdict = recording.end() if recording else _ask("end", self._rules)
        seen.steps = verdict.steps
        seen.depth = verdict.depth
        # Code that failed part-way may not have reached the required construct, and its own error is more useful.
        breach = verdict.breach
        if is_stopped or breach is None or (error is not None and breach.action in ("require", "untraced")):
            return
        if recording:
            recording.refuse_misspelt_requirement(verdict)
        raise breach.error(self._message) from None

    def __del__(self) -> None:
        # A timeout can occur between the block and `__exit__`.
        for _, recording in getattr(self, "_blocks", ()):
            if recording:
                recording.end()


def check_rules(name: str, *, forbid: Iterable[str] = (), require: Iterable[str] = (), message: str = "") -> None:
    """Raises RuleBroken if the top-level statements that last built the variable `name` break a rule."""
    if not isinstance(name, str) or not name.isidentifier():
        raise MisspeltRule('check_rules takes a variable\'s name in quotes, as in check_rules("squares", ...)')
    rules = CodeRules.of(forbid, require)
    refuse_recursion(rules)
    verdict = _ask("check", rules, name) if host.ask_student else judge_name(name, rules, Authors(sys._getframe(1)))
    if verdict.breach:
        raise verdict.breach.error(str(message))


def refuse_recursion(rules: CodeRules) -> None:
    if "recursion" in (*rules.forbid, *rules.require):
        raise MisspeltRule("recursion shows only while code runs; call the function under `with code_rules(...):`")


def _ask(verb: str, rules: CodeRules, name: str = "") -> Verdict:
    assert host.ask_student
    return read_answer(host.ask_student("rules", verb, rules.forbid, rules.require, rules.max_steps, name))
