"""Runs a notebook under a supervisor in this process."""

from collections import Counter, deque
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from nbclient import NotebookClient
from nbformat import NotebookNode

from ares_kernel.assignment import cell_index
from ares_kernel.assignment.cells import CHECK_NAME, CONTINUATION
from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.seal import SealedCell
from ares_kernel.language import speaking
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.supervisor.frontend import Frontend, Output, Request, RequestResult, RunMode
from ares_kernel.supervisor.outputs import card_in
from ares_kernel.supervisor.process.launchers import Launcher
from ares_kernel.supervisor.session import Session
from ares_kernel.violations.record import MIME, Violation

# Where nbclient keeps a cell's times.
_STARTS = ("iopub.status.busy", "iopub.execute_input")
_ENDS = ("shell.execute_reply", "iopub.status.idle")
Timeouts = dict[tuple[int, int], frozenset[str]]  # by a cell's index, and how often it had run before


@dataclass(frozen=True)
class RunOptions:
    """The nbclient settings that a run supports."""

    skip_cells_with_tag: str = "skip-execution"  # tests are never skipped
    record_timing: bool = False


@dataclass(eq=False)
class CellRun:
    index: int
    is_test: bool = False
    result: RequestResult = field(default_factory=RequestResult)
    cards: dict[object, Violation] = field(default_factory=dict)  # also those that `clear_output` has wiped


class NotebookRun(Frontend):
    """Runs a notebook. nbclient converts the messages to outputs, as it does for nbconvert and nbgrader."""

    def __init__(
        self,
        notebook: NotebookNode,
        config: SandboxConfig,
        launcher: Launcher,
        mode: RunMode,
        before_restart: Callable[[], None] = lambda: None,
        options: RunOptions | None = None,
        timeouts: Timeouts | None = None,
    ) -> None:
        """`timeouts` has those of earlier runs, which are not waited out again, and receives those of this run."""
        self.notebook = notebook
        self.session = Session(config, launcher, self, mode, before_restart)
        self._options = options or RunOptions()
        self._client = NotebookClient(notebook, record_timing=False)
        self._client.reset_execution_trackers()
        self._client.kc = _NoChannels()  # type: ignore[assignment]
        self._cell = CellRun(0)
        self._parent = ""
        self._timeouts = {} if timeouts is None else timeouts
        self._times_run = Counter[int]()
        texts = [*(cell.source for cell in notebook.cells), *config.trusted_sources]
        self._may_run_cells = any(cell_index.FUNCTION in text for text in texts)
        self._seconds_left = config.policy.limits.notebook_timeout if mode.grading else float("inf")

    def cells(
        self, trust: Mapping[int, SealedCell] | None = None, visible_texts: Mapping[int, str] | None = None
    ) -> Generator[CellRun, None, None]:
        """Runs the cells from the top, except that a test runs after each cell that asks for it.

        Both mappings are by cell index. Without `trust`, the seal decides.
        """
        cells = self.notebook.cells
        by_name = {
            cell.metadata[CHECK_NAME]: at for at, cell in enumerate(cells) if trust and CHECK_NAME in cell.metadata
        }
        waiting = deque(range(len(cells)))
        try:
            info = self.session.kernels.start().children[0].info or {}
            self.notebook.metadata["language_info"] = info["language_info"]
            has_raised = False  # an ordinary error ended the last of the student's cells
            while waiting:
                cell = cells[index := waiting.popleft()]
                if cell.cell_type != "code":
                    continue
                cell.outputs = []
                cell.execution_count = None
                sealed = self.session.config.trust_of(cell.source) if trust is None else trust.get(index)
                is_test = sealed is not None and sealed.role == "test"
                is_skipped = not is_test and self._options.skip_cells_with_tag in cell.metadata.get("tags", ())
                if cell.source.strip() and not is_skipped and not (has_raised and CONTINUATION in cell.metadata):
                    run = self._run(CellRun(index, is_test), sealed, (visible_texts or {}).get(index))
                    if not is_test:
                        has_raised = run.result.error not in (None, *(card.kind for card in run.cards.values()))
                    yield run
                    asked = [by_name[name] for name in run.result.progress.checks if name in by_name and not is_test]
                    if asked:
                        waiting = deque([*asked, *(each for each in waiting if each not in asked)])
            with suppress_and_log(Exception, "The widget state cannot be saved"):  # a cell can send anything
                self._client.set_widgets_metadata()
            self.session.kernels.close_files()
        finally:
            self.session.close()

    def _run(self, run: CellRun, sealed: SealedCell | None, visible_text: str | None) -> CellRun:
        cell = self.notebook.cells[run.index]
        content = {"code": cell.source, "silent": False, "store_history": True, "allow_stdin": False}
        request = Request(
            "execute_request", content, sealed=sealed, visible_text=visible_text, seconds_left=self._seconds_left
        )
        if self._may_run_cells:
            request.metadata = {cell_index.METADATA_KEY: cell_index.index_of(self.notebook.cells, run.index)}
        key = (run.index, self._times_run[run.index])
        self._times_run[run.index] += 1
        request.endless = self._timeouts.get(key, frozenset())
        self._cell = run
        self._parent = request.id
        self._client.clear_before_next_output = False
        start = _now()
        with speaking(self.session.config.language):
            run.result = self.session.ask(request)
        if self._options.record_timing:
            cell.metadata["execution"] = dict.fromkeys(_STARTS, start) | dict.fromkeys(_ENDS, _now())
        self._timeouts[key] = run.result.timeouts
        self._seconds_left -= run.result.seconds
        cell.execution_count = request.count
        return run

    def publish(self, output: Output) -> None:
        if (bundle := card_in(output)) and (card := Violation.from_json(bundle[MIME])):
            self._cell.cards[str(output.content.get("transient") or len(self._cell.cards))] = card
        if output.parent != self._parent:
            return
        message = {
            "msg_type": output.kind,
            "header": {"msg_type": output.kind},
            "parent_header": {"msg_id": output.parent},
            "content": output.content,
            "metadata": output.metadata,
            "buffers": list(output.buffers),
        }
        # A cell can send anything.
        with suppress_and_log(Exception, "Skipping a message that cannot be converted to an output"):
            self._client.process_message(message, self.notebook.cells[self._cell.index], self._cell.index)


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class _NoChannels:
    """A dummy kernel client. It discards the messages that nbclient's Output widget sends back."""

    def __getattr__(self, name: str) -> "_NoChannels":
        return self

    def __call__(self, *_: object, **__: object) -> "_NoChannels":
        return self
