"""The findings of `ares check` about a course as a whole, and a test that the OS sandbox protects its secrets."""

import contextlib
import glob
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from traitlets.config import Config

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.room_plan import RoomPlan
from ares_kernel.cli.check import Finding, Level
from ares_kernel.cli.console import counted, shown
from ares_kernel.course import STEPS, course_of, user_configs
from ares_kernel.grading.files import find_shared
from ares_kernel.grading.run.jobs import scratch_folder
from ares_kernel.grading.run.run_folder import RunFolder
from ares_kernel.nbgrader.settings import course_from, course_timeout
from ares_kernel.policy.matching import covers
from ares_kernel.supervisor.frontend import Frontend, Request, RunMode
from ares_kernel.supervisor.process.launchers import Launcher, launcher
from ares_kernel.supervisor.restore.live_session import LiveSession
from ares_kernel.util.errors import SetupError

if TYPE_CHECKING:
    from nbgrader.apps.baseapp import NbGrader


def _try_places(config: SandboxConfig, autograded: str, launcher: Launcher) -> dict[str, bool]:
    """Returns, for each secret path that has a file, whether a submission could open it with the guard off.

    Raises SetupError if grading would be refused.
    """
    with scratch_folder(launcher) as base, scratch_folder(launcher) as other_room:
        (other_room / "file").touch()
        folder = RunFolder(config, autograded, {}, base)
        folder.require_secrets_kept()
        grants = [path for path, _ in RoomPlan.of(folder.config).grants()]
        with contextlib.closing(LiveSession(folder.config, launcher, Frontend(), RunMode(guard=False))) as session:
            if not _can_open(session, os.devnull):
                raise SetupError("a kernel in the OS sandbox cannot run any code; run `ares doctor`")
            places = dict.fromkeys([*config.secret, *config.grading.originals])
            samples = {place: _sample(place, grants, base) for place in places}
            return {place: _can_open(session, file) for place, file in samples.items() if file}


def _sample(place: str, grants: list[str], own: Path) -> str | None:
    """Returns a file under `place` that is not deliberately opened by a more specific grant."""
    opened = [str(own), *(path for path in grants if path != place and covers(place, path))]
    for top in glob.glob(glob.escape(place[:-1]) + "*") if place.endswith("*") else [place]:
        below = (os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names)
        for file in below if os.path.isdir(top) else [top]:
            is_readable = os.path.isfile(file) and not os.path.islink(file) and os.access(file, os.R_OK)
            if is_readable and not any(covers(path, file) for path in opened):
                return file
    return None


def _can_open(session: LiveSession, path: str) -> bool:
    """Returns whether the kernel can open the file. Nothing is read or written."""
    cells = (f"import os; os.close(os.open({path!r}, os.{flag}))" for flag in ("O_RDONLY", "O_WRONLY"))
    return any(not session.ask(Request("execute_request", {"code": code})).error for code in cells)


def course_advice(course: Path, assignments: list[SandboxConfig]) -> Iterator[Finding]:
    if importlib.util.find_spec("nbgrader") is None:
        yield Finding("problem", "course", f"{shown(course)}: nbgrader is missing; install the extra [grading]")
        return
    from ares_kernel.nbgrader.plugin import inactive_because, load_app
    from ares_kernel.nbgrader.release import outdated_release

    try:
        app = load_app(course)
        if cause := inactive_because(app):
            yield Finding("problem", "course", cause)
        else:
            yield from timeout_advice(course, app.config, assignments)
            yield from _settings_advice(app)
        yield from _layout_advice(course, app)
        for config in assignments:
            yield from _release_advice(config)
            if warning := outdated_release(app, Path(config.folder).name):
                yield Finding("note", "outdated", warning)
            find_shared(config, app.coursedir.ignore, ())  # refuses what grading would refuse
        with contextlib.chdir(app.coursedir.root):
            yield from _places_advice(app, assignments)
    except SetupError as error:
        yield Finding("problem", "course", str(error))


