"""Reads `nbgrader_config.py`: settings such as `c.Ares.hide_hidden_tests`, and the locations of a course's files."""

from pathlib import Path

from nbgrader.apps.baseapp import NbGrader
from nbgrader.converters.base import BaseConverter
from nbgrader.coursedir import CourseDirectory
from nbgrader.exchange import ExchangeFactory
from traitlets import Bool, Enum, Int, Unicode, Union
from traitlets.config import Config, Configurable

from ares_kernel.course import Course
from ares_kernel.policy.discovery import own_places, real_place


class Ares(Configurable):
    """A course's settings. Each converter reads them from its own config."""

    room = Bool(True, help="Grade in the OS sandbox. If False, there is no security boundary").tag(config=True)
    hide_hidden_tests = Union(
        [Bool(), Enum(["until_due"])], default_value=True, help="Keep hidden tests out of the feedback"
    ).tag(config=True)
    seed = Int(None, allow_none=True, help="The seed for random number generators; by default a secret seed").tag(
        config=True
    )
    report = Unicode(help="The class report's folder; by default ares-report/ASSIGNMENT").tag(config=True)


def course_timeout(config: Config) -> float | None:
    """Returns the cell timeout in seconds that a course has configured for nbgrader, if any."""
    scopes = (config.Autograde, config.Validator, config)
    values = (
        scope[name].get("timeout") for scope in scopes for name in ("Execute", "ExecutePreprocessor", "NotebookClient")
    )
    return next((value for value in values if isinstance(value, int | float)), None)


def course_from(directory: CourseDirectory) -> Course:
    settings = {name: getattr(directory, name) for name in directory.trait_names(config=True)}
    return Course(Path(directory.root), settings)


def source_folder(course: CourseDirectory, assignment: str) -> Path:
    return Path(course.format_path(course.source_directory, ".", assignment)).resolve()


def course_places(owner: BaseConverter | NbGrader) -> list[str]:
    """Returns the course's protected files and folders, wherever its configuration has put them."""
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
