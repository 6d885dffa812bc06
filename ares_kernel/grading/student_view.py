"""The files that a student sees while tests are hidden. They come from a run without the hidden tests."""

import shutil
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from ares_kernel.grading.diagnosis.cell_names import CellNames
from ares_kernel.grading.files import Files, write_files
from ares_kernel.grading.records import Records
from ares_kernel.grading.run.jobs import JobOutcome
from ares_kernel.util.file_writing import save


class StudentView:
    """The second run's notebooks and files, kept beside the student's record."""

    def __init__(self, root: str, assignment: str, student: str) -> None:
        self.folder = Records(root, assignment).folder_for(student)

    def clear(self, only: list[str] | None) -> None:
        """`only` names the notebooks to clear if not all of them are being graded."""
        for name in only or ():
            self._notebook(name).unlink(missing_ok=True)
        if only is None and self.folder.exists():
            shutil.rmtree(self.folder)

    def write(self, run: JobOutcome, files: Files) -> None:
        write_files(files, self.folder)
        for name, executed in run.notebooks.items():
            names = CellNames(executed.notebook)
            for cell in executed.notebook.cells:
                names.put_into_cards(cell)
            save(self._notebook(name), nbformat.v4.writes(executed.notebook))

    def read(self, name: str) -> NotebookNode | None:
        path = self._notebook(name)
        return nbformat.v4.reads(path.read_bytes()) if path.exists() else None

    def _notebook(self, name: str) -> Path:
        return self.folder / f"{name}.ipynb"
