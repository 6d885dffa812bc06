"""Records how each test of a run ended and why, and flags the grades that Ares may have influenced."""

import ast
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from nbformat import NotebookNode
from nbformat.v4 import new_output

from ares_kernel.assignment.cell_index import AnswerNotFound
from ares_kernel.assignment.cells import is_instructors, manual_answers, names_used_by_case, spec_of
from ares_kernel.assignment.seal import digest
from ares_kernel.assignment.sealing import parse_cell
from ares_kernel.grading.diagnosis import causes
from ares_kernel.grading.diagnosis.causes import Cause, Incident, storable
from ares_kernel.grading.diagnosis.cell_names import CellNames, name_of
from ares_kernel.grading.diagnosis.root_causes import (
    Failure,
    RootCauses,
    message_of,
    sandbox_cards,
    traceback_of,
    undefined_name,
)
from ares_kernel.grading.records import MAX_INCIDENTS, STOPS, AnswerCell, Record, TestOutcome, TestResult, shortened
from ares_kernel.grading.run.jobs import (
    Dispute,
    ExecutedNotebook,
    JobOutcome,
    has_finished,
    has_full_points,
    points_earned,
    refused_number,
    stderr_of,
)
from ares_kernel.supervisor.notebook_run import CellRun
from ares_kernel.violations.errors import error_content
from ares_kernel.violations.record import as_text

MAX_CELLS = 3  # of the student's, for one test
MAX_CAUSES = 10  # of one test
MAX_ERROR_LENGTH = 300  # characters
MAX_TEXT_LENGTH = 3000  # of a traceback or a cell
_OUTCOMES: dict[str, TestOutcome] = {"GraderFault": "not judged", **STOPS}


