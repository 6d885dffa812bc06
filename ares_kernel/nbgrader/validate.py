"""Makes Validate run in the sandbox, and report its cards and the errors that made a test fail.

The two public methods of nbgrader's `Validator` are wrapped. Each call uses a copy of the validator that is
configured for its notebook.
"""

import copy
import functools
import html
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager
from nbclient import NotebookClient
from nbconvert.exporters.exporter import ResourcesDict
from nbformat import NotebookNode
from nbgrader import utils
from nbgrader.coursedir import CourseDirectory
from nbgrader.preprocessors import Execute
from nbgrader.validator import Validator
from traitlets.config import Config

from ares_kernel.assignment.cells import spec_of
from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.assignment.policy_changes import folder_of
from ares_kernel.grading.diagnosis.root_causes import RootCauses, traceback_of
from ares_kernel.grading.run.jobs import ExecutedNotebook, false_result_error
from ares_kernel.hosts import nbgrader as host
from ares_kernel.language import N_, _, speaking
from ares_kernel.nbgrader import server_extension
from ares_kernel.nbgrader.preprocessors import configured_executor, refusals_of
from ares_kernel.nbgrader.settings import source_folder
from ares_kernel.policy.reading import language_in
from ares_kernel.supervisor.frontend import RequestResult
from ares_kernel.supervisor.notebook_run import CellRun
from ares_kernel.util.errors import SetupError
from ares_kernel.violations.record import MIME, Violation, is_card

T = TypeVar("T")

_PASSES_ANYWAY = N_(
    "This cell had the problem below, but no test that you can see depends on it.\n"
    "It costs points only if a hidden test does."
)
_CAUSES_FAILURE = N_("Fix this error first, because a failed test depends on this cell:")


@dataclass(frozen=True)
class ValidationNote:
    """A message from the sandbox about one cell, or about the whole notebook if `source` is empty."""

    source: str
    text: str


class SandboxedExecute(Execute):  # type: ignore[misc]
    """Runs a notebook on an Ares kernel and collects its cards, including those that `clear_output` removes."""

    kernel_name: str

    def __init__(self, sandbox: str, findings: list[ValidationNote], parent: Validator) -> None:
        super().__init__(parent=parent)
        self._sandbox = sandbox
        self._findings = findings
        self._cards: dict[int, dict[object, dict[str, object]]] = {}  # by the cell's index, then by display id

    def create_kernel_manager(self) -> KernelManager:
        # This cannot be done in the constructor, because nbconvert reloads the config before each notebook.
        if self.kernel_name not in ("", server_extension.KERNEL, self._sandbox):
            self.log.warning("Ares: Validate runs in the sandbox, not on Execute.kernel_name = %r", self.kernel_name)
        self.kernel_name = self._sandbox
        self.timeout = None  # the policy's limits replace this timeout, as in grading
        self.timeout_func = None
        manager: KernelManager = super().create_kernel_manager()
        return manager

    def process_message(self, msg: dict[str, Any], cell: NotebookNode, cell_index: int) -> object:
        content = msg["content"]
        if msg["msg_type"].endswith("display_data") and is_card(content["data"]):
            cards = self._cards.setdefault(cell_index, {})
            cards[str(content.get("transient") or len(cards))] = content["data"]
        return super().process_message(msg, cell, cell_index)

    def preprocess(self, nb: NotebookNode, resources: ResourcesDict) -> object:
        for cell in nb.cells:
            # A tag must not be able to skip a test.
            if utils.is_grade(cell) and not utils.is_solution(cell) and "tags" in cell.metadata:
                cell.metadata.tags = [tag for tag in cell.metadata.tags if tag != self.skip_cells_with_tag]
        result = super().preprocess(nb, resources)
        for cell in nb.cells:
            values = [output for output in cell.get("outputs", ()) if output.output_type == "execute_result"]
            if spec_of(cell).role == "test" and values and values[-1].data.get("text/plain") in ("False", "np.False_"):
                cell.outputs[cell.outputs.index(values[-1])] = false_result_error()
        runs = [self._run_of(index, cell) for index, cell in enumerate(nb.cells) if cell.cell_type == "code"]
        causes = _errors_behind_tests(nb, runs)
        for run in runs:
            cell = nb.cells[run.index]
            text = "\n".join(self._card_texts(run, cell))
            # An invalid policy gives every cell the same card.
            if run.cards and any(text == finding.text for finding in self._findings):
                text = ""
            if run.index in causes:
                text = "\n".join(filter(None, [text, _(_CAUSES_FAILURE), traceback_of(cell)]))
            if text:
                self._findings.append(ValidationNote(cell.source.strip(), text))
        return result

    def _run_of(self, index: int, cell: NotebookNode) -> CellRun:
        errors = [output for output in cell.outputs if output.output_type == "error"]
        records = {key: Violation.from_json(data.get(MIME)) for key, data in self._cards.get(index, {}).items()}
        return CellRun(
            index,
            is_test=spec_of(cell).role == "test",
            result=RequestResult(reply=dict(errors[-1]) if errors else {"status": "ok"}),
            cards={key: record for key, record in records.items() if record},
        )

    def _card_texts(self, run: CellRun, cell: NotebookNode) -> Iterator[str]:
        """Cards without a record, such as a broken rule or the dialogue of `run_cell`, only explain a failed test."""
        for key, data in self._cards.get(run.index, {}).items():
            if not _expects_cards(cell) if key in run.cards else _is_failed_test(run):
                yield str(data.get("text/plain", ""))


