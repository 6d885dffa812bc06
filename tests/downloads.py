"""An instructor's folder with tests and a download, which is graded with `ares grade --tests`."""

import csv
import textwrap

import helpers
import preloaded
import yaml


class Homework:
    def __init__(self, folder, tests, isolated=True, **policy):
        self.folder = folder
        self.output = folder / "ares-output"
        policy = {"version": 1, "limits": {"timeout": 5}, "trusted": {"isolated": isolated}} | policy
        self.write("ares.yaml", yaml.safe_dump(policy))
        if isinstance(tests, str):
            self.tests = self.write("test_hw.py", tests)
        else:
            self.tests = folder / "hw.ipynb"
            helpers.write_notebook(self.tests, tests)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def submit(self, student, *cells, name="hw.ipynb"):
        path = self.folder / "download" / student / name
        path.parent.mkdir(parents=True, exist_ok=True)
        helpers.write_notebook(path, [helpers.cell(each) if isinstance(each, str) else each for each in cells])

    def words(self, *options):
        return ["ares", "grade", "--tests", self.tests.name, "--submissions", "download", *options]

    def grade(self, *options, status=None):
        return preloaded.command(self.folder, *self.words(*options), status=status)

    def rows(self):
        with (self.output / "grades.csv").open(encoding="utf-8-sig") as file:
            return {row["student"]: row for row in csv.DictReader(file)}

    def points(self):
        """Maps each student to the points of each test."""
        return {
            student: {name: float(value) if value else None for name, value in list(row.items())[6:]}
            for student, row in self.rows().items()
        }

    def totals(self):
        return {student: float(row["points"]) if row["points"] else None for student, row in self.rows().items()}

    def handed_back(self, student):
        return "\n".join(path.read_text() for path in (self.output / "students" / student).iterdir())
