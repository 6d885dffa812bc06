"""Hooks Ares into nbgrader, and loads a course's configuration.

The usual hook would be nbgrader's lists of preprocessors. But a course can reassign them later in its config, which
would silently disable the sandbox. Also, a link or a corrupt notebook does its harm before any preprocessor runs.
So the hook is the exporter: each converter creates one first, and our exporter extends the converter that created it.
"""

import contextlib
import logging
import sys
from pathlib import Path
from typing import ClassVar

from nbconvert.exporters import HTMLExporter, NotebookExporter
from nbconvert.writers.files import FilesWriter
from nbgrader.api import Gradebook
from nbgrader.apps.autogradeapp import AutogradeApp
from nbgrader.converters import Autograde
from nbgrader.converters.base import BaseConverter
from nbgrader.plugins import CsvExportPlugin, ExportPlugin
from traitlets.config import Config
from traitlets.utils.importstring import import_item

from ares_kernel.course import CONFIG_NAME, course_of, starting_folder, user_configs
from ares_kernel.grading.options import GradingOptions
from ares_kernel.grading.records import Record
from ares_kernel.grading.run.pools import InProcessPool
from ares_kernel.hosts import nbgrader as host
from ares_kernel.nbgrader.class_run import grade_class
from ares_kernel.nbgrader.converters import CourseConverter, for_the_dialog
from ares_kernel.nbgrader.feedback import FeedbackWithoutHiddenTests
from ares_kernel.nbgrader.gradebook.report import students_without_grade
from ares_kernel.nbgrader.release import SealedRelease
from ares_kernel.nbgrader.settings import course_from
from ares_kernel.nbgrader.submissions import submissions
from ares_kernel.nbgrader.validate import extend_validator
from ares_kernel.util.errors import SetupError
from ares_kernel.violations.record import visible

_SCORES = 4  # the last columns are raw_score, late_submission_penalty, score and max_score


class ExportWithoutFalseZeros(ExportPlugin):  # type: ignore[misc]
    """A mixin for the plug-in of `nbgrader export`, which would write 0 for work that has no grade."""

    def export(self, gradebook: Gradebook) -> None:
        super().export(gradebook)
        assignments, students = (set(map(str, chosen)) for chosen in (self.assignment, self.student))
        ungraded = {
            (each.name, student)
            for each in gradebook.assignments
            if each.name in (assignments or {each.name})
            for student in students_without_grade(self.parent, gradebook, each.name)
            if student in (students or {student})
        }
        if not ungraded:
            return
        is_known_format = type(self).__bases__[-1] is CsvExportPlugin  # other formats get only the warning
        if is_known_format:
            _empty_scores(Path(self.to or "grades.csv"), ungraded)
        self.log.warning(
            "These submissions have no grade, %s: %s. The class report says why.",
            "so their scores are empty" if is_known_format else "so do not use the scores that were exported for them",
            ", ".join(f"{student} ({assignment})" for assignment, student in sorted(ungraded)),
        )


def _empty_scores(path: Path, ungraded: set[tuple[str, str]]) -> None:
    """nbgrader quotes nothing, so a name with a comma shifts the columns. The scores are counted from the end."""
    lines = path.read_text().split("\n")
    for number, line in enumerate(lines):
        if any(
            line.startswith(f"{name},") and line[len(name) :].split(",", 3)[3].startswith(f"{student},")
            for name, student in ungraded
        ):
            start, *_scores, most = line.rsplit(",", _SCORES)
            lines[number] = f"{start},,,,{most}"
    path.write_text("\n".join(lines))


class SandboxedGrading(CourseConverter):
    """A mixin that comes before Autograde in the method resolution order, and grades with `class_run.py`."""

    def convert_notebooks(self) -> None:
        try:
            with contextlib.closing(InProcessPool()) as pool:
                graded = grade_class(self, pool, submissions(self), GradingOptions(is_embedded=True))
        except SetupError as error:
            raise self.refusal(str(error)) from None
        if refusals := "\n".join(each.refusal for each in graded if each.refusal):
            raise self.refusal(refusals)
        for warning in (warning for each in graded for warning in each.warnings):
            self.log.warning("%s", warning)
        records = [result.record for each in graded for result in each.results]
        lines = [_finding(record) for record in records if record.status != "graded" or record.review]
        lines += [visible(warning, 500) for each in graded for warning in each.manual_grade_warnings]
        for line in lines:
            self.log.warning("%s", line)
        if lines:
            self.ares_summary = "\n".join([*lines, "The class report has the details."])
        if any(record.status in ("unreadable", "grader fault") for record in records):
            raise self.refusal("Some submissions could not be graded; grade them by hand under Manual Grading.")


def _finding(record: Record) -> str:
    status = f"{record.status}, and needs review" if record.review else record.status
    causes = [f"{incident.cause} ({incident.cell})" for incident in record.violations]
    lines = [f"{record.student}: {status}", *causes, *record.notes, *record.doubts]
    return "\n  ".join(visible(line, 500) for line in lines)


class NoCopying(BaseConverter):  # type: ignore[misc]
    """A mixin that comes between Autograde and its base class."""

    def init_assignment(self, assignment_id: str, student_id: str) -> None:
        """Does nothing, because nbgrader's own copy would follow the links in a submission."""


