"""The policy, the seal and the trusted modules, which are read once and passed to every kernel."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ares_kernel.assignment.seal import Seal, SealedCell, SealedNotebook, Solution, TrustedModule, digest
from ares_kernel.course import CONFIG_NAME
from ares_kernel.language import ENGLISH
from ares_kernel.policy import discovery, essentials
from ares_kernel.policy.matching import ResolvedRules, Rights, covers, resolve_path, source_folders
from ares_kernel.policy.model import CellPolicy, Policy
from ares_kernel.policy.package_data import PackageData
from ares_kernel.room.description import is_closed

_READ_ONLY_ACCESS = ("read", "execute")


def with_shared(rights: Rights, folder: str, places: Mapping[str, str]) -> Rights:
    """Makes a shared file readable at its real path if its name in `folder` is readable. It is never writable."""
    if not places:
        return rights
    files = []
    for path, access in (*rights.files, *_grants_at_real_paths(rights, folder, places)):
        if any(covers(place, path) for place in places.values()):
            access = tuple(word for word in access if word in _READ_ONLY_ACCESS)
        if access:
            files.append((path, access))
    return replace(rights, files=tuple(files), secret=(*rights.secret, *places.values()))


def _grants_at_real_paths(
    rights: Rights, folder: str, places: Mapping[str, str]
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Translates the grants for shared files, which are stored outside the folder that the grants refer to."""
    for grant in rights.allow.files:
        granted = os.path.normpath(os.path.join(folder, grant.path))
        for name, place in places.items():
            link = os.path.join(folder, name)
            if covers(granted, link) and not is_closed(link, granted, rights.secret):
                yield place, grant.access
            elif covers(link, granted):
                path = place + granted.removeprefix(link)
                if path == os.path.realpath(path) and not is_closed(path, place, rights.secret):
                    yield path, grant.access


@dataclass(frozen=True)
class GradingFiles:
    """The files that only a grading run has, apart from the visible tests of a release."""

    test_files: dict[str, str] = field(default_factory=dict)  # the sources that generated test cells run
    vault: str | None = None  # the folder that contains the private files
    originals: tuple[str, ...] = ()  # the paths of the private files in the course
    shared: dict[str, str] = field(default_factory=dict)  # the real path of each shared file or folder


