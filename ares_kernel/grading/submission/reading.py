"""Reads a student's folder. Nothing in it is changed, and no link in it is followed."""

import contextlib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.assignment.notebook_file import MAX_BYTES as MAX_NOTEBOOK_BYTES
from ares_kernel.grading.files import File, Files, loaded, merged, regular_files, size_of
from ares_kernel.grading.submission.archives import CHECKPOINTS
from ares_kernel.grading.submission.recognition import (
    answered,
    answers,
    content,
    has_other_answers,
    is_complete,
    is_untouched,
    likeness,
    recognise,
)
from ares_kernel.grading.submission.search import MAX_NOTEBOOKS, Candidate, Search, composed, parse_work
from ares_kernel.util.errors import SetupError, read_bounded

MAX_BYTES = 10**9
_MAX_NAMED = 10  # the most files that one note lists


@dataclass
class Submission:
    """What a student handed in, laid out as the assignment expects it."""

    notebooks: dict[str, NotebookNode] = field(default_factory=dict)
    files: Files = field(default_factory=dict)
    notebook_files: Files = field(default_factory=dict)  # the notebooks that are not graded in this run
    unreadable: dict[str, str] = field(default_factory=dict)  # the reason, by notebook name; students see it
    notes: list[str] = field(default_factory=list)  # problems that may have cost points
    remarks: list[str] = field(default_factory=list)  # observations that did not affect points


def read_submission(
    folder: Path,
    templates: Mapping[str, NotebookNode],
    names: Collection[str],
    ignore: Collection[str],
    shared: Collection[str] = (),
    choices: Mapping[str, str] | None = None,
) -> Submission:
    """Reads a submission. `templates` are all notebooks of the assignment, and `names` are the ones to grade.

    The student's copies of the `shared` files are ignored. `choices` has the files that the instructor has chosen.
    """
    return _Reader(folder, templates, ignore, shared).read(names, choices or {})


