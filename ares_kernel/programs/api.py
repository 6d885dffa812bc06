"""`run_cell`, its result, and the card that a failed test shows about the run."""

import difflib
import functools
import io
import os
import re
import reprlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.core.interactiveshell import ExecutionResult

from ares_kernel.assignment.cell_index import ABOVE, EDITED_KEY, METADATA_KEY, AnswerNotFound, CellIndex, CellLog
from ares_kernel.assignment.scopes import is_placeholder
from ares_kernel.assignment.sealing import parse_cell
from ares_kernel.language import _, ngettext
from ares_kernel.programs.execution import MAX_OUTPUT, Execution, execute
from ares_kernel.rules import host
from ares_kernel.trust.attribution import cached_lines, module_of, stack
from ares_kernel.violations.record import Violation, as_notice

_MAX_SHOWN_LINES = 40
_EXPONENT = r"(?:[eE][-+]?\d{1,3}(?!\d))?"
# A sign counts unless it stands between two operands, as in 3-5. Digits inside a word, as in x2, are not a number.
_RUN = re.compile(rf"(?:(?<![\w)\]%.])([-+]))?[$€£]?(?<!\w)((?:\d+(?:[.,]\d+)*|(?<!\.)\.\d+){_EXPONENT})", re.ASCII)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_THOUSANDS_WITH_POINTS = re.compile(r"[1-9]\d{0,2}((\.\d{3})+,\d+|(\.\d{3}){2,})")
_DECIMAL_COMMA = re.compile(rf"\d+,\d+{_EXPONENT}")
_MAX_DIGITS = 4000  # Python refuses to convert more


def numbers_in(text: str) -> list[int | float]:
    """Finds the numbers in a program's output. docs/reference/run-cell.md lists the rules."""
    text = text.replace("\N{MINUS SIGN}", "-")
    found: list[int | float] = []
    for match in _RUN.finditer(text):
        sign, digits = match.groups()
        is_in_list = text[match.start() - 1 : match.start()] in ("(", "[", "{") and text[match.end() :][:1] in ")]}"
        for position, part in enumerate(_parts(digits, is_in_list)):
            number = int(part) if part.isdecimal() and len(part) < _MAX_DIGITS else float(part)
            found.append(-number if sign == "-" and position == 0 else number)
    return found


def _parts(digits: str, is_in_list: bool) -> Iterator[str]:
    """Splits a run of digits, commas and points into numbers, each in Python's notation."""
    if _THOUSANDS.fullmatch(digits) and not is_in_list:
        yield digits.replace(",", "")
    elif (_DECIMAL_COMMA.fullmatch(digits) or _THOUSANDS_WITH_POINTS.fullmatch(digits)) and not is_in_list:
        yield digits.replace(".", "").replace(",", ".")
    else:
        for part in digits.split(","):
            yield from part.split(".") if part.count(".") > 1 else [part]  # a date or a version


class MissingVariable(KeyError):
    """Its message is a sentence, and not a key."""

    __str__ = BaseException.__str__


