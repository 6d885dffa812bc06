"""What a student may know about their results. The feedback page, results.json and results.xml show nothing else.

The record of the graded run could quote a hidden test in any of its texts, so only points and outcomes are taken from
it. The text of a failure comes from the notebooks of the run without hidden tests.
"""

import contextlib
import html
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from latex2mathml.converter import convert
from nbformat import NotebookNode

from ares_kernel.assignment.cells import USED_NAMES, spec_of
from ares_kernel.grading.diagnosis.causes import Incident, of_incident, too_slow
from ares_kernel.grading.diagnosis.cell_names import CellNames, name_of
from ares_kernel.grading.records import TestOutcome, shortened
from ares_kernel.grading.sanitising import inert_bundle, inert_html, markdown_as_html
from ares_kernel.language import N_, _, local_number
from ares_kernel.report.rows import Column, Row, TestMark, column_names, judged_points, points_of_test
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.violations.record import MIME, Violation, is_card, visible

Verdict = Literal["passed", "partial", "failed", "not judged", "by hand"]
_WORDS: dict[Verdict, str] = {
    "passed": N_("passed"),
    "partial": N_("partly passed"),
    "failed": N_("failed"),
    "not judged": N_("not graded"),
    "by hand": N_("to be graded by hand"),
}
# Why a test earned nothing. An answer can choose among these words, so each new one reveals more of a hidden test.
_STOPS: dict[TestOutcome, str] = {"timed out": N_("timed out"), "blocked": N_("blocked"), "crashed": N_("crashed")}
_ANSI = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_MAX_FAILURE_LENGTH = 10_000  # Artemis cuts a message at 20,000 characters


@dataclass(frozen=True)
class ShownTest:
    name: str
    points: float | None
    max_points: float
    verdict: Verdict
    word: str  # translated
    is_hidden: bool
    failure: str
    causes: list[str]  # the headlines of the cards behind it
    comment: str  # the instructor's

    @property
    def message(self) -> str:
        word = _("Hidden test: {outcome}").format(outcome=self.word) if self.is_hidden else self.word
        return "\n".join([*self.causes, self.failure] if self.failure else [word, *self.causes])


@dataclass(frozen=True)
class StudentResults:
    assignment: str
    student: str
    points: float | None  # None if the work could not be judged
    max_points: float
    notices: list[str]
    tests: list[ShownTest]

    @property
    def summary(self) -> list[str]:
        """The headline, and each comment or loss of points."""
        lines = [self.headline, *self.notices]
        for test in self.tests:
            if test.comment or test.verdict != "passed":
                points = "-" if test.points is None else number(test.points)
                lines.append(f"{test.name} ({points}/{number(test.max_points)}): {test.comment or test.word}")
        return lines

    @property
    def headline(self) -> str:
        if self.points is None:
            return _("Not graded")
        is_pending = any(test.verdict == "by hand" and test.max_points > 0 for test in self.tests)
        text = _("{points} of {most} points so far") if is_pending else _("{points} of {most} points")
        return text.format(points=number(self.points), most=number(self.max_points))


def number(points: float) -> str:
    return local_number(f"{round(points, 6):.12g}")


def plain_text(text: object) -> str:
    """Removes colours, and escapes the characters that XML forbids or that could reverse the text direction."""
    lines = _ANSI.sub("", str(text)).expandtabs(4).replace("\r\n", "\n").rstrip("\n").split("\n")
    last_drawn = (line.rstrip("\r").rpartition("\r")[2] for line in lines)  # a progress bar overwrites its line
    return "\n".join(line if line.isprintable() else visible(line, len(line)) for line in last_drawn)


def output_text(output: NotebookNode, names: CellNames) -> str:
    if output.output_type == "stream":
        return plain_text(output.text)
    if output.output_type == "error":
        text = plain_text("\n".join(map(str, output.traceback)) or f"{output.ename}: {output.evalue}")
        text = plain_text(names.put_into(text))
        return re.sub(r"\A-+\n", "", text)  # some platforms show only the first line, where IPython draws a rule
    return plain_text(output.get("data", {}).get("text/plain", ""))