class _Reader:
    """Chooses a file for each notebook of one submission."""

    def __init__(
        self, folder: Path, templates: Mapping[str, NotebookNode], ignore: Collection[str], shared: Collection[str]
    ) -> None:
        if folder.is_symlink():
            raise SetupError("the submission's folder is a link")
        files, self._others = regular_files(folder, ignore, skip=shared)
        if "timestamp.txt" in self._others:
            raise SetupError("timestamp.txt is a link or a special file")
        proper = {composed(f"{name}.ipynb"): name for name in templates}
        self._folder = folder
        self._in_place = {proper[composed(name)]: path for name, path in files.items() if composed(name) in proper}
        self._files = {name: path for name, path in files.items() if composed(name) not in proper}
        self._templates = templates
        self._ignore = ignore
        self._shared = shared
        self._submission = Submission()
        self._parsed: dict[str, NotebookNode] = {}

    @cached_property
    def _search(self) -> Search | SetupError:
        """The search for misplaced notebooks. It is lazy, so zip files are not opened if the notebooks are in order."""
        files = self._files | self._under_wrong_name()
        try:
            return Search(files, self._templates, self._ignore, list(self._parsed.values()))
        except SetupError as error:
            return error

    def _under_wrong_name(self) -> dict[str, Path]:
        """Returns the files that have the name of one of the assignment's notebooks, but the cells of another."""
        found = {}
        for name, path in self._in_place.items():
            with contextlib.suppress(SetupError):  # the error is reported when that notebook is read
                if (fits := recognise(self._read_in_place(name), self._templates)) and name not in fits:
                    found[path.name] = path
        return found

    def read(self, names: Collection[str], choices: Mapping[str, str]) -> Submission:
        submission = self._submission
        submission.notes += [f"{name} was skipped: it is a link or a special file" for name in self._others[:20]]
        for name in names:
            try:
                submission.notebooks[name], files = self._chosen(name, choices.get(name)) or self._choose(name)
            except SetupError as error:
                submission.unreadable[name] = self._short(str(error))
            else:
                self._add_files(name, files)
        for name, path in self._in_place.items():
            if name not in names:
                submission.notebook_files[f"{name}.ipynb"] = path
        submission.notes = [self._short(note) for note in dict.fromkeys(submission.notes)]
        return submission

    def _chosen(self, name: str, path: str | None) -> tuple[NotebookNode, Files] | None:
        if path is None:
            return None
        files = self._files | {each.name: each for each in self._in_place.values()}
        search = Search(files, self._templates, self._ignore, ())
        for candidate in (each for each in search.candidates if str(each.path) == path):
            self._submission.remarks.append(f"{path} was graded, as you chose")
            return candidate.notebook, search.files_for(candidate, self._shared)
        return None

    def _choose(self, name: str) -> tuple[NotebookNode, Files]:
        try:
            notebook = self._read_in_place(name)
        except SetupError as error:
            return self._choose_misplaced(name, str(error), is_damaged=name in self._in_place)
        template = self._templates[name]
        fits = recognise(notebook, self._templates)
        if name in fits and is_complete(template, notebook):
            return notebook, dict(self._files)
        # Students often leave the fetched notebook unchanged, and upload their work next to it.
        search = self._search
        is_empty = is_untouched(template, notebook)
        if isinstance(search, SetupError):
            if is_empty:
                self._submission.notes.append(f"{name}.ipynb has no answers, and no other file was searched: {search}")
            return notebook, dict(self._files)
        fitting = search.fitting(name)
        others = [each for each in fitting if not is_untouched(template, each.notebook)]
        if fits and name not in fits:
            cause = f"{name}.ipynb has the cells of {fits[0]}.ipynb"
            is_foreign = not likeness(template, notebook) or self._is_copy_of(fits[0], notebook)
            is_swapped = any(str(each.path) in self._under_wrong_name() for each in fitting)
            if others or is_foreign or is_swapped:
                return self._choose_misplaced(name, cause, is_damaged=False)
            self._submission.notes.append(cause)
        if not fits and any(each.fits for each in others):
            return self._choose_misplaced(name, f"{name}.ipynb does not have this assignment's cells", is_damaged=True)
        better = [each for each in others if has_other_answers(template, notebook, each.notebook)]
        if (is_empty and others) or (better and not answered(template, notebook)):
            return self._choose_misplaced(name, f"{name}.ipynb has no answers", is_damaged=not is_empty)
        has_one_rival = not template.cells and len(others) == 1
        if has_one_rival and answers(template, notebook) < answers(template, others[0].notebook):
            return self._choose_misplaced(name, f"{name}.ipynb has only some of the answers", is_damaged=False)
        self._note_other_answers(search, name, f"{name}.ipynb", notebook)
        if is_empty:
            self._submission.notes += search.problems[:_MAX_NAMED]
        return notebook, dict(self._files)

    def _note_other_answers(self, search: Search, name: str, file: str, graded: NotebookNode) -> None:
        template = self._templates[name]
        if others := [each for each in search.all_for(name) if has_other_answers(template, graded, each.notebook)]:
            files = listed([str(each.path) for each in others])
            self._submission.notes.append(f"{file} was graded, but it lacks answers that are in {files}")

    def _is_copy_of(self, name: str, notebook: NotebookNode) -> bool:
        with contextlib.suppress(SetupError):
            return content(self._read_in_place(name)) == content(notebook)
        return False

    def _read_in_place(self, name: str) -> NotebookNode:
        if name not in self._in_place:
            is_link = composed(f"{name}.ipynb") in map(composed, self._others)
            raise SetupError(f"{name}.ipynb is {'a link' if is_link else 'missing'}")
        if name not in self._parsed:
            path = self._in_place[name]
            self._parsed[name] = parse_work(read_bounded(path, MAX_NOTEBOOK_BYTES), path)
        return self._parsed[name]

    def _choose_misplaced(self, name: str, cause: str, is_damaged: bool) -> tuple[NotebookNode, Files]:
        search = self._search
        if isinstance(search, SetupError):
            raise SetupError(f"{cause}, and no other file was searched: {search}")
        chosen = self._the_one_that_fits(search, name, cause)
        files = search.files_for(chosen, self._shared)
        message = f"{cause}, so {chosen.path} was graded in its place"
        # The damaged file may have been the newer version, so the instructor should review any lost points.
        if is_damaged or (chosen.is_script and self._templates[name].cells):
            self._submission.notes.append(message)
        elif self._templates[name].cells or name in self._in_place or len(search.all_for(name)) > 1:
            self._submission.remarks.append(message)  # with test files, students were not told a file name
        self._note_other_answers(search, name, str(chosen.path), chosen.notebook)
        self._submission.notes += search.problems[:_MAX_NAMED]
        return chosen.notebook, files

    def _the_one_that_fits(self, search: Search, name: str, cause: str) -> Candidate:
        fitting = search.fitting(name)
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            self._submission.notes.append("choose the right file in `ares review`")
            raise SetupError(f"{cause}, and several files fit: {listed([str(each.path) for each in fitting])}")
        saved = (path for path in self._folder.rglob(CHECKPOINTS) if path.lstat().st_size)
        if backups := [*search.checkpoints, *map(str, saved)]:
            self._submission.notes.append(f"the work may be in Jupyter's backup {listed(backups)}")
        there = listed(search.seen or [*self._files, *(path.name for path in self._in_place.values())])
        outcome = f"{cause}, and no other file has its cells; the folder has {there}" if there else cause
        raise SetupError("; ".join([outcome, *search.problems[:_MAX_NAMED]]))

    def _add_files(self, name: str, files: Files) -> None:
        """Adds a notebook's files. All notebooks of an assignment run in one folder, wherever each was found."""
        known = self._submission.files
        notebooks = {path: file for path, file in files.items() if path.endswith(".ipynb")}
        small = ((path, file) for path, file in notebooks.items() if size_of(file) <= MAX_BYTES // MAX_NOTEBOOKS)
        self._submission.notebook_files |= dict(islice(small, MAX_NOTEBOOKS))
        files = {path: file for path, file in files.items() if path not in notebooks}
        # macOS stores an accent as a character of its own, but finds the file under the name that is typed.
        files = {composed(path): file for path, file in files.items()} | files
        if sum(map(size_of, (files | known).values())) > MAX_BYTES:
            raise SetupError(f"the files are larger than the limit of {MAX_BYTES:,} bytes")
        differing = [path for path in files.keys() & known.keys() if _differ(files[path], known[path])]
        if differing:
            self._submission.notes.append(f"{name}.ipynb ran with an earlier notebook's {listed(differing)}")
        self._submission.files = merged(files, known)

    def _short(self, text: str) -> str:
        return text.replace(f"{self._folder}{os.sep}", "")


def _differ(one: File, other: File) -> bool:
    return one != other and loaded(one).data != loaded(other).data


def listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(sorted(names)[:_MAX_NAMED]) + more
