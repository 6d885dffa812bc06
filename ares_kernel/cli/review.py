"""`ares review` and `ares report`, which work on results that are already there."""

import contextlib
import importlib.util
import os
import signal
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from pathlib import Path

from ares_kernel.cli.console import counted, say, shown, warn
from ares_kernel.course import course_of, writing_for_group
from ares_kernel.grading.backups import sole_grader
from ares_kernel.report.results import Results
from ares_kernel.review.marking import Marking
from ares_kernel.standalone.results import RECORDS, OutputResults
from ares_kernel.util.errors import SetupError, require_extra
from ares_kernel.util.file_writing import save


@contextlib.contextmanager
def _opened(target: str | None) -> Iterator[list[Results]]:
    """`target` is an output folder or an assignment. Without it, a course gives all of its graded assignments."""
    folder = Path(target or "ares-output")
    if (folder / ".ares" / RECORDS).is_dir():
        yield [OutputResults(folder.absolute())]
        return
    if importlib.util.find_spec("nbgrader") is None and not course_of(Path.cwd()):
        raise SetupError.at(folder, None, "it has no results; run `ares grade` first, or name its --output folder")
    require_extra("nbgrader", "grading", "an nbgrader course")
    from nbgrader.converters import Autograde

    from ares_kernel.nbgrader.gradebook.connection import open_gradebook
    from ares_kernel.nbgrader.gradebook.report import CourseResults, graded_assignments
    from ares_kernel.nbgrader.plugin import app_for
    from ares_kernel.nbgrader.settings import course_from

    app = app_for(Path.cwd())
    converter, course = Autograde(coursedir=app.coursedir, parent=app), app.coursedir
    with (
        contextlib.chdir(course.root),
        writing_for_group(course_from(course)),
        open_gradebook(course.db_url, course.course_id) as gradebook,
    ):
        names = graded_assignments(converter, gradebook, target and folder.name)
        yield [CourseResults(converter, gradebook, name, len(names) > 1) for name in names]


def _update_files(results: Results) -> Path:
    with sole_grader(str(results.root)):
        page, warnings = results.update_files()
    for warning in warnings:
        warn(warning)
    return page


def report(target: str | None) -> None:
    with _opened(target) as found:
        pages = list(map(_update_files, found))
    for page in pages:
        say(f"Report: {shown(page)}")


def review(target: str | None, export: Path | None, source: Path | None) -> None:
    export, source = (path and path.absolute() for path in (export, source))
    with _opened(target) as found:
        if len(found) > 1:
            names = ", ".join(each.heading().assignment for each in found)
            raise SetupError(f"name one of the graded assignments: {names}")
        (results,) = found
        marking = Marking(results)
        if source:
            say(f"Changed {counted(marking.import_from(source), 'mark')}.")
        if export:
            if export.exists() and export != source:
                raise SetupError.at(export, None, "it exists already, and may have marks of yours; choose another name")
            save(export, marking.exported())
            say(f"Wrote {shown(export)}")
        if not (source or export):
            _serve(marking, str(results.root) if isinstance(results, OutputResults) else results.heading().assignment)
        if results.book.unwritten()[0]:
            say(f"Report: {shown(_update_files(results))}")


def _serve(marking: Marking, target: str) -> None:
    require_extra("jupyter_server", "review", "ares review")
    from ares_kernel.review.server import serve

    def on_start(address: str) -> None:
        is_local = address.startswith("http")
        print(f"Open this address{'' if is_local else ' on your hub'}. Press Ctrl-C when you are done.")
        print(address, flush=True)
        if is_local:
            folder = marking.results.root / ".ares"  # the address is in a file, as other users can read a command line
            with tempfile.NamedTemporaryFile("w", suffix=".html", dir=folder, delete=False) as file:
                file.write(f'<meta http-equiv="refresh" content="0;url={address}">')
            cleanup.callback(os.unlink, file.name)
            threading.Thread(target=webbrowser.open, args=[Path(file.name).as_uri()], daemon=True).start()

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as cleanup:
        serve(marking, target, on_start)