@dataclass(frozen=True, kw_only=True)
class SandboxConfig:
    """Everything that a kernel starts with. It is read once, before any student code runs, and sent to each kernel."""

    folder: str
    home: str
    policy: Policy
    seal: Seal
    language: str = ENGLISH  # chosen when the policy is read, so kernels and workers ignore their own locale
    policy_file: str | None = None
    policy_digest: str | None = None
    needed_folder: str | None = None  # if there is no policy: the folder that the notebook was probably moved from
    modules: dict[str, TrustedModule] = field(default_factory=dict)
    grading: GradingFiles = field(default_factory=GradingFiles)
    private: tuple[str, ...] = ()  # further folders that never count as installed libraries
    secret: tuple[str, ...] = ()  # paths that stay inaccessible even under a wider grant
    refusal: str | None = None  # if set, the reason why no cell may run
    beside_examiner: bool = False  # if true, setup cells have only the student's rights in this process

    @cached_property
    def rules(self) -> dict[str | None, ResolvedRules]:
        return {name: self._resolved(part) for name, part in [(None, self.policy), *self.policy.policies.items()]}

    def _resolved(self, policy: CellPolicy) -> ResolvedRules:
        """Resolves one policy. Trusted code may read the private files, and the student's grants for them are void."""
        rules = ResolvedRules.resolve(policy, self.folder, self.home)
        private = self.private_files
        grants = [grant for grant in rules.student.files if not any(covers(path, grant[0]) for path in private)]
        student = replace(rules.student, files=tuple(grants), secret=(*self.secret, *private))
        files = (*rules.trusted.files, *((path, ("read",)) for path in private))
        trusted = replace(rules.trusted, files=files, secret=self.secret)
        student = with_shared(student, self.folder, self.grading.shared)
        trusted = with_shared(trusted, self.folder, self.grading.shared)
        return replace(rules, student=student, trusted=student if self.beside_examiner else trusted)

    @cached_property
    def private_files(self) -> list[str]:
        folder = self.grading.vault or self.folder
        paths = (resolve_path(name, folder, self.home) for name in self.policy.grading.private)
        return [*filter(None, paths), *self.grading.originals]

    @cached_property
    def sources(self) -> list[str]:
        return source_folders(self.policy, self.folder)

    @cached_property
    def sealed(self) -> dict[str, SealedCell]:
        return self.seal.cells()

    @property
    def has_trusted_code(self) -> bool:
        return bool(self.sealed or self.modules)

    @property
    def trusted_sources(self) -> list[str]:
        """The instructor's code that is not in cells."""
        return [*(module.source for module in self.modules.values()), *self.grading.test_files.values()]

    @property
    def private_folders(self) -> list[str]:
        return [self.folder, *self.private]

    @cached_property
    def essential_folders(self) -> list[str]:
        """The folders that are readable without a grant, except for any secret paths inside them."""
        libraries = essentials.library_folders([self.home, *self.private_folders, *self.secret])
        return essentials.outside_of(self.secret, [*essentials.readable(self.private_folders, self.home), *libraries])

    @cached_property
    def package_data(self) -> PackageData:
        return PackageData(self.essential_folders, self.rules[None].student.secret)

    def is_in_sources(self, path: str) -> bool:
        secret = self.rules[None].student.secret
        return any(covers(root, path) and not is_closed(path, root, secret) for root in self.sources)

    def shared_name(self, path: str) -> str | None:
        """Returns a shared file's name in the notebook's folder, given its real path or the link to it."""
        for name, place in self.grading.shared.items():
            link = os.path.join(self.folder, name)
            if covers(place, path):
                return name + path.removeprefix(place)
            if covers(link, path) and os.path.realpath(path) == place + path.removeprefix(link):
                return name + path.removeprefix(link)
        return None

    def trust_of(self, text: str) -> SealedCell | None:
        return self.sealed.get(digest(text))

    def all_rights(self, trusted: bool) -> list[Rights]:
        """Returns the rights under the default policy and under each named policy."""
        return [rules.trusted if trusted else rules.student for rules in self.rules.values()]

    def protected(self) -> set[str]:
        """Returns the files that determine the next kernel's policy and trusted code."""
        names = (*discovery.POLICY_NAMES, discovery.SEAL_NAME, CONFIG_NAME, "nbgrader_config.json")
        paths = [os.path.join(place, name) for place in discovery.searched_folders(Path(self.folder)) for name in names]
        if self.policy_file:
            paths += [self.policy_file, str(seal_path(Path(self.policy_file), Path(self.folder)))]
        paths += [module.path for module in self.modules.values()]
        paths += [os.path.join(self.folder, name) for name in self.policy.grading.private]
        return {*paths, *map(os.path.realpath, paths)}

    def changed(self, **fields: Any) -> "SandboxConfig":
        return replace(self, **fields)

    def for_grading(self, **fields: Any) -> "SandboxConfig":
        return self.changed(grading=replace(self.grading, **fields))

    def with_isolation(self, isolated: bool) -> "SandboxConfig":
        return self.changed(policy=replace(self.policy, trusted=replace(self.policy.trusted, isolated=isolated)))

    def __getstate__(self) -> dict[str, object]:
        """Omits the cached properties, which may differ in another process."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def only_notebook(self, name: str) -> "SandboxConfig":
        """Restricts the seal to one notebook, so that a name in one solution does not unpin that name in another."""
        return self.changed(seal=Seal(version=1, notebooks={name: self.seal.notebooks[name]}))

    def for_student(self) -> "SandboxConfig":
        """Returns the config for a student's process.

        It omits the digests, which could be used to guess a hidden test, and the source of isolated code.
        """
        cells = {str(number): cell for number, cell in enumerate(self.sealed.values())}
        notebook = SealedNotebook(cells=cells, solution=Solution(names=tuple(self.seal.solution("names"))))
        config = self.changed(seal=Seal(version=1, notebooks={"": notebook}, checks=self.seal.checks))
        if not self.policy.is_isolated:
            return config
        modules = {name: TrustedModule(path=module.path, source="") for name, module in self.modules.items()}
        return config.changed(modules=modules, beside_examiner=True).for_grading(test_files={})


def seal_path(policy_file: Path | None, folder: Path) -> Path:
    return (policy_file.parent if policy_file else folder) / discovery.SEAL_NAME