def unseen_course_advice(folders: list[Path]) -> Iterator[Finding]:
    """Checks folders that seem to be outside a course, because a global config may compute a root above them."""
    if not folders or not user_configs() or importlib.util.find_spec("nbgrader") is None:
        return
    from ares_kernel.nbgrader.plugin import load_app

    try:
        app = load_app(user_configs()[-1].parent)
    except SetupError as error:
        yield Finding("note", "course", str(error))
        return
    root = Path(app.coursedir.root).resolve()
    if any(folder.is_relative_to(root) for folder in folders):
        yield from _layout_advice(root, app)


def _layout_advice(start: Path, app: "NbGrader") -> Iterator[Finding]:
    real = course_from(app.coursedir)
    read = course_of(real.root.resolve()) or course_of(start)
    if read is None or any(read.folders(step) != real.folders(step) for step in STEPS):
        words = (
            "grading honours this course's folders, but the kernel, `ares run`, `ares learn` and this check do not find"
            " them; write CourseDirectory's root and folders as plain strings, in a config in the course's root or in"
            " Jupyter's folder"
        )
        yield Finding("problem", "course", f"{shown(real.root)}: {words}")


def timeout_advice(course: Path, settings: Config, assignments: list[SandboxConfig]) -> Iterator[Finding]:
    seconds = course_timeout(settings)
    if seconds is None:
        return
    limits = {Path(config.folder).name: config.policy.limits.timeout for config in assignments}
    others = ", ".join(f"{name} has {limit:g} s" for name, limit in limits.items() if limit != seconds)
    if limits and not others:
        return
    own = f"{seconds:g} s" if seconds > 0 else "no limit"
    words = (
        f"Execute.timeout or ExecutePreprocessor.timeout ({own}) has no effect, as the policy's limits.timeout "
        f"replaces it{others and f' ({others})'}; set the limit there, and remove this setting"
    )
    yield Finding("note", "timeout", f"{shown(course / 'nbgrader_config.py')}: {words}")


def _settings_advice(app: "NbGrader") -> Iterator[Finding]:
    from ares_kernel.nbgrader.plugin import ready_converter
    from ares_kernel.nbgrader.preprocessors import steps_of

    try:
        for warning in steps_of(ready_converter(app)).warnings:
            yield Finding("note", "course", warning)
    except SetupError as error:
        yield Finding("problem", "course", str(error))


def _release_advice(config: SandboxConfig) -> Iterator[Finding]:
    for module in config.modules.values():
        if not module.is_private:
            words = "this trusted module will be released to the students; to withhold it, list it in grading.private"
            yield Finding("note", "released", f"{shown(module.path)}: {words}")
    for name in config.policy.grading.private:
        if not Path(config.folder, name).exists():
            level: Level = "problem" if Path(config.policy_file or "").parent == Path(config.folder) else "note"
            yield Finding(level, "private", f"{shown(config.folder)}: grading.private names {name}, which is not there")


def _places_advice(app: "NbGrader", assignments: list[SandboxConfig]) -> Iterator[Finding]:
    from ares_kernel.nbgrader.source import source_config

    if not assignments:
        return
    with contextlib.closing(launcher()) as starter:
        if not starter.room.abi:
            words = f"the protection of the course's files was not tested: {starter.room.why_not}"
            yield Finding("note", "secret", words)
            return
        for config in assignments:
            source = Path(config.folder)
            autograded = app.coursedir.format_path(app.coursedir.autograded_directory, "student", source.name)
            tried = _try_places(source_config(source, app).changed(seal=config.seal), autograded, starter)
            where = shown(config.folder)
            for place in (place for place, is_open in tried.items() if is_open):
                words = f"a submission can open files in {place}; remove the grant on it"
                yield Finding("problem", "secret", f"{where}: {words}")
            if not any(tried.values()):
                words = f"the OS sandbox protects all {counted(len(tried), 'location')} of the course that were tested"
                yield Finding("note", "secret", f"{where}: {words}")
