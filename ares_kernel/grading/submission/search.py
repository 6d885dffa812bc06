"""Searches a student's folder for misnamed or misplaced notebooks.

A zip file is treated as a folder, so a notebook inside one has a path such as `work.zip/ps1/p.ipynb`.
"""

import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from nbformat import NotebookNode

from ares_kernel.assignment.notebook_file import MAX_BYTES, parse_notebook, read_notebook
from ares_kernel.grading.files import EXCHANGE_FILES, Files, merged
from ares_kernel.grading.submission.archives import Archive, ByteBudget, is_junk
from ares_kernel.grading.submission.recognition import answered, content, is_untouched, recognise
from ares_kernel.util.errors import SetupError

MAX_NOTEBOOKS = 100
MAX_ARCHIVES = 10
# Browsers and mail programs add suffixes to file names.
_NOTEBOOK = re.compile(r"\.ipynb( ?\(\d+\))?(\.json|\.txt)?\Z", re.IGNORECASE)


def composed(name: str) -> str:
    """Normalises a name, because some systems store an accented letter as two characters."""
    return unicodedata.normalize("NFC", name)


@dataclass(frozen=True)
class Candidate:
    """A file that contains a notebook."""

    path: PurePosixPath
    notebook: NotebookNode
    fits: list[str]  # the names of the instructor's notebooks that it matches
    archive: Archive | None

    def is_called(self, name: str) -> bool:
        return composed(self.path.name).casefold() == composed(f"{name}.ipynb").casefold()


class Search:
    """Finds the misplaced notebooks of one submission. `files` excludes the notebooks that are in the right place."""

    def __init__(
        self, files: Mapping[str, Path], templates: Mapping[str, NotebookNode], ignore: Collection[str]
    ) -> None:
        self.seen: list[str] = []  # each file that might have been the notebook
        self.problems: list[str] = []
        self._files = files
        self._templates = templates
        self._candidates: list[Candidate] = []
        self._budget = ByteBudget()
        self._unpacked: dict[str, Files] = {}
        names = sorted(name for name in files if not is_junk(name))
        archives = [name for name in names if name.lower().endswith(".zip")]
        # If a limit is exceeded, nothing is chosen, because the student's work could be in the part that is not read.
        if len(archives) > MAX_ARCHIVES:
            raise SetupError(f"there are more zip files than the limit of {MAX_ARCHIVES}")
        for name in self._notebooks_among(names):
            self._read_file(name)
        for name in archives:
            self._read_archive(name, ignore)

    def _is_notebook(self, name: str) -> bool:
        is_renamed_by_a_browser = PurePosixPath(name).name in (f"{template}.json" for template in self._templates)
        return is_renamed_by_a_browser or bool(_NOTEBOOK.search(name))

    def _notebooks_among(self, names: Collection[str]) -> list[str]:
        notebooks = [name for name in names if self._is_notebook(name)]
        if len(self.seen) + len(notebooks) > MAX_NOTEBOOKS:
            raise SetupError(f"there are more notebooks than the limit of {MAX_NOTEBOOKS}")
        return notebooks

    def _read_file(self, name: str) -> None:
        self.seen.append(name)
        self._budget.spend(min(self._files[name].stat().st_size, MAX_BYTES), name)
        try:
            self._add(name, read_notebook(self._files[name]), None)
        except SetupError as error:
            self.problems.append(str(error))

    def _read_archive(self, name: str, ignore: Collection[str]) -> None:
        try:
            archive = Archive(name, self._files[name], ignore, self._budget)
            notebooks = archive.read(self._notebooks_among(archive.members))
        except SetupError as error:
            self.seen.append(name)
            self.problems.append(str(error))
            return
        if not notebooks:
            self.seen.append(name)
            self.problems += archive.left_out[:5]
        for inner, file in notebooks.items():
            path = f"{name}/{inner}"
            self.seen.append(path)
            try:
                self._add(path, parse_notebook(file.data, path), archive)
            except SetupError as error:
                self.problems.append(str(error))

    def _add(self, path: str, notebook: NotebookNode, archive: Archive | None) -> None:
        for cell in notebook.cells:
            cell.pop("outputs", None)  # they can be large, and are never used
        self._candidates.append(Candidate(PurePosixPath(path), notebook, recognise(notebook, self._templates), archive))

    def fitting(self, name: str) -> list[Candidate]:
        """Returns the files that could be this notebook, keeping one of each set of identical copies."""
        fits = [each for each in self._candidates if self._could_be(each, name)]
        template = self._templates[name]
        with_answers = [each for each in fits if answered(template, each.notebook)]
        fits = with_answers or [each for each in fits if not is_untouched(template, each.notebook)] or fits
        # Within one folder, a file with the correct name wins, as it does at the top level.
        decided = {each.path.parent for each in fits if each.is_called(name)}
        fits = [each for each in fits if each.is_called(name) or each.path.parent not in decided]
        distinct: dict[object, Candidate] = {}
        for each in sorted(fits, key=lambda each: (-self._neighbours(each), len(each.path.parts), each.path)):
            distinct.setdefault(content(each.notebook), each)
        return list(distinct.values())

    def _could_be(self, candidate: Candidate, name: str) -> bool:
        if len(candidate.fits) == 1:
            return candidate.fits == [name]
        # If the cells are not conclusive, use the file name.
        stem = composed(candidate.path.name).casefold()
        hinted = [each for each in candidate.fits if stem.startswith(composed(each).casefold())]
        return max(hinted, key=len) == name if hinted else not candidate.fits and candidate.is_called(name)

    def _neighbours(self, candidate: Candidate) -> int:
        """Counts the files next to a candidate.

        Among identical copies, the one with the student's modules and data is run.
        """
        archive = candidate.archive
        names = [f"{archive.name}/{inner}" for inner in archive.members] if archive else self._files
        paths = (PurePosixPath(name) for name in names if not self._is_notebook(name) and not is_junk(name))
        return sum(
            path.parent == candidate.path.parent and path.suffix.lower() != ".zip" and path.name not in EXCHANGE_FILES
            for path in paths
        )

    def files_for(self, candidate: Candidate, shared: Collection[str]) -> Files:
        """Returns the files to run a candidate with.

        Files next to it take priority, followed by those of each parent folder.
        """
        copies = {str(folder / name) for folder in candidate.path.parents for name in shared}  # these are never read
        files: Files = {name: path for name, path in self._files.items() if name not in copies}
        if archive := candidate.archive:
            files.pop(archive.name, None)
            files |= self._unpack(archive, copies)
        notebooks = {str(each.path) for each in self._candidates if each.fits or each is candidate}
        layers: dict[PurePosixPath, Files] = {folder: {} for folder in reversed(candidate.path.parents)}
        for name, file in files.items():
            path = PurePosixPath(name)
            folder = next(parent for parent in path.parents if parent in layers)
            moved = path.relative_to(folder)
            # A nested file with the name of an exchange file is the student's own, and must not replace the real one.
            if name not in notebooks and (moved == path or moved.parts[0] not in EXCHANGE_FILES):
                layers[folder][str(moved)] = file
        return merged(*layers.values())

    def _unpack(self, archive: Archive, copies: Collection[str]) -> Files:
        if archive.name not in self._unpacked:
            wanted = [name for name in archive.members if f"{archive.name}/{name}" not in copies]
            members = archive.read([name for name in wanted if not _NOTEBOOK.search(name)])
            self._unpacked[archive.name] = {f"{archive.name}/{inner}": file for inner, file in members.items()}
            self.problems += archive.left_out[:20]
        return self._unpacked[archive.name]
