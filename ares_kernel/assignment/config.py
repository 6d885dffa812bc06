"""The policy, the seal and the trusted modules: read once, and handed to every kernel that follows."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ares_kernel.assignment.seal import Seal, SealedCell, SealedNotebook, Solution, digest
from ares_kernel.assignment.trusted_modules import TrustedModule, source_folders
from ares_kernel.language import ENGLISH
from ares_kernel.policy import discovery, essentials
from ares_kernel.policy.course import CONFIG_NAME
from ares_kernel.policy.matching import ResolvedRules, Rights, covers, resolve_path
from ares_kernel.policy.model import Policy
from ares_kernel.policy.secret_places import is_closed

# What the grants mean for shared files, which lie outside the folder that the grants speak of.

_HARMLESS = ("read", "execute")


def with_shared(rights: Rights, folder: str, places: Mapping[str, str]) -> Rights:
    """A file may be read where it lies if its name in `folder` may be read. No grant lets it be changed."""
    if not places:
        return rights
    files = []
    for path, access in (*rights.files, *_followed(rights, folder, places)):
        if any(covers(place, path) for place in places.values()):
            access = tuple(word for word in access if word in _HARMLESS)
        if access:
            files.append((path, access))
    return replace(rights, files=tuple(files), secret=(*rights.secret, *places.values()))


def _followed(rights: Rights, folder: str, places: Mapping[str, str]) -> Iterator[tuple[str, tuple[str, ...]]]:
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


@dataclass(frozen=True, kw_only=True)
class SandboxConfig:
    """All that a kernel is started with. It is read once, before any student code runs, and sent to each kernel."""

    folder: str
    home: str
    policy: Policy
    seal: Seal
    language: str = ENGLISH  # decided where the policy is read, so no kernel or worker asks its own locale
    policy_file: str | None = None
    policy_digest: str | None = None
    needed_folder: str | None = None  # with no policy: where the notebook seems to have been moved from
    modules: dict[str, TrustedModule] = field(default_factory=dict)
    private: tuple[str, ...] = ()  # further folders that never count as installed libraries
    secret: tuple[str, ...] = ()  # places that stay closed under a wider grant
    vault: str | None = None  # in grading, the folder that holds the private files
    originals: tuple[str, ...] = ()  # and where the course has them
    shared: dict[str, str] = field(default_factory=dict)  # in grading, where each shared file or folder really is
    refusal: str | None = None  # why no cell may run
    beside_examiner: bool = False  # so set-up cells have only the student's rights in this process

    @cached_property
    def rules(self) -> dict[str | None, ResolvedRules]:
        names: list[str | None] = [None, *self.policy.policies]
        return {
            name: self._with_secrets(ResolvedRules.resolve(self.policy.named(name), self.folder, self.home))
            for name in names
        }

    def _with_secrets(self, rules: ResolvedRules) -> ResolvedRules:
        """Trusted code may read the private files, and no grant opens them to the student."""
        private = self.private_files
        grants = [grant for grant in rules.student.files if not any(covers(path, grant[0]) for path in private)]
        student = replace(rules.student, files=tuple(grants), secret=(*self.secret, *private))
        files = (*rules.trusted.files, *((path, ("read",)) for path in private))
        trusted = replace(rules.trusted, files=files, secret=self.secret)
        student = with_shared(student, self.folder, self.shared)
        trusted = with_shared(trusted, self.folder, self.shared)
        return replace(rules, student=student, trusted=student if self.beside_examiner else trusted)

    @cached_property
    def private_files(self) -> list[str]:
        paths = (resolve_path(name, self.vault or self.folder, self.home) for name in self.policy.grading.private)
        return [*filter(None, paths), *self.originals]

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
    def private_folders(self) -> list[str]:
        return [self.folder, *self.private]

    @cached_property
    def essential_folders(self) -> list[str]:
        """What is readable with no grant, apart from the secret places below."""
        libraries = essentials.library_folders([self.home, *self.private_folders, *self.secret])
        return essentials.outside_of(self.secret, [*essentials.readable(self.private_folders, self.home), *libraries])

    def is_in_sources(self, path: str) -> bool:
        secret = self.rules[None].student.secret
        return any(covers(root, path) and not is_closed(path, root, secret) for root in self.sources)

    def shared_name(self, path: str) -> str | None:
        """The name in the notebook's folder of a shared file, given its real path or the link to it."""
        for name, place in self.shared.items():
            link = os.path.join(self.folder, name)
            if covers(place, path):
                return name + path.removeprefix(place)
            if covers(link, path) and os.path.realpath(path) == place + path.removeprefix(link):
                return name + path.removeprefix(link)
        return None

    def trust_of(self, text: str) -> SealedCell | None:
        return self.sealed.get(digest(text))

    def all_rights(self, trusted: bool) -> list[Rights]:
        """Every grant that can come into force."""
        return [rules.trusted if trusted else rules.student for rules in self.rules.values()]

    def protected(self) -> set[str]:
        """Files that would change the policy or the trust of the next kernel."""
        names = (*discovery.POLICY_NAMES, discovery.SEAL_NAME, CONFIG_NAME, "nbgrader_config.json")
        paths = [os.path.join(place, name) for place in discovery.searched_folders(Path(self.folder)) for name in names]
        if self.policy_file:
            paths += [self.policy_file, str(seal_path(Path(self.policy_file), Path(self.folder)))]
        paths += [module.path for module in self.modules.values()]
        paths += [os.path.join(self.folder, name) for name in self.policy.grading.private]
        return {*paths, *map(os.path.realpath, paths)}

    def changed(self, **fields: Any) -> "SandboxConfig":
        return replace(self, **fields)

    def with_isolation(self, isolated: bool) -> "SandboxConfig":
        return self.changed(policy=replace(self.policy, trusted=replace(self.policy.trusted, isolated=isolated)))

    def __getstate__(self) -> dict[str, object]:
        """Leaves out the cached properties, which may differ in another process."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def only_notebook(self, name: str) -> "SandboxConfig":
        """What one notebook's solution defines must not unpin a name in another."""
        return self.changed(seal=Seal(version=1, notebooks={name: self.seal.notebooks[name]}))

    def for_student(self) -> "SandboxConfig":
        """What a student's process may know: no digest to guess a hidden test from, and no isolated module's source."""
        cells = {str(number): cell for number, cell in enumerate(self.sealed.values())}
        notebook = SealedNotebook(cells=cells, solution=Solution(names=tuple(self.seal.solution("names"))))
        config = self.changed(seal=Seal(version=1, notebooks={"": notebook}))
        if not self.policy.is_isolated:
            return config
        modules = {name: TrustedModule(path=module.path, source="") for name, module in self.modules.items()}
        return config.changed(modules=modules, beside_examiner=True)


def seal_path(policy_file: Path | None, folder: Path) -> Path:
    return (policy_file.parent if policy_file else folder) / discovery.SEAL_NAME
