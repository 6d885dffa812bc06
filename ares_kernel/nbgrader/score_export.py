"""Extends `nbgrader export`, which would write 0 for work that has no grade."""

from pathlib import Path

from nbgrader.api import Gradebook
from nbgrader.converters import Autograde
from nbgrader.plugins import CsvExportPlugin, ExportPlugin

from ares_kernel.nbgrader.gradebook.report import students_without_grade

_SCORES = 4  # the last columns are raw_score, late_submission_penalty, score and max_score


class ExportWithoutFalseZeros(ExportPlugin):  # type: ignore[misc]
    """A mixin for the course's export plug-in. Only nbgrader's own format is known, so others get just the warning."""

    def export(self, gradebook: Gradebook) -> None:
        super().export(gradebook)
        converter = Autograde(coursedir=self.parent.coursedir, parent=self.parent)
        assignments, students = (set(map(str, chosen)) for chosen in (self.assignment, self.student))
        ungraded = {
            (each.name, student)
            for each in gradebook.assignments
            if each.name in (assignments or {each.name})
            for student in students_without_grade(converter, gradebook, each.name)
            if student in (students or {student})
        }
        if not ungraded:
            return
        is_known_format = type(self).__bases__[-1] is CsvExportPlugin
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
