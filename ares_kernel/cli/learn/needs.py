"""Collects the grants that a solution needs, and reduces them to a minimal set."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath

_ACCESS = ("read", "overwrite", "create", "delete", "connect", "send", "receive")
_MAX_FILES_BY_NAME = 8  # in one folder; with more, the folder is granted


@dataclass(frozen=True)
class GrantTarget:
    """The resource that one grant applies to."""

    domain: str
    name: str  # a path, a host, a program, a class of threads, a module or a variable
    port: int = 0
    args: tuple[str, ...] | str = ()

    def folders(self) -> list["GrantTarget"]:
        """Returns the folders that contain this file, nearest first."""
        parents = PurePath(self.name).parents if self.domain == "files" else ()
        return [GrantTarget("files", parent.as_posix()) for parent in parents]


@dataclass
class GrantUse:
    """How a target was used."""

    cell: str  # the first cell that needed it
    access: set[str] = field(default_factory=set)
    count: int = 0  # the number of threads


class Needs:
    """The resources that either student code or trusted code has used under one policy."""

    def __init__(self) -> None:
        self._uses: dict[GrantTarget, GrantUse] = {}
        self.generated: set[str] = set()  # new files and folders whose names may differ in the next run

    @property
    def imports(self) -> tuple[str, ...]:
        return tuple(target.name for target in self._uses if target.domain == "imports")

    def add(self, domain: str, grant: object, cell: str) -> None:
        """Records a policy entry. It is validated later, because merging may still remove it."""
        if not isinstance(grant, dict):
            self._use(GrantTarget(domain, str(grant)), cell)
        elif domain == "files":
            self._use(GrantTarget(domain, PurePath(grant["path"]).as_posix()), cell).access.update(grant["access"])
        elif domain == "network":
            self._use(GrantTarget(domain, grant["host"], port=grant["port"]), cell).access.update(grant["access"])
        elif domain == "commands":
            args = "any" if grant["args"] == "any" else tuple(grant["args"])
            self._use(GrantTarget(domain, grant["run"], args=args), cell)
        else:
            use = self._use(GrantTarget(domain, grant["class"]), cell)
            use.count = max(use.count, grant["count"])

    def _use(self, target: GrantTarget, cell: str) -> GrantUse:
        return self._uses.setdefault(target, GrantUse(cell))

    def _access(self, target: GrantTarget) -> set[str]:
        return self._uses[target].access if target in self._uses else set()

    def merge_files(self, *folders: str) -> None:
        """Grants a folder in place of its files, where the solution made it, uses many of them or generates names."""
        files = {target: PurePath(target.name) for target in self._uses if target.domain == "files"}
        for target, path in files.items():
            access = self._uses[target].access
            if access & {"create", "overwrite"} and any(os.path.isfile(os.path.join(top, path)) for top in folders):
                access |= {"create", "overwrite"}  # a first run creates it, and a second one overwrites it
        per_folder = Counter(path.parent for path in files.values() if not path.is_absolute())
        for target, path in files.items():
            above = target.folders()
            made = [each for each in above if "create" in self._access(each)]
            if made:
                self._merge(target, into=made[-1])
            elif above and per_folder[path.parent] > _MAX_FILES_BY_NAME:
                self._merge(target, into=above[0])
        for target in [target for target in files if target in self._uses and target.name in self.generated]:
            self._merge(target, into=target.folders()[0])

    def _merge(self, target: GrantTarget, into: GrantTarget) -> None:
        use = self._uses.pop(target)
        self._use(into, use.cell).access.update(use.access)

    def subtract(self, other: "Needs") -> None:
        """Drops the access that a grant on a parent folder, or a grant in `other`, already gives."""
        for target, use in list(self._uses.items()):
            theirs = other._uses.get(target)
            if target.domain == "threads":  # the student's count and the trusted count add up
                use.count -= theirs.count if theirs else 0
                is_needed = use.count > 0
            elif target.domain in ("files", "network"):
                use.access -= other._access(target)
                for folder in target.folders():
                    use.access -= other._access(folder) | self._access(folder)
                is_needed = bool(use.access)
            else:
                is_needed = theirs is None
            if not is_needed:
                del self._uses[target]

    def grants(self) -> Iterator[tuple[str, object, str]]:
        """Yields the domain, the policy entry, and the first cell that needed it."""
        for target, use in self._uses.items():
            yield target.domain, _entry(target, use), use.cell


def _entry(target: GrantTarget, use: GrantUse) -> object:
    access = [word for word in _ACCESS if word in use.access]
    if target.domain == "files":
        return {"path": target.name, "access": access}
    if target.domain == "network":
        return {"host": target.name, "port": target.port, "access": access}
    if target.domain == "commands":
        return {"run": target.name, "args": "any" if target.args == "any" else list(target.args)}
    if target.domain == "threads":
        return {"class": target.name, "count": use.count}
    return target.name
