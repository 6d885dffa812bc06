"""Finds the course's protected files and folders, wherever its configuration has put them."""

from pathlib import Path

from nbgrader.apps.baseapp import NbGrader
from nbgrader.converters.base import BaseConverter
from nbgrader.coursedir import CourseDirectory
from nbgrader.exchange import ExchangeFactory

from ares_kernel.course import Course
from ares_kernel.nbgrader.settings import Ares
from ares_kernel.policy.secret_places import own_places, real_place


def course_from(directory: CourseDirectory) -> Course:
    settings = {name: getattr(directory, name) for name in directory.trait_names(config=True)}
    return Course(Path(directory.root), settings)


def course_places(owner: BaseConverter | NbGrader) -> list[str]:
    course = course_from(owner.coursedir)
    places: list[str | Path] = [*own_places(course), *_exchange_places(owner)]
    if report := Ares(parent=owner).report:
        places += [Path(course.root, report, f"report.{ending}") for ending in ("html", "csv", "json")]
    return [real_place(place) for place in places]


def _exchange_places(owner: BaseConverter | NbGrader) -> list[str]:
    """Each command of the exchange can have settings of its own."""
    factory = ExchangeFactory(parent=owner)
    commands = [getattr(factory, name) for name in factory.trait_names(config=True)]
    sections = {base.__name__ for command in commands if isinstance(command, type) for base in command.__mro__}
    settings = [owner.config[name].get(key) for name in sections if name[0].isupper() for key in ("root", "cache")]
    return [path for path in settings if isinstance(path, str) and path]
