"""Tests, for `ares check`, that the OS sandbox alone protects each of a course's secret paths."""

import contextlib
import glob
import os
from collections.abc import Iterator
from pathlib import Path

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.room_plan import RoomPlan
from ares_kernel.grading.run.jobs import scratch_folder
from ares_kernel.grading.run.run_folder import RunFolder
from ares_kernel.policy.matching import covers
from ares_kernel.supervisor.frontend import Frontend, Request, RunMode
from ares_kernel.supervisor.process.launchers import Launcher
from ares_kernel.supervisor.session import Session
from ares_kernel.util.errors import SetupError


def try_places(config: SandboxConfig, autograded: str, launcher: Launcher) -> dict[str, bool]:
    """Returns, for each secret path that has a file, whether a submission could open it with the guard off.

    Raises SetupError if grading would be refused.
    """
    with scratch_folder(launcher) as base, scratch_folder(launcher) as other_room:
        (other_room / "file").touch()
        folder = RunFolder(config, autograded, {}, base)
        folder.require_secrets_kept()
        grants = [path for path, _ in RoomPlan.of(folder.config).grants()]
        with contextlib.closing(Session(folder.config, launcher, Frontend(), RunMode(guard=False))) as session:
            if not _can_open(session, os.devnull):
                raise SetupError("a kernel in the OS sandbox cannot run any code; run `ares doctor`")
            places = dict.fromkeys([*config.secret, *config.grading.originals])
            samples = {place: _sample(place, grants, base) for place in places}
            return {place: _can_open(session, file) for place, file in samples.items() if file}


def _sample(place: str, grants: list[str], own: Path) -> str | None:
    """Returns a file under `place` that is not deliberately opened by a more specific grant."""
    opened = [str(own), *(path for path in grants if path != place and covers(place, path))]
    return next((file for file in _files(place) if not any(covers(path, file) for path in opened)), None)


def _files(place: str) -> Iterator[str]:
    for top in glob.glob(glob.escape(place[:-1]) + "*") if place.endswith("*") else [place]:
        below = (os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names)
        for path in below if os.path.isdir(top) else [top]:
            if os.path.isfile(path) and not os.path.islink(path) and os.access(path, os.R_OK):
                yield path


def _can_open(session: Session, path: str) -> bool:
    """Returns whether the kernel can open the file. Nothing is read or written."""
    cells = (f"import os; os.close(os.open({path!r}, os.{flag}))" for flag in ("O_RDONLY", "O_WRONLY"))
    return any(not session.ask(Request("execute_request", {"code": code})).error for code in cells)