def _is_failed_test(run: CellRun) -> bool:
    return run.is_test and run.result.error is not None


def _errors_behind_tests(notebook: NotebookNode, runs: list[CellRun]) -> set[int]:
    """Returns the indexes of the cells whose ordinary errors made a test fail. nbgrader lists only the tests."""
    failed = list(filter(_is_failed_test, runs))
    if not failed:
        return set()
    causes = RootCauses(ExecutedNotebook(notebook, runs, replays=0), "")
    return {root.run.index for test in failed for root in causes.behind(test) if not (root.card or root.run.is_test)}


def _expects_cards(cell: NotebookNode) -> bool:
    """Returns whether cards are expected: an instructor's cell may demonstrate or test a violation on purpose."""
    if utils.is_solution(cell):
        return False
    if "raises-exception" in cell.metadata.get("tags", ()):
        return True
    return bool(utils.is_locked(cell)) and all(output.output_type != "error" for output in cell.outputs)


def _fitted(validator: Validator, path: Path) -> tuple[Validator, list[ValidationNote]]:
    """Returns a copy of the validator for this notebook, and the list that its run will fill with findings.

    Raises SetupError, with a text for the student, for a damaged notebook and for settings that grading refuses.
    """
    fitted = copy.copy(validator)
    fitted.validate = functools.partial(host.stock_validate, fitted)
    findings: list[ValidationNote] = []
    folder = path.parent.resolve()
    try:
        notebook = read_notebook(path)
    except SetupError as error:
        lead = _("Not checked: this notebook cannot be read. Look for an earlier version in .ipynb_checkpoints.")
        raise SetupError(f"{lead}\n{error}") from None
    has_course = validator.config.AresCourse.get("active", False)
    is_source = has_course and source_folder(CourseDirectory(parent=validator), folder.name) == folder
    has_rules = is_source or server_extension.has_rules(folder)
    is_submission = server_extension.is_submission(folder)
    if is_submission or (has_rules and server_extension.is_python(notebook)):
        try:
            refusals = list(refusals_of(configured_executor(Execute, validator)))
        except SetupError as error:
            refusals = [str(error)]
        if refusals:
            lead = _("Not checked: a setting of nbgrader does not work in the sandbox. Show this to your instructor.")
            raise SetupError("\n".join([lead, *refusals]))
        specs = KernelSpecManager(parent=validator).get_all_specs()
        sandbox = server_extension.KERNEL if is_submission else server_extension.sandbox_for(notebook, specs)
        execute = functools.partial(SandboxedExecute, sandbox, findings)
        fitted.preprocessors = [execute if issubclass(step, NotebookClient) else step for step in fitted.preprocessors]
        return fitted, findings
    if has_course:
        fitted.config = _without_course_kernel(validator.config)
    if server_extension.is_marked(notebook):
        findings.append(ValidationNote("", _no_rules(path)))
    return fitted, findings


