"""Serves the pages of `ares review` with Jupyter Server, which provides the login and the check for forged requests.

None of Jupyter's own services is loaded, so the server has no kernels, and serves no files apart from those below.
Students' content reaches a page only as sanitised HTML or as text, and no other script than the page's own may run.
"""

import asyncio
import contextlib
import functools
import os
import re
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jupyter_server.base.handlers import JupyterHandler
from jupyter_server.serverapp import ServerApp
from nbformat import NotebookNode
from pydantic import TypeAdapter, ValidationError
from tornado import ioloop, web

from ares_kernel.assignment.cells import cell_id, is_answer, manual_answers
from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.grading.files import regular_files
from ares_kernel.grading.submission.recognition import EXPECTED_NAMES
from ares_kernel.grading.submission.search import Search
from ares_kernel.report.marks import ADJUSTMENT, Rubric
from ares_kernel.report.rows import final_grade
from ares_kernel.report.student_results import STYLE, cells_as_html, plain_text, preformatted
from ares_kernel.report.writing import render, render_page
from ares_kernel.review.marking import Conflict, Edit, Marking, version_of
from ares_kernel.util.errors import SetupError

# Each page adds the hash of its script in a policy of its own. A browser enforces both.
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_IDLE_SECONDS = 1.5  # after the last mark, before the files are written
_MAX_FILES, _PREVIEW_BYTES = 200, 20_000


class Commands:
    """Runs `ares` in another process, one command at a time, so that the page never waits for files to be written."""

    def __init__(self, marking: Marking, target: str) -> None:
        self.last_change = 0.0
        self.output = ""  # of the last command
        self._marking, self._target = marking, target
        self.worker = ThreadPoolExecutor(1)

    async def run(self, arguments: Sequence[str], folder: Path) -> int:
        command = [sys.executable, "-P", "-c", "from ares_kernel.cli.main import main; main()", *arguments]
        run = functools.partial(subprocess.run, command, cwd=folder, capture_output=True, text=True, errors="replace")
        done = await asyncio.get_running_loop().run_in_executor(self.worker, run)
        self.output = done.stderr + done.stdout
        return done.returncode

    @property
    def has_unwritten_marks(self) -> bool:
        return bool(self._marking.results.book.unwritten()[0])

    async def update_files(self) -> None:
        is_idle = time.monotonic() - self.last_change > _IDLE_SECONDS
        if is_idle and self.has_unwritten_marks and await self.run(["report", "--", self._target], Path.cwd()):
            self.last_change = time.monotonic() + 10  # it is tried again later


class _Handler(JupyterHandler):
    """The base of the handlers. A SetupError becomes a message on the page."""

    content_security_policy = _POLICY

    def initialize(self, marking: Marking, commands: Commands) -> None:
        self.marking, self.commands = marking, commands

    def log_exception(self, kind: Any, error: Any, traceback: Any) -> None:
        if not isinstance(error, SetupError | ValidationError):
            super().log_exception(kind, error, traceback)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", [None, None])[1]
        if isinstance(error, SetupError | ValidationError):
            self.set_status(409 if isinstance(error, Conflict) else 400)
        is_explained = isinstance(error, SetupError)
        self.finish({"error": str(error) if is_explained else f"The server refused this ({self.get_status()})."})

    def student(self) -> str:
        self.marking.refresh()
        if (student := self.get_argument("student", strip=False)) not in self.marking.rows:
            raise web.HTTPError(404)
        return student

    def files_of(self, student: str) -> dict[str, Path]:
        """Follows no link."""
        folder = self.marking.results.submitted(student)
        with contextlib.suppress(SetupError, OSError):
            return {} if folder.is_symlink() else dict(sorted(regular_files(folder, [".git"])[0].items())[:_MAX_FILES])
        return {}


class _Report(_Handler):
    @web.authenticated
    def get(self) -> None:
        marking = self.marking
        marking.refresh()
        rows, columns = list(marking.rows.values()), list(marking.columns.values())
        self.finish(render_page(marking.results.root, marking.results.heading(), rows, columns, marking.to_do()))


class _Page(_Handler):
    @web.authenticated
    def get(self) -> None:
        self.finish(render("review.html", ["review.js"], xsrf=self.xsrf_token.decode(), cell_style=STYLE))


class _Question(_Handler):
    @web.authenticated
    def get(self) -> None:
        marking = self.marking
        marking.refresh()
        to_do = marking.to_do()
        key = self.get_argument("question", "", strip=False)
        if key not in {*marking.columns, *(each["key"] for each in to_do)}:
            key = str(next((each for each in to_do if each["open"]), to_do[0])["key"])
        if all(each["key"] != key for each in to_do):
            to_do.append({"key": key, "name": marking.names[key], "open": 0})
        rubric, column = marking.results.book.rubrics().get(key, Rubric()), marking.columns.get(key)
        self.finish(
            {
                "key": key,
                "toDo": to_do,
                "column": column and vars(column),
                "rubric": rubric.model_dump(),
                "seen": version_of(rubric),
                "groups": marking.groups(key, self.get_argument("student", None, strip=False)),
            }
        )

    @web.authenticated
    def post(self) -> None:
        """Saves the rubric."""
        body = self.get_json_body() or {}
        if body.get("question") not in self.marking.columns:
            raise web.HTTPError(404)
        self.marking.save([], (body["question"], Rubric.model_validate(body.get("rubric")), body.get("seen", "")))
        self.commands.last_change = time.monotonic()
        self.finish({})


