"""The scratch folder that a submission runs in."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.reserved_files import reserved_files
from ares_kernel.assignment.room_plan import RoomPlan
from ares_kernel.grading.files import Files, SharedFiles, merged, regular_files, write_files
from ares_kernel.policy.discovery import machine_places
from ares_kernel.room.file_rules import exposed_secrets
from ares_kernel.room.lifecycle import scratch_folders
from ares_kernel.room.lifecycle.scratch_folders import SCRATCH_PREFIX
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.util.errors import SetupError


def check_secrets_kept(config: SandboxConfig, place: str) -> None:
    """Raises SetupError before grading starts if the policy would make every job fail its check of secret paths."""
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX) as base:
        RunFolder(config, place, {}, Path(base).resolve()).require_secrets_kept()


class RunFolder:
    """The folder of one run, on the worker.

    It is as deep under `base` as `place` is under the root, so that a relative grant can point outside it.
    """

    def __init__(
        self, config: SandboxConfig, place: str, files: Files, base: Path, shared: SharedFiles | None = None
    ) -> None:
        self.path = base / "run" / Path(*Path(place).parts[1:])
        self.notes: dict[str, None] = {}
        self._vault = base / "private"
        self._shared = {name: file.path for name, file in (shared or {}).items()}
        self._withheld: Files = {}
        self._as_filled: dict[str, tuple[int, int]] = {}
        inside = {name: m for name, m in config.modules.items() if Path(m.path).is_relative_to(config.folder)}
        names = {name: Path(module.path).relative_to(config.folder).as_posix() for name, module in inside.items()}
        moved = {name: replace(m, path=str(self.path / names[name])) for name, m in inside.items()}
        self.config = config.changed(
            folder=str(self.path),
            modules=config.modules | moved,
            secret=(*config.secret, *machine_places()),  # a cluster worker has its own secret paths
        ).for_grading(vault=str(self._vault))
        examiners = names.values() if config.policy.is_isolated else ()
        is_private = config.policy.grading.is_private
        self.files = {name: file for name, file in files.items() if not is_private(name) and name not in examiners}
        write_files({name: file for name, file in files.items() if is_private(name)}, self._vault)
        self.path.mkdir(parents=True)
        self._link_outside_grants(Path(place), base / "run")

    def require_secrets_kept(self) -> None:
        for plan in (RoomPlan.of(self.config), RoomPlan.of(self.config, examiner=self.config.policy.is_isolated)):
            for folder, place in exposed_secrets(plan.description):
                raise SetupError(
                    f"{self.config.policy_file}: a grant lets code create or delete files in {folder},"
                    f" so the OS sandbox cannot protect {place}; grant a folder that does not contain it"
                )

    def _link_outside_grants(self, place: Path, base: Path) -> None:
        """Adds links so that a grant such as ../../../data reaches the course's folder, as in plain nbgrader."""
        policy = self.config.policy
        allows = [allow for part in (policy, *policy.policies.values()) for allow in (part.allow, part.trusted.allow)]
        for grant in (grant for allow in allows for grant in allow.files if not os.path.isabs(grant.path)):
            link = Path(os.path.normpath(self.path / grant.path))
            real = Path(os.path.normpath(place / grant.path))
            if not link.is_relative_to(base):
                raise SetupError(f"the grant on {grant.path} points above the root of the file system")
            if not link.is_relative_to(self.path) and real.exists() and not os.path.lexists(link):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(real)

    def fill(self, running: str = "") -> None:
        """Fills the folder with the run's files, except for `running`, the notebook that is about to run."""
        scratch_folders.remove(str(self.path))
        self._withheld = {name: file for name, file in self.files.items() if name == running}
        # The OS sandbox checks the target of a link, so only the examiner can follow these links.
        links = {name: self._vault / name for name in self.config.policy.grading.private}
        links = {name: target for name, target in links.items() if target.exists()}
        links |= self._shared  # one link per file, so that a notebook can write next to them
        files = merged(self.files, links)
        write_files({name: file for name, file in files.items() if name not in links and name != running}, self.path)
        for name, target in sorted(links.items()):
            if not os.path.lexists(link := self.path / name):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(target)
        for file, message in list(reserved_files(self.config)):
            self.notes[f"skipped: {message.removeprefix(f'{self.path}{os.sep}').removesuffix('; rename it')}"] = None
            file.unlink()
        self._as_filled = self._stamps()

    def _stamps(self) -> dict[str, tuple[int, int]]:
        files = regular_files(self.path, skip=self._shared)[0]
        return {name: ((found := path.stat()).st_mtime_ns, found.st_size) for name, path in files.items()}

    def set_aside(self, aside: Path) -> list[str]:
        """Keeps this notebook's files as the starting point for the next one. Returns the names that it wrote."""
        # A cell can leave a folder in any state.
        with suppress_and_log((OSError, SetupError), "The files in %s could not be kept", self.path):
            written = [name for name, stamp in self._stamps().items() if self._as_filled.get(name) != stamp]
            self.path.rename(aside)
            left = regular_files(aside, skip=self._shared)[0]
            self.files = {name: path for name, path in left.items() if os.access(path, os.R_OK)}
            self.files = merged(self.files, self._withheld)
            return written
        self.notes["the files that the notebook wrote could not be kept"] = None
        return []
