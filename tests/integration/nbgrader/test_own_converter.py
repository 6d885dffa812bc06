from courses import Course

# No later step overwrites the scores, as for a question that is graded by hand.
WITHOUT_SCORES = "c.Autograde.autograde_preprocessors = ['nbgrader.preprocessors.Execute']"
SCRIPT = """
import pathlib
from nbgrader.converters import Autograde
from ares_kernel.nbgrader.plugin import load_app

class Own(Autograde):
    def init_assignment(self, assignment_id, student_id):
        super().init_assignment(assignment_id, student_id)
        pathlib.Path("initialised").write_text(student_id)

app = load_app(pathlib.Path.cwd())
app.coursedir.assignment_id = "ps1"
Own(coursedir=app.coursedir, parent=app).start()
"""


def test_a_converters_own_init_assignment_does_not_zero_a_renamed_notebook(work):
    course = Course(work, config=WITHOUT_SCORES)
    folder = course.submit("ann")
    (folder / "p.ipynb").rename(folder / "p (1).ipynb")
    course.run("python", "-c", SCRIPT)
    assert (work / "initialised").read_text() == "ann"
    assert [score for score, _ in course.grades()["ann"]] == [None] * 3