class _Answer(_Handler):
    @web.authenticated
    def get(self) -> None:
        student, key = self.student(), self.get_argument("question", strip=False)
        marking, is_whole = self.marking, bool(self.get_argument("whole", ""))
        row, column = marking.rows[student], marking.columns.get(key)
        answer: dict[str, Any] = {"notes": row.notes if row.review else [], "html": "", "solution": ""}
        answer["total"], answer["maximum"] = final_grade(row), row.max_points
        for name, links in row.entry.links.items():
            if links.file and (name == column.notebook if column else is_whole):
                notebook = read_notebook(links.file)
                cells = manual_answers(notebook.cells).get(column.cell) if column and column.by_hand else None
                result = marking.test(student, key).result if column else None
                if result and result.code and not is_whole:
                    answer["html"] += "".join(preformatted(plain_text(each.source), "source") for each in result.code)
                    answer["html"] += preformatted(plain_text(result.traceback or result.error), "error")
                else:
                    answer["html"] += cells_as_html(notebook, None if is_whole else cells)
        if column and (solution := marking.results.solution(column.notebook)):
            answer["solution"] = cells_as_html(solution, _solution_cells(solution, column.cell))
        if row.status == "unreadable" or (row.review and is_whole):
            answer |= self._files(student)
        self.finish(answer)

    def _files(self, student: str) -> dict[str, object]:
        files, marking = self.files_of(student), self.marking
        notebooks = list(dict.fromkeys(column.notebook for column in marking.columns.values()))
        choices = {}
        with contextlib.suppress(SetupError, OSError):
            templates = {name: NotebookNode(cells=[], metadata={EXPECTED_NAMES: []}) for name in notebooks}
            found = Search(files, templates, (), ()).candidates
            choices = {str(each.path): cells_as_html(each.notebook) for each in found}
        previews = {name: _preview(path) for name, path in files.items() if name not in choices}
        questions = [marking.state(student, key) | {"max": each.max_points} for key, each in marking.columns.items()]
        listed = [
            {"name": name, "html": html, "isNotebook": name in choices, "isFile": name in files}
            for name, html in (choices | previews).items()
        ]
        return {"files": listed, "notebooks": notebooks, "questions": questions}

    @web.authenticated
    def post(self) -> None:
        """Saves marks."""
        edits = TypeAdapter(list[Edit]).validate_json(self.request.body)
        questions = {*self.marking.columns, ADJUSTMENT}
        if any(edit.student not in self.marking.rows or edit.question not in questions for edit in edits):
            raise web.HTTPError(404)
        self.commands.last_change = time.monotonic()
        self.finish({"states": self.marking.save(edits)})


def _solution_cells(solution: NotebookNode, question: str) -> list[NotebookNode]:
    """For a test, these are its answer and the test itself, or else all code."""
    if cells := manual_answers(solution.cells).get(question):
        return cells
    for at, cell in enumerate(solution.cells):
        if cell_id(cell) == question:
            return [*[each for each in solution.cells[:at] if is_answer(each)][-1:], cell]
    return [cell for cell in solution.cells if cell.cell_type == "code"]


def _preview(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(_PREVIEW_BYTES)
    return "" if b"\0" in start else preformatted(plain_text(start.decode(errors="replace")))


class _File(_Handler):
    @web.authenticated
    def get(self) -> None:
        if not (path := self.files_of(self.student()).get(self.get_argument("name", strip=False))):
            raise web.HTTPError(404)
        self.set_header("Content-Type", "application/octet-stream")
        self.set_header("Content-Disposition", f"attachment; filename*=utf-8''{quote(os.fsencode(path.name))}")
        self.finish(path.read_bytes())

    @web.authenticated
    async def post(self) -> None:
        """Grades the chosen file."""
        student, body = self.student(), self.get_json_body() or {}
        self.marking.choose_file(student, str(body.get("notebook")), str(body.get("file")))
        if await self.commands.run(*self.marking.results.regrade_command(student)) > 1:
            raise SetupError(self.commands.output)
        self.finish({})


class _Status(_Handler):
    @web.authenticated
    def get(self) -> None:
        self.finish({"isWritten": not self.commands.has_unwritten_marks, "output": self.commands.output})


class _App(ServerApp):
    """Ignores Jupyter's configuration, which could open the server to the network or turn the login off."""

    default_services = ("auth",)  # type: ignore[assignment]

    def load_config_file(self, *args: Any, **options: Any) -> None:
        pass

    def init_signal(self) -> None:
        pass


def serve(marking: Marking, target: str, on_start: Callable[[str], None]) -> None:
    """Runs until Ctrl-C. `on_start` receives the address. On JupyterHub, that leads through jupyter-server-proxy."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    hub = os.environ.get("JUPYTERHUB_SERVICE_PREFIX")
    base = f"{hub}proxy/absolute/{port}/" if hub else "/"
    app = _App.instance(ip="127.0.0.1", port=port, port_retries=0, base_url=base, allow_remote_access=bool(hub))
    token = secrets.token_hex(24)
    options = [f"--IdentityProvider.token={token}", "--ServerApp.log_level=ERROR", "--ServerApp.allow_root=True"]
    app.initialize([*options, f"--ServerApp.default_url={base}review/"], find_extensions=False)
    commands = Commands(marking, target)
    handlers = {"": _Report, "grade": _Page, "question": _Question, "answer": _Answer, "file": _File, "status": _Status}
    given = {"marking": marking, "commands": commands}
    routes = [(f"{re.escape(base)}review/{name}", each, given) for name, each in handlers.items()]
    app.web_app.add_handlers(".*", routes)
    ioloop.PeriodicCallback(commands.update_files, 500).start()
    origin = "" if hub else f"http://127.0.0.1:{port}"
    ioloop.IOLoop.current().add_callback(on_start, f"{origin}{base}review/?token={token}")  # once it listens
    with commands.worker, contextlib.suppress(KeyboardInterrupt):  # a command that is running gets to finish
        ioloop.IOLoop.current().start()