class _Variables(Mapping[str, Any]):
    """The notebook's variables after a run. Under isolation, each one is fetched when the test reads it."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self.read: dict[str, object] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._execution.names

    def __getitem__(self, name: str) -> Any:
        if name not in self._execution.names:
            words = _("Your cell did not define the variable {name}.").format(name=name)
            for similar in difflib.get_close_matches(str(name), self._execution.names, n=1):
                words += " " + _("It has {similar}; check the spelling.").format(similar=similar)
            raise MissingVariable(words)
        self.read[name] = self._execution.fetch("variable", name)
        return self.read[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._execution.names)

    def __len__(self) -> int:
        return len(self._execution.names)


class ProgramRun:
    """What a cell printed, asked for and computed in one run."""

    def __init__(self, execution: Execution) -> None:
        self.output = str(execution.output)
        self.prompts = [str(prompt) for prompt in execution.prompts]
        self.numbers = numbers_in(self.output)
        self.variables = _Variables(execution)
        self._fetch = execution.fetch

    @functools.cached_property
    def value(self) -> Any:
        return self._fetch("value", "")

    @functools.cached_property
    def figures(self) -> Any:
        return self._fetch("figures", "")

    def __repr__(self) -> str:
        return f"<run of a cell with the output {self.output!r:.200}>"


def run_cell(
    name: str | None = None, *, input: Iterable[object] = (), given: Mapping[str, object] = MappingProxyType({})
) -> ProgramRun:
    """Runs a cell of the student's again, with these lines of input and these values of variables.

    `name` is the cell's nbgrader id or one of its tags. By default, it is the answer cell above the test.
    """
    follow_notebook()
    if (notebook := _current) is None:
        raise RuntimeError("run_cell works only in a notebook")
    text, count = _find(name, notebook.index())
    lines = input.splitlines() if isinstance(input, str) else [str(line) for line in input]
    arguments = (text, count, tuple(lines), dict(given))
    shown = _LastRun(given, notebook.is_edited(text))
    notebook.last_run = None if _is_in_hidden_test() else shown
    answer: Any = host.ask_student("run cell", *arguments) if host.ask_student else execute(*arguments, shown.dialogue)
    execution = Execution(*answer)
    shown.dialogue = io.StringIO(str(execution.dialogue))
    if execution.stopped_for == "input":
        message = ngettext(
            "Your cell asked for more input than the {count} line that the test has typed.",
            "Your cell asked for more input than the {count} lines that the test has typed.",
            len(lines),
        )
        raise AssertionError(message.format(count=len(lines)))
    if execution.stopped_for:
        message = _("Your cell printed more than {count} characters. Look for a loop that never ends.")
        raise AssertionError(message.format(count=MAX_OUTPUT))
    if execution.error is not None:
        raise execution.error
    run = ProgramRun(execution)
    shown.variables = run.variables.read
    return run


def _find(name: str | None, index: CellIndex) -> tuple[str, int]:
    cells = index.get(ABOVE if name is None else name, [])
    if not cells and name is None:
        message = _("The answer cell above this test was not found. Save the notebook, and run the test again.")
        raise AnswerNotFound(message)
    if not cells:
        message = _("No cell has the id or tag {name}. If you have deleted that cell, restore it from the assignment.")
        raise AnswerNotFound(message.format(name=repr(name)))
    answers = {text: count for text, count in cells if text is None or _has_answer(text)} or dict(cells[:1])
    if len(answers) > 1:
        message = _("Several cells could be the answer to this test. Delete the copies, and save the notebook.")
        raise AnswerNotFound(message)
    ((text, count),) = answers.items()
    if text is None:
        raise LookupError(_("Run your answer cell first, and then run this test again."))
    return text, count


def _has_answer(text: str) -> bool:
    return not all(map(is_placeholder, parse_cell(text).body))


def _is_in_hidden_test() -> bool:
    for frame in stack(sys._getframe()):
        above = "".join(cached_lines(frame.f_code.co_filename)[: frame.f_lineno])
        is_hidden = above.count("BEGIN HIDDEN TESTS") > above.count("END HIDDEN TESTS")
        if is_hidden and not module_of(frame).startswith("ares_kernel"):
            return True
    return False


@dataclass
class _LastRun:
    """What a failed test shows about its last run of a cell."""

    given: Mapping[str, object]
    is_edited: bool
    dialogue: io.StringIO = field(default_factory=io.StringIO)  # it fills during the run, which a timeout may end
    variables: Mapping[str, object] = field(default_factory=dict)  # those that the test has read

    def card(self) -> Violation:
        lines = [line or " " for line in self.dialogue.getvalue().splitlines()]
        if len(lines) > _MAX_SHOWN_LINES:
            lines[_MAX_SHOWN_LINES // 2 : -_MAX_SHOWN_LINES // 2] = ["…"]
        if self.variables:
            lines.append(_("After your cell: {values}").format(values=_assignments(self.variables)))
        elif not lines and not self.given:
            lines.append(_("(Your cell printed nothing.)"))
        if self.is_edited:
            lines.append(_("You have edited your cell since it last ran. Run it, and then run this test again."))
        summary = _("this is what happened when the test ran your cell")
        card = Violation("Notice", "tests", "run_cell", "", summary, "\n".join(lines))
        if self.given:
            card.path = _("The test has set: {values}").format(values=_assignments(self.given))
        return card


def _assignments(values: Mapping[str, object]) -> str:
    short = reprlib.Repr()  # it also survives an object that fails to show itself
    short.maxstring = short.maxother = short.maxlist = 100
    return ", ".join(f"{name} = {short.repr(value):.100}" for name, value in values.items())


class _Notebook:
    """Follows the cells that the shell runs, and shows the dialogue of the last run below a test that fails."""

    def __init__(self, shell: Any, read: Callable[[Path], bytes]) -> None:
        self.last_run: _LastRun | None = None
        self._shell = shell
        self.log = CellLog(os.getcwd(), read)
        # On a stock kernel, cells have run before this module was imported. Their ids are not known.
        *earlier, current = shell.history_manager.input_hist_raw
        for count, text in enumerate(earlier):
            if text:
                self.log.add(text, count, {})
        self.log.add(current, len(earlier), self._metadata())
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def _metadata(self) -> dict[str, Any]:
        kernel = getattr(self._shell, "kernel", None)
        return dict(kernel.get_parent("shell").get("metadata", {})) if kernel else {}

    def index(self) -> CellIndex:
        """A supervisor sends the index with the request."""
        sent: CellIndex | None = self._metadata().get(METADATA_KEY)
        return self.log.index() if sent is None else sent

    def is_edited(self, text: str) -> bool:
        return text in self._metadata().get(EDITED_KEY, self.log.edited)

    def _before_cell(self, info: Any) -> None:
        if info.store_history:
            self.last_run = None
            self.log.add(info.raw_cell, self._shell.execution_count, self._metadata())

    def _after_cell(self, result: ExecutionResult | None) -> None:
        if self.last_run and result and not result.success:
            self._shell.display_pub.publish(dict(as_notice(self.last_run.card())))
            self.last_run = None


_current: _Notebook | None = None


def follow_notebook(read: Callable[[Path], bytes] = Path.read_bytes) -> None:
    """Starts to follow the cells of the running shell, if there is one. `read` reads a notebook file."""
    global _current
    if _current is None and (shell := get_ipython()):
        _current = _Notebook(shell, read)
