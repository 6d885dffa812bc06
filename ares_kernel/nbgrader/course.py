"""A course's configuration, loaded as `nbgrader autograde` loads it."""

import contextlib
import logging
import sys
from pathlib import Path

from nbconvert.writers.files import FilesWriter
from nbgrader.apps.autogradeapp import AutogradeApp
from nbgrader.converters import Autograde

from ares_kernel.course import CONFIG_NAME, course_of, starting_folder, user_configs
from ares_kernel.nbgrader.plugin import HookedExporter
from ares_kernel.nbgrader.settings import course_from
from ares_kernel.util.errors import SetupError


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


def config_file(app: AutogradeApp) -> Path:
    """Returns the config file that takes precedence."""
    loaded = [Path(file) for file in app.loaded_config_files if Path(file).name == CONFIG_NAME]
    own = Path(app.coursedir.root, CONFIG_NAME)
    return loaded[-1] if loaded and not own.is_file() else own


def ready_converter(app: AutogradeApp) -> Autograde:
    """Returns a converter in the state that its `start` method would reach just before converting."""
    converter = Autograde(coursedir=app.coursedir, parent=app)
    converter.writer = FilesWriter(parent=converter, config=converter.config)
    converter.exporter = converter.exporter_class(parent=converter, config=converter.config)
    return converter


def inactive_because(app: AutogradeApp) -> str | None:
    if issubclass(Autograde(coursedir=app.coursedir, parent=app).exporter_class, HookedExporter):
        return None
    return (
        f"{config_file(app)}: Ares is not active, so nbgrader would grade with no sandbox; "
        "run `ares init` in the course, which adds the lines that switch it on"
    )