def student_results(
    assignment: str, row: Row, notebooks: Mapping[str, NotebookNode], hidden: Collection[Column]
) -> StudentResults:
    cells = {
        (name, spec.id): cell
        for name, notebook in notebooks.items()
        for cell in notebook.cells
        if (spec := spec_of(cell)).role == "test"
    }
    names = {name: CellNames(notebook) for name, notebook in notebooks.items()}
    cards = _cards_in(notebooks.values())
    tests = []
    for name, test in zip(column_names([test.column for test in row.tests]), row.tests, strict=True):
        column = test.column
        points = points_of_test(row, test)
        verdict = _verdict(test, points)
        has_failed, is_hidden = verdict in ("failed", "partial"), column in hidden
        cell = cells.get((column.notebook, column.cell), {})
        outputs = cell.get("outputs", []) if has_failed and not is_hidden else []
        texts = [output_text(output, names[column.notebook]) for output in outputs]
        failure = shortened("\n".join(filter(None, texts)), _MAX_FAILURE_LENGTH)
        word = result_word(test, points)
        causes = _causes(test, cards, is_hidden) if has_failed else []
        details = (failure, causes, test.mark.comment)
        tests.append(ShownTest(plain_text(name), points, column.max_points, verdict, word, is_hidden, *details))
    student = plain_text(row.entry.name or row.student)
    return StudentResults(plain_text(assignment), student, judged_points(row), row.max_points, _notices(row), tests)


def _cards_in(notebooks: Iterable[NotebookNode]) -> dict[str, str]:
    """Maps the id of each cause that the student can see in their own cells to its card's first line."""
    cards = {}
    cells = (cell for notebook in notebooks for cell in notebook.cells if spec_of(cell).role != "test")
    for data in (output.get("data", {}) for cell in cells for output in cell.get("outputs", ())):
        if MIME in data:
            with contextlib.suppress(Exception):  # a student can display anything under this type
                if card := Violation.from_json(data[MIME]):
                    cards[of_incident(Incident.of(card, "", "")).id] = plain_text(data["text/plain"]).partition("\n")[0]
    return cards


def _causes(test: TestMark, cards: Mapping[str, str], is_hidden: bool) -> list[str]:
    """A hidden test that was stopped gets all the cards, because a choice among them could reveal its input."""
    if is_hidden:
        return list(cards.values())[:3] if test.result.outcome in _STOPS else []
    return [cards[cause] for cause in test.result.causes if cause in cards]


def result_word(test: TestMark, points: float | None, is_skipped: bool = False) -> str:
    """Returns the fixed word for a result. `is_skipped` says that the test ended before its hidden part."""
    verdict = _verdict(test, points)
    result = test.result
    if points is not None and (test.mark.score != test.mark.auto or test.mark.extra):
        return _("graded by hand")
    if verdict != "failed":
        return _(_WORDS[verdict])
    if is_skipped:
        return _("skipped")
    is_too_slow = too_slow(result.notebook, result.cell).id in result.causes  # for the test's own `time_limit`
    return _(_STOPS.get("timed out" if is_too_slow else result.outcome, _WORDS[verdict]))


def _verdict(test: TestMark, points: float | None) -> Verdict:
    if points is None:
        return "by hand" if test.column.by_hand else "not judged"
    if test.mark.score == test.mark.auto and not test.column.max_points:  # the points cannot tell
        return "passed" if test.result.outcome == "passed" else "failed"
    if points >= test.column.max_points:
        return "passed"
    return "partial" if points else "failed"