class HookedExporter:
    """A mixin for a course's exporter. It extends the converter that creates the exporter."""

    ares_mixin: ClassVar[type]  # comes before the converter's class in the method resolution order
    ares_bases: ClassVar[tuple[type, ...]]  # these come after the converter's class

    def __init__(self, *args: object, **options: object) -> None:
        super().__init__(*args, **options)
        converter = options["parent"]
        if not isinstance(converter, self.ares_mixin):
            host.mix_into(converter, self.ares_mixin, self.ares_bases)


def _hook_exporter(section: Config, default: type, mixin: type, *bases: type) -> None:
    exporter = _class_in(section.get("exporter_class"), default)
    if not issubclass(exporter, HookedExporter):
        members = {"ares_mixin": mixin, "ares_bases": bases}
        section.exporter_class = type(exporter.__name__, (HookedExporter, exporter), members)


def _finds_its_own_notebooks(converter: BaseConverter) -> bool:
    """Returns whether Ares finds the notebooks itself. It also finds renamed or zipped ones, which nbgrader misses."""
    return issubclass(converter.exporter_class, HookedExporter) and bool(submissions(converter))


def _class_in(setting: object, default: type) -> type:
    found = import_item(setting) if isinstance(setting, str) else setting
    return found if isinstance(found, type) else default


def plug_in(c: Config) -> None:
    _hook_exporter(c.Autograde, NotebookExporter, SandboxedGrading, NoCopying)
    _hook_exporter(c.GenerateAssignment, NotebookExporter, SealedRelease)
    _hook_exporter(c.GenerateFeedback, HTMLExporter, FeedbackWithoutHiddenTests)
    plugin = _class_in(c.ExportApp.get("plugin_class"), CsvExportPlugin)
    if not issubclass(plugin, ExportWithoutFalseZeros):
        c.ExportApp.plugin_class = type(plugin.__name__, (ExportWithoutFalseZeros, plugin), {})
    host.amend_answers(for_the_dialog)
    host.skip_notebook_search(when=_finds_its_own_notebooks)
    # These are the only settings through which Validate can be configured.
    if c.Execute.get("kernel_name", "ares") != "ares":  # saved for a later warning
        c.AresCourse.kernel_name = c.Execute.kernel_name
    c.Execute.kernel_name = "ares"
    if c.Execute.get("timeout") is not None:  # saved for `ares check`, in a section that Execute overrides
        c.ExecutePreprocessor.timeout = c.Execute.timeout
    c.Execute.timeout = None
    c.AresCourse.active = True  # Validate then sandboxes the course's source notebooks, even if they have no policy
    extend_validator()


# A course's configuration, loaded as `nbgrader autograde` loads it.


def load_app(root: Path) -> AutogradeApp:
    _refuse_students_config(root)
    app = AutogradeApp(log_level=logging.ERROR, raise_config_file_errors=True)
    hook = sys.excepthook
    try:
        with contextlib.chdir(root):
            app.initialize([])
    except (Exception, SystemExit) as error:
        files = [str(file) for file in (*user_configs(), root / CONFIG_NAME) if file.is_file()]
        raise SetupError(f"{' or '.join(files) or root}: it cannot be loaded: {error}") from None
    finally:
        sys.excepthook = hook
    return app


def _refuse_students_config(folder: Path) -> None:
    real = folder.resolve()
    for course in filter(None, map(course_of, real.parents)):
        if course.step_of(real) in ("submitted", "autograded", "feedback"):
            cause = f"this is a student's folder, so its config is not loaded; run this in {course.root}"
            raise SetupError.at(folder, None, cause)


def app_for(folder: Path) -> AutogradeApp:
    """The course that nbgrader would work on from here, or from the nearest folder above that has its config."""
    start = starting_folder(folder)
    app = load_app(start)
    course = course_from(app.coursedir)
    if not course.root.is_dir():
        raise SetupError.at(course.root, None, "there is no such folder; correct CourseDirectory.root in the config")
    if course.root == start and not course_of(start) and not course.assignments():
        raise SetupError(
            "there is no nbgrader_config.py here or above, and none in Jupyter's folders sets CourseDirectory.root;"
            " run this in the course's folder"
        )
    return app


def ready_converter(app: AutogradeApp) -> Autograde:
    """Returns a converter in the state that its `start` method would reach just before converting."""
    converter = Autograde(coursedir=app.coursedir, parent=app)
    converter.writer = FilesWriter(parent=converter, config=converter.config)
    converter.exporter = converter.exporter_class(parent=converter, config=converter.config)
    return converter


def inactive_because(app: AutogradeApp) -> str | None:
    if issubclass(Autograde(coursedir=app.coursedir, parent=app).exporter_class, HookedExporter):
        return None
    loaded = [Path(file) for file in app.loaded_config_files if Path(file).name == CONFIG_NAME]
    own = Path(app.coursedir.root, CONFIG_NAME)
    config_file = loaded[-1] if loaded and not own.is_file() else own  # the one that takes precedence
    return (
        f"{config_file}: Ares is not active, so nbgrader would grade with no sandbox; "
        "run `ares init` in the course, which adds the lines that switch it on"
    )
