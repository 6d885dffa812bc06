"""Checks imports (the `imports` domain). Only the student's imports are checked, not those of permitted packages."""

import dis
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from types import FrameType, ModuleType

from ares_kernel.guard.inventory import as_text
from ares_kernel.guard.judge import Judge
from ares_kernel.language import _
from ares_kernel.policy.matching import Rights, covers_name
from ares_kernel.trust.attribution import Kind, kind_of, module_of, responsible
from ares_kernel.trust.loading import Modules
from ares_kernel.violations import wording
from ares_kernel.violations.record import Violation

_IMPORT_NAME = dis.opmap["IMPORT_NAME"]
# Modules that import on behalf of their caller.
_RELAYS = ("importlib", "pkgutil", "runpy", "IPython.core.extensions", "ares_kernel.guard")
# Loading one of these again would create a copy without the guard's wrappers.
_WRAPPED = (os.name, "_thread", "_posixsubprocess", "_sqlite3", "_signal")


def may_import(rights: Rights, modules: Modules, trusted: Sequence[str], name: str, members: Sequence[str]) -> bool:
    """Returns whether an import is allowed. `members` are the names after `from name import`, possibly submodules."""
    if rights.may_import(name) or (members and all(rights.may_import(f"{name}.{member}") for member in members)):
        return True
    if any(covers_name([name], module) for module in trusted) or modules.is_own(name) or name in modules.injected:
        return True
    return modules.locate(name.partition(".")[0]) is None  # not installed, so let Python raise its usual error


def blocked_import(name: str) -> Violation:
    package = name.partition(".")[0]
    return wording.blocked("stdlib" if package in sys.stdlib_module_names else "imports", "import", name, package)


class Imports:
    """Checks each import by student code on the importing thread, and reports when new modules have been loaded."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._always_allowed: set[str] = set()  # a cache, since an import in a function is checked on every call
        self._depth = threading.local()
        self._module_count = len(sys.modules)

    def check(self, name: str, members: Sequence[str] = ()) -> None:
        modules = self._judge.modules
        trusted = self._judge.config.policy.trusted.modules
        if all(rights.may_import(name) for rights in self._judge.config.all_rights(trusted=False)):
            self._always_allowed.add(name)
        self._judge.require(
            lambda rights: may_import(rights, modules, trusted, name, members), lambda: blocked_import(name)
        )

    def import_function(self, call: Callable[..., ModuleType]) -> Callable[..., ModuleType]:
        def __import__(
            name: str,
            globals: Mapping[str, str | None] | None = None,
            locals: object = None,
            fromlist: Sequence[str] | None = (),
            level: int = 0,
        ) -> ModuleType:
            frame = sys._getframe(1)
            is_judged = (level or type(name) is not str or name not in self._always_allowed) and _is_students(frame)
            if is_judged and not _is_from_native_code(frame, globals, locals, fromlist):
                package = (globals or {}).get("__package__") if level else None
                if package or not level:
                    whole = importlib.util.resolve_name("." * level + as_text(name), package)
                    self.check(whole, tuple(map(as_text, fromlist or ())))
            if not fromlist and name in sys.modules and len(sys.modules) == self._module_count:
                return call(name, globals, locals, fromlist, level)
            depth = getattr(self._depth, "value", 0) + 1
            self._depth.value = depth
            try:
                return call(name, globals, locals, fromlist, level)
            finally:
                self._depth.value = depth - 1
                if depth == 1:
                    self._note_new_modules()

        # `warnings` skips frames with this file name, so a library's warning still points at the importing line.
        __import__.__code__ = __import__.__code__.replace(co_filename="<ares_kernel importlib._bootstrap>")
        return __import__

    def _note_new_modules(self) -> None:
        if len(sys.modules) != self._module_count:
            self._module_count = len(sys.modules)
            self._judge.after_import()

    def around_import_module(self, call: Callable[..., object], name: str, package: str | None = None) -> object:
        self._check_relayed(importlib.util.resolve_name(as_text(name), package))
        module = call(name, package)
        if not getattr(self._depth, "value", 0):
            self._note_new_modules()
        return module

    def on_import_by_name(self, name: str, *_rest: object, **_options: object) -> None:
        self._check_relayed(as_text(name))

    def on_run_module(self, mod_name: str, *_rest: object, **_options: object) -> None:
        self._check_relayed(as_text(mod_name))

    def _check_relayed(self, name: str) -> None:
        blame = responsible()
        asked_by_student = blame.frame is not None and _is_students(blame.frame)
        callers = [module_of(frame) for frame in blame.libraries]
        by_magic = "IPython.core.extensions" in callers and not any("_bootstrap" in caller for caller in callers)
        if asked_by_student and (by_magic or all(covers_name(_RELAYS, caller) for caller in callers)):
            self.check(name)

    def on_import(self, name: str, filename: str | None, *_rest: object) -> None:
        if name in _WRAPPED:
            self._judge.forbid(wording.never("denied", "change", _("loading {name} a second time").format(name=name)))
        if filename is not None and not self._judge.modules.is_installed(os.path.realpath(filename)):
            summary = _("loading native code from {path}").format(path=filename)
            self._judge.forbid(wording.never("denied", "native", summary))


def _is_students(frame: FrameType) -> bool:
    return kind_of(frame.f_code) is Kind.STUDENT


def _is_from_native_code(frame: FrameType, globals: object, locals: object, fromlist: object) -> bool:
    """Detects an import by a C function, as in NumPy. Such an import appears to come from the caller's frame."""
    by_statement = frame.f_code.co_code[frame.f_lasti] == _IMPORT_NAME
    return not by_statement and globals is locals is frame.f_globals and fromlist in ([], ())