def _notices(row: Row) -> list[str]:
    if judged_points(row) is None:
        if row.status != "unreadable":
            return [_("The grader could not judge all of this submission. Please tell your instructor.")]
        reasons = map(plain_text, row.record.unreadable.values())
        return [_("This submission could not be read, so it has no grade yet."), *reasons]
    notices = []
    if row.review:
        notices.append(_("These points may change, because your instructor has to review this submission."))
    if any(test.is_pending for test in row.tests):
        notices.append(_("The parts that are graded by hand are not included yet."))
    if row.entry.adjustment:
        adjusted = _("The total was adjusted by {points}.").format(points=number(row.entry.adjustment))
        notices.append(f"{adjusted} {row.entry.reason}".strip())
    if row.entry.penalty:
        notices.append(_("A late penalty of {points} was deducted.").format(points=number(row.entry.penalty)))
    return notices


# Renders a notebook's cells as inert HTML, for the feedback and for `ares review`. Formulas become MathML.

_MAX_TEXT_LENGTH = 100_000  # of one output
_CODE_OR_FORMULA = re.compile(r"<(pre|code)\b.{0,20000}?</\1>|\$\$([^$<]{1,3000})\$\$|\$([^$<]{1,1000})\$", re.DOTALL)
STYLE = """
.cell { margin: .8rem 0; overflow-x: auto; }
.cell pre { max-height: none; margin: 0; padding: .5rem .8rem; background: none; font: .85rem/1.45 ui-monospace, monospace; white-space: pre-wrap; }
.cell .source { border: 1px solid #8884; border-radius: 6px; background: #8881; }
.cell p { margin: .5rem 0; }
.cell table { width: auto; min-width: 0; border: 0; border-collapse: collapse; }
.cell :is(th, td) { position: static; padding: .1rem .5rem; border: 1px solid #8884; }
.cell img { display: block; max-width: 100%; margin: .5rem 0; background: white; }
pre.error { border-left: 3px solid #d9534f; }
"""  # noqa: E501


def _formula(match: re.Match[str]) -> str:
    if not match[1]:  # it is not code
        with suppress_and_log(Exception, "A formula is shown as its source"):
            return convert(html.unescape(match[2] or match[3]), display="block" if match[2] else "inline")
    return match[0]


def _with_formulas(markup: str) -> str:
    return inert_html(_CODE_OR_FORMULA.sub(_formula, markup))


def preformatted(text: str, kind: str = "") -> str:
    return f'<pre class="{kind}">{html.escape(shortened(text, _MAX_TEXT_LENGTH))}</pre>' if text else ""


def _output(output: NotebookNode, names: CellNames) -> str:
    data = {kind: str(value) for kind, value in inert_bundle(output.get("data", {})).items()}
    text = plain_text(data["text/plain"]) if "text/plain" in data else output_text(output, names)
    for kind in (kind for kind in data if kind.startswith("image/")):
        return f'<img src="data:{kind};base64,{"".join(data[kind].split())}" alt="{html.escape(text)}">'
    if "text/html" in data:
        return inert_html(names.put_into(data["text/html"], html.escape)) if is_card(data) else data["text/html"]
    if "text/markdown" in data or "text/latex" in data:
        return _with_formulas(markdown_as_html(data.get("text/markdown") or data["text/latex"], {}))
    return preformatted(text, "error" if output.output_type == "error" else "")


def cells_as_html(notebook: NotebookNode, cells: Iterable[NotebookNode] | None = None) -> str:
    """Leaves out the cells that Ares generated to run a test file."""
    wanted = set(map(id, notebook.cells if cells is None else cells))
    names = CellNames(notebook)
    parts = []
    for index, cell in enumerate(notebook.cells):
        if id(cell) not in wanted or USED_NAMES in cell.metadata or not (cell.source or cell.get("outputs")):
            continue
        if cell.cell_type == "markdown":
            body = _with_formulas(markdown_as_html(cell.source, cell.get("attachments", {})))
        else:
            label = (f"{_('Test')} " if spec_of(cell).role == "test" else "") + plain_text(name_of(notebook, index))
            body = f"<small>{html.escape(label)}</small>{preformatted(plain_text(cell.source), 'source')}"
            body += "".join(_output(output, names) for output in cell.get("outputs", ()))
        parts.append(f'<div class="cell">{body}</div>')
    return "\n".join(parts)