class TestRecorder:
    """Adds the tests of one executed notebook to a record."""

    def __init__(self, executed: ExecutedNotebook, name: str, record: Record) -> None:
        self._executed = executed
        self._notebook = executed.notebook
        self._name = name
        self._record = record
        self._names = CellNames(executed.notebook)

    @cached_property
    def _root_causes(self) -> RootCauses:
        """A notebook that earns all its points, and in which nothing was skipped, is never parsed."""
        return RootCauses(self._executed, self._name)

    def add(self, run: CellRun) -> None:
        cell = self._notebook.cells[run.index]
        name = name_of(self._notebook, run.index)
        points = points_earned(cell, run)
        if dispute := self._executed.disputes.get(name):
            self._add_disputed(run, points, dispute)
            return
        if (number := refused_number(cell, run)) is not None:
            test = self._add(run, "failed", [causes.refused_result(self._name, name)])
            self._flag(test, f"scores 0, because it ends with {number:.30}, which is not between 0 and its points")
        elif has_full_points(cell, run):
            test = self._add(run, "passed", [])
        else:
            test = self._add_failed(run, has_points=bool(points))
        test.points = points
        skips = (each.result.progress.skips for each in self._executed.cells)
        may_be_stale = points and any(each.stale_names or each.guessed_lines for each in skips)
        if may_be_stale and (why := self._root_causes.doubt_about(run)):
            self._flag(test, f"earned points, but {why}")

    def _add_disputed(self, run: CellRun, points: float, dispute: Dispute) -> None:
        name = name_of(self._notebook, run.index)
        test = self._add(run, "not judged", [causes.disputed(self._name, name, dispute.error, dispute.message)])
        test.verdict_points, test.confirmed_points = points, dispute.points
        test.error = f"{dispute.error}: {dispute.message.strip()}".removesuffix(": ")
        test.traceback = shortened(test.error, MAX_TEXT_LENGTH)
        test.code = self._code(run, [])
        self._flag(test, f"is disputed: it earned {points:g} in one process, but {dispute.points:g} in the examiner")

    def _flag(self, test: TestResult, why: str) -> None:
        test.review = True
        test.error = _one_line(f"The test {why}. {test.error}")
        self._record.doubts.append(f"{test.cell} ({self._name}) {why}")

    def _add_failed(self, run: CellRun, has_points: bool) -> TestResult:
        cell = self._notebook.cells[run.index]
        roots = self._root_causes.behind(run)
        found = [root.cause for root in roots]
        error = run.result.error
        outcome: TestOutcome = "partial" if has_points else "failed"
        if error and any(card.kind == error for card in sandbox_cards(run)):
            outcome = _OUTCOMES.get(error, outcome)
        elif not has_points:
            outcome = _inherited_outcome(run, roots)
        stderr = stderr_of(cell)
        if error:
            words = f"{error}: {message_of(run).strip()}".removesuffix(": ")
        elif stderr and not has_points:
            words = f"on stderr: {stderr.strip()}"
            found.append(causes.wrote_to_stderr())
        elif run.result.test and run.result.test.finished:
            words = "the test gave only part of its points" if has_points else "the test gave no points"
        else:
            words = "the test did not run to its end"
        test = self._add(run, outcome, found or [causes.wrong_answer(self._name, name_of(self._notebook, run.index))])
        test.error = _one_line(words)
        test.traceback = self._combined_traceback(run, roots, stderr or _printed_by_case(cell))
        test.code = self._code(run, roots)
        test.review = any(root.is_by_ares for root in roots)
        if error == AnswerNotFound.__name__:
            self._flag(test, "did not find its answer cell")
        return test

    def _add(self, run: CellRun, outcome: TestOutcome, found: list[Cause]) -> TestResult:
        kept = list({cause.id: cause for cause in found}.values())[:MAX_CAUSES]
        cell = name_of(self._notebook, run.index)
        test = TestResult(notebook=self._name, cell=cell, outcome=outcome, causes=[cause.id for cause in kept])
        self._record.tests.append(test)
        self._record.add_causes(kept)
        return test

    def _combined_traceback(self, run: CellRun, roots: list[Failure], stderr: str) -> str:
        """Combines the tracebacks of the root causes with that of the test."""
        cells = self._notebook.cells
        parts = [as_text(root.card) if root.card else traceback_of(cells[root.run.index]) for root in roots[:MAX_CELLS]]
        parts = list(dict.fromkeys(filter(None, [*parts, traceback_of(cells[run.index]), stderr])))
        return "\n\n".join(shortened(self._names.put_into(part), MAX_TEXT_LENGTH // len(parts)) for part in parts)

    def _code(self, run: CellRun, roots: list[Failure]) -> list[AnswerCell]:
        cells = self._notebook.cells
        indexes = [*(root.run.index for root in roots), *self._root_causes.cells_behind(run)]
        theirs = [index for index in dict.fromkeys(indexes) if not is_instructors(cells[index])]
        shown = sorted(theirs[:MAX_CELLS] or self._root_causes.answers_above(run))
        sources = {index: shortened(cells[index].source, MAX_TEXT_LENGTH) for index in shown}
        return [AnswerCell(cell=name_of(self._notebook, index), source=source) for index, source in sources.items()]


def _inherited_outcome(run: CellRun, roots: list[Failure]) -> TestOutcome:
    """A test that failed only for want of a blocked import, or of a name that a block or stop left unbound, says so."""
    cards = [root.card for root in roots if root.card and root.is_by_ares and root.card.kind != "GraderFault"]
    if cards and len(cards) == len(roots) and (undefined_name(run) or all(card.action == "import" for card in cards)):
        return _OUTCOMES.get(cards[0].kind, "failed")
    return "failed"


def _printed_by_case(cell: NotebookNode) -> str:
    """A test file that gives partial credit explains it in its output, because it raises no error."""
    is_case = names_used_by_case(cell) is not None
    return "".join(output.text for output in cell.outputs if is_case and output.output_type == "stream")


def _one_line(text: str) -> str:
    return storable(" ".join(text[: MAX_ERROR_LENGTH * 2].split()), MAX_ERROR_LENGTH)


@dataclass
class Grade:
    """One cell's points in a grade store."""

    notebook: str
    name: str
    max_score: float
    auto_score: float | None
    manual_score: float | None = None
    needs_manual_grade: bool = False


def score(executed: ExecutedNotebook, name: str, record: Record) -> None:
    """Adds the notebook's cards and tests to the record."""
    _record_cards(executed, name, record)
    cells = executed.notebook.cells
    code = [cell for cell in cells if cell.cell_type == "code" and not is_instructors(cell)]
    record.answers[name] = _digests(code, False)
    record.answers |= {f"{name}/{question}": _digests(each, True) for question, each in manual_answers(cells).items()}
    results = TestRecorder(executed, name, record)
    for run in executed.cells:
        cell = executed.notebook.cells[run.index]
        if spec_of(cell).role == "test":
            results.add(run)
            _correct_outputs(cell, run)
    for run in executed.cells:
        if run.result.progress.skips.asked_for_input and any(test.outcome != "passed" for test in record.tests):
            cell_name = name_of(executed.notebook, run.index)
            record.remarks.append(f"{cell_name} ({name}) asks for input, so a statement was skipped")
    if executed.replays:
        record.remarks.append(f"{name}: the kernel was restarted, and earlier cells were run again")


def _digests(cells: list[NotebookNode], is_exact: bool) -> tuple[str, str]:
    """Comments and white space do not count in an answer. A whole notebook is not parsed, to keep grading quick."""
    texts: list[str] = []
    results = []
    for cell in cells:
        tree = parse_cell(cell.source) if is_exact and cell.cell_type == "code" else None
        texts += [ast.dump(tree)] if tree and tree.body else cell.source.split()
        outputs = cell.get("outputs", ()) if is_exact else ()
        results += [[output.get(key) for key in ("text", "data", "ename", "evalue")] for output in outputs]
    return digest(repr(texts))[:16], digest(repr(results))[:16]


def _record_cards(executed: ExecutedNotebook, name: str, record: Record) -> None:
    names = CellNames(executed.notebook)
    incidents = []
    for run in executed.cells:
        for card in sandbox_cards(run):
            incident = Incident.of(card, name, name_of(executed.notebook, run.index))
            incident.place = names.put_into(incident.place)
            incidents.append(incident)
    for cell in executed.notebook.cells:
        names.put_into_cards(cell)
    record.add(incidents)
    record.add_causes(map(causes.of_incident, incidents[:MAX_INCIDENTS]))


def _correct_outputs(cell: NotebookNode, run: CellRun) -> None:
    """A course's preprocessors read a test's points from its outputs, so these must not suggest any other result."""
    for output in cell.outputs:
        if output.output_type == "execute_result":
            output.output_type = "display_data"
            del output["execution_count"]
    report = run.result.test
    if (number := refused_number(cell, run)) is not None:
        error = error_content("ValueError", f"{number:.30} is not between 0 and the test's points")
        cell.outputs.append(new_output("error", **error))
    elif report and has_finished(cell, run):
        if report.number is not None:
            if report.has_value and cell.outputs and cell.outputs[-1].get("data", {}).keys() == {"text/plain"}:
                cell.outputs.pop()  # the same number, perhaps as `np.int64(1)`
            data = {"text/plain": report.number}
            cell.outputs.append(new_output("execute_result", data, execution_count=cell.execution_count))
    elif not stderr_of(cell) and all(output.output_type != "error" for output in cell.outputs):
        error = error_content(run.result.error or "Error", "the test did not run to its end")
        cell.outputs.append(new_output("error", **error))


def after_scoring(grades: Iterable[Grade], record: Record, outcome: JobOutcome, unreadable: Collection[str]) -> None:
    """Withdraws the grades that a fault has caused, and flags those that Ares may have lowered."""
    if outcome.machine_fault:
        record.notes.append(f"in each of its runs, {outcome.machine_fault}")
    tests = {(test.notebook, test.cell): test for test in record.tests}
    for grade in grades:
        if grade.notebook not in outcome.notebooks and grade.notebook not in unreadable:
            continue
        test = tests.get((grade.notebook, grade.name))
        lost_points = grade.auto_score is not None and grade.auto_score < grade.max_score
        is_void = bool(
            (test and test.outcome == "not judged")
            or (lost_points and outcome.machine_fault)
            or (grade.notebook in unreadable and grade.auto_score != 0)
        )
        if is_void:
            grade.auto_score = None
        is_in_doubt = bool(record.notes or grade.notebook in unreadable or (test and test.review))
        has_doubtful_points = bool(test and test.review and grade.auto_score)
        review = (is_void or has_doubtful_points or (lost_points and is_in_doubt)) and grade.manual_score is None
        record.review |= review
        if test:
            test.outcome = "not judged" if is_void else test.outcome
            test.points = grade.auto_score
            test.review = review
        if test or review:  # nbgrader would otherwise flag every test that has a manual grade
            grade.needs_manual_grade = review
