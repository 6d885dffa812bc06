"""The state that is sent with each message, so that a test and the student's code seem to share one process.

An update has the changed names and random streams. A call also has the test's patches, folder and warning filters.
"""

import ast
import contextlib
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import NamedTuple, Self

from ares_kernel.examiner.codec.packing import as_pairs, as_tuple, exactly
from ares_kernel.examiner.codec.standard_types import Parts
from ares_kernel.examiner.proxies.objects import find
from ares_kernel.trust.pristine import PRISTINE

_ALWAYS = (("sys", "stdout"), ("sys", "stderr"), ("sys", "stdin"), ("builtins", "input"), ("builtins", "print"))
_DELETED = NotImplemented
_ERRORS = ("error", None, Warning, None, 0)  # the filter that turns warnings into errors
_PATCHERS = ("patch", "object", "setattr")


class Environment(NamedTuple):
    """A test's temporary changes. The examiner collects them, and the student's process applies them for one call."""

    patches: tuple[tuple[str, str, object], ...]  # the module, the name, and the test's value
    folder: str | None
    records_warnings: bool

    @classmethod
    def decode(cls, parts: Parts) -> Self:
        entries, folder, records_warnings = parts
        patches = [(str(module), str(name), value) for module, name, value in map(as_tuple, as_tuple(entries))]
        return cls(tuple(patches), None if folder is None else exactly(str, folder), exactly(bool, records_warnings))

    @contextlib.contextmanager
    def applied(self, caught: list[object]) -> Iterator[None]:
        """Applies the environment within the block, and adds the recorded warnings to `caught`."""
        with contextlib.ExitStack() as undo:
            for module, name, value in self.patches:
                members = getattr(sys.modules.get(module), "__dict__", {})
                if name in members and members[name] is not value:  # another thread's call may have applied it
                    undo.callback(members.__setitem__, name, members.pop(name))
                    if value is not _DELETED:
                        members[name] = value
            if self.folder:
                undo.enter_context(contextlib.chdir(self.folder))
            if self.records_warnings:
                records = undo.enter_context(warnings.catch_warnings(record=True, action="always"))
                undo.callback(lambda: caught.extend(record.message for record in records))
            yield


def _patched_attributes(tree: ast.AST) -> Iterator[str]:
    """Yields the attributes that the code assigns, deletes, or names in a string, as in patch("time.sleep")."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            yield node.attr
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in _PATCHERS:
            texts = [arg.value for arg in node.args[:2] if isinstance(arg, ast.Constant) and isinstance(arg.value, str)]
            yield from (text.rpartition(".")[2] for text in texts)


class EnvironmentTracker:
    """In the examiner, finds what the running test has changed since it began."""

    def __init__(self) -> None:
        self._words: set[str] = set()
        self.begin()

    def expect(self, tree: ast.AST) -> None:
        """Records which attributes the code may patch. Call this before the code runs."""
        self._words.update(_patched_attributes(tree))
        PRISTINE.is_needed = bool(self._words)
        PRISTINE.remember_new()

    def begin(self) -> None:
        self._folder = os.getcwd()
        self._shows_warnings = vars(warnings).get("_showwarnmsg_impl")
        self._before = {place: find(*place) for place in _ALWAYS}
        self._module_count = 0

    def changes(self) -> Environment | None:
        if self._words and self._module_count != len(sys.modules):
            self._module_count = len(sys.modules)
            PRISTINE.remember_new()
            self._before = dict(PRISTINE.fixtures_named(self._words)) | self._before
        patches = [
            (module, name, now)
            for (module, name), before in self._before.items()
            if module in sys.modules and (now := vars(sys.modules[module]).get(name, _DELETED)) is not before
        ]
        is_recording = vars(warnings).get("_showwarnmsg_impl") is not self._shows_warnings
        records_warnings = is_recording or _ERRORS in warnings.filters[:1]
        folder = os.getcwd()
        if patches or folder != self._folder or records_warnings:
            return Environment(tuple(patches), None if folder == self._folder else folder, records_warnings)
        return None


ABSENT = object()  # the value of a name that is not bound
RESTORED = object()  # a patch has ended, so the name gets back the value that it had before the test


def bind(namespace: MutableMapping[str, object], name: str, value: object) -> None:
    if value is ABSENT:
        namespace.pop(name, None)
    else:
        namespace[name] = value


class Update(NamedTuple):
    """The changes that one side reports. The shape is checked on arrival, but each `object` is untrusted."""

    names: Mapping[str, object]
    generators: Parts  # the shared random streams that have advanced
    environment: Parts = ()  # the fields of an `Environment`, which only the student's side reads
    changed_copies: Sequence[tuple[int, object]] = ()  # the student's, each with the handle of the examiner's original
    warnings: Parts = ()  # those that the student's code has issued

    def encode(self) -> Parts | None:
        """Returns None if nothing has changed. An empty part also becomes None, which is faster to send."""
        if not any(self):
            return None
        names = [
            (name,) if value is ABSENT else (name, None, None) if value is RESTORED else (name, value)
            for name, value in self.names.items()
        ]
        parts = (names, self.generators, self.environment, self.changed_copies, self.warnings)
        return tuple(tuple(part) or None for part in parts)

    @classmethod
    def decode(cls, parts: Parts) -> Self:
        entries, generators, environment, copies, warnings = (() if part is None else as_tuple(part) for part in parts)
        names = {exactly(str, name): (ABSENT, *rest[:1], RESTORED)[len(rest)] for name, *rest in map(as_tuple, entries)}
        changed = [(exactly(int, handle), proxy) for handle, proxy in as_pairs(copies)]
        return cls(names, generators, environment, changed, warnings)
