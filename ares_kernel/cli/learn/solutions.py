"""Finds the instructor's notebooks. They run without restrictions, so students' notebooks are refused."""

import os
from collections.abc import Iterator
from pathlib import Path

from ares_kernel.course import Course, course_of
from ares_kernel.util.errors import SetupError

_STUDENTS_STEPS = ("submitted", "autograded", "feedback", "release")
_STUDENTS_FOLDERS = {*_STUDENTS_STEPS, "downloaded"}


def find_solutions(paths: list[Path]) -> dict[Path, list[Path]]:
    """Returns the notebooks, grouped by folder."""
    found: dict[Path, dict[str, Path]] = {}
    for path in paths:
        _refuse_students_work(path)
        notebooks = list(_walk(path)) if path.is_dir() else [path]
        if not notebooks:
            cause = "no solution notebook was found; in a course, put it in source/ASSIGNMENT or pass its path"
            raise SetupError.at(path, None, cause)
        for notebook in notebooks:
            _refuse_students_work(notebook)  # it may be a link
            found.setdefault(notebook.parent.resolve(), {}).setdefault(notebook.name, notebook)
    return {folder: list(named.values()) for folder, named in found.items()}


def notebooks_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.ipynb") if not path.is_dir())


def _course_at(folder: Path) -> Course | None:
    """Returns the course rooted at this folder. Its config may be elsewhere, so the folder layout counts too."""
    course = course_of(folder)
    if course and course.root == folder:
        return course
    has_steps = os.path.isdir(folder / "source") and any(os.path.isdir(folder / name) for name in _STUDENTS_FOLDERS)
    return Course(folder, {}) if has_steps or os.path.isfile(folder / "gradebook.db") else None


def _courses_around(real: Path) -> list[Course]:
    """Returns all enclosing courses, nearest first, because a submission can itself look like a course."""
    return list(filter(None, map(_course_at, (real, *real.parents))))


def _refuse_students_work(path: Path) -> None:
    real = path.resolve()
    for course in _courses_around(real):
        folders = [course.root / "downloaded", *(each for step in _STUDENTS_STEPS for each in course.folders(step))]
        for folder in folders:
            if real.is_relative_to(folder):
                cause = f"this is in a course's {folder.name}/, and would run unconfined"
                raise SetupError.at(path, None, f"{cause}; pass your own solution from source/ instead")


def _walk(folder: Path) -> Iterator[Path]:
    real = folder.resolve()
    courses = _courses_around(real)
    if not courses:
        yield from notebooks_in(folder)
        for inner in _subfolders(folder):
            if inner.name not in _STUDENTS_FOLDERS and not inner.is_symlink():
                yield from _walk(inner)
        return
    # A config can give the students' folders any name, so only the source folder is searched.
    below = [each for each in courses[0].assignments() if each.is_relative_to(real) and not _is_environment(each)]
    if not below and courses[0].step_of(real) == "source" and real not in courses[0].folders("source"):
        below = [real]
    for assignment in below:
        yield from notebooks_in(folder / assignment.relative_to(real))


def _is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def _subfolders(folder: Path) -> list[Path]:
    """Returns the subfolders, except checkpoints, other hidden folders and Python environments."""
    inner = (path for path in sorted(folder.glob("[!.]*")) if os.path.isdir(path))
    return [path for path in inner if not _is_environment(path)]