def _no_rules(path: Path) -> str:
    lines = [_("Not checked: this notebook ran without the sandbox, so the grader may block what passed here.")]
    if folder := folder_of(path.resolve()):
        advice = _("Its folder has no ares.yaml or ares.seal. Move the notebook back to the folder {folder}.")
        lines.append(advice.format(folder=folder))
    else:
        lines.append(_("Its folder has no ares.yaml or ares.seal. Move the notebook back to the assignment's folder."))
    return "\n  ".join(lines)


def _without_course_kernel(config: Config) -> Config:
    """Undoes the kernel settings that `configure` makes, for a notebook that is not part of the course."""
    config = copy.deepcopy(config)
    if config.Execute.get("kernel_name") == server_extension.KERNEL:
        del config.Execute["kernel_name"]
    if config.Execute.get("timeout") is None:
        config.Execute.pop("timeout", None)
    return config


def _validate(validator: Validator, filename: str) -> host.Validation:
    """Handles the Validate buttons.

    Their dialog can only show failed cells or a fixed success message, so findings are shown as failures.
    """
    try:
        fitted, findings = _fitted(validator, Path(filename))
    except SetupError as error:
        refusal: host.FailedCell = {"source": "", "error": "", "raw_error": ""}
        _put_first(str(error), refusal)
        return {"failed": [refusal]}
    results = host.stock_validate(fitted, filename)
    if not findings or validator.invert or results.keys() - {"failed"}:
        return results
    failed = results.get("failed", [])
    unexplained = list(failed)  # two cells can have the same text
    causes = []
    for finding in findings:
        entry = next((each for each in unexplained if each["source"] == finding.source), None)
        if entry is None:
            entry = {"source": finding.source, "error": "", "raw_error": ""}
            causes.append(entry)
        else:
            unexplained.remove(entry)
        _put_first(finding.text, entry)
    if not failed and findings[0].source:
        _put_first(_(_PASSES_ANYWAY), causes[0])
    return {"failed": causes + failed}


def _put_first(text: str, entry: host.FailedCell) -> None:
    entry["raw_error"] = f"{text}\n\n{entry['raw_error']}".strip()
    wrapping = f'<span style="white-space:pre-wrap;overflow-wrap:anywhere">{html.escape(text)}</span>'
    entry["error"] = f"{wrapping}\n\n{entry['error']}".strip()


def _validate_and_print(validator: Validator, filename: str) -> None:
    """Handles `nbgrader validate`: prints nbgrader's result unchanged, followed by the findings."""
    try:
        fitted, findings = _fitted(validator, Path(filename))
    except SetupError as error:
        validator.stream.write(f"{error}\n")
        return
    host.stock_validate_and_print(fitted, filename)
    for finding in findings:
        validator.stream.write("\n" + "=" * validator.width + "\n")
        if finding.source:
            validator.stream.write(_("There is a problem in the following cell:") + "\n\n")
            validator.stream.write(textwrap.indent(finding.source, validator.indent) + "\n\n")
        validator.stream.write(finding.text + "\n")


def _in_its_language(method: Callable[[Validator, str], T]) -> Callable[[Validator, str], T]:
    """Makes a method use the notebook's language, because one server validates notebooks of many courses."""

    def validate(validator: Validator, filename: str) -> T:
        with speaking(language_in(Path(filename).parent)):
            return method(validator, filename)

    return validate


def extend_validator() -> None:
    host.replace_validation(_in_its_language(_validate), _in_its_language(_validate_and_print))
