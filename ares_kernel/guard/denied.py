"""Marks new code as the student's, and blocks what student code may never do, regardless of the policy."""

import contextlib
import os
import signal
import sys
from collections.abc import Collection
from types import CodeType, FrameType, FunctionType

import psutil

from ares_kernel.guard.commands.guard import Argv, Commands, Environment
from ares_kernel.guard.inventory import PathOrDescriptor
from ares_kernel.guard.judge import HOUSEKEEPING, Judge, is_ares, is_importing, is_standard
from ares_kernel.language import _
from ares_kernel.policy.essentials import ESSENTIALS
from ares_kernel.policy.matching import covers_name
from ares_kernel.trust.attribution import Kind, is_a, kind_of, mark, module_of, responsible
from ares_kernel.violations import wording

_IMPORT_SYSTEM = ("_frozen_importlib", "importlib._bootstrap", "zipimport")
_HARMLESS_SIGNALS = {getattr(signal, name, 0) for name in ("SIGINT", "SIGCHLD", "SIGCONT", "SIGWINCH", "SIGURG")} | {0}


class NewCode:
    """Marks code when it is first executed or made into a function, and protects trusted functions from changes."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge

    def on_code(self, code: object) -> None:
        if type(code) is CodeType and kind_of(code) is None and (kind := self._kind(code, sys._getframe(2))):
            mark(code, kind)
            self._judge.modules.note_new_code(code, module_of(sys._getframe(2)))

    def _kind(self, code: CodeType, caller: FrameType) -> Kind | None:
        """Classifies new code. None means library code, which has no rights of its own."""
        if kind_of(caller.f_code) is Kind.STUDENT:
            return Kind.STUDENT
        if kind_of(caller.f_code) is None and module_of(caller).startswith(_IMPORT_SYSTEM):
            return None if self._is_installed_module(code, caller) else Kind.STUDENT
        blame = responsible(caller)
        modules = [module_of(frame) for frame in blame.libraries]
        if any(name.startswith(_IMPORT_SYSTEM) for name in modules):
            return None  # a library created this code while it was being imported
        if blame.origin.trusted and "doctest" not in modules:  # the student wrote the doctest
            return None
        by_library = kind_of(caller.f_code) or not (is_standard(caller) or module_of(caller).startswith("IPython."))
        return Kind.GENERATED if by_library and not is_ares(caller) else Kind.STUDENT

    def _is_installed_module(self, code: CodeType, caller: FrameType) -> bool:
        frame = caller.f_back if caller.f_code.co_name == "_call_with_frames_removed" else caller
        if frame is None or not module_of(frame).startswith(_IMPORT_SYSTEM):
            return False
        if "self" not in frame.f_code.co_varnames:
            return code.co_filename.startswith("<frozen ")
        loader = frame.f_locals["self"]
        return _is_plain_loader(loader) and self._judge.modules.is_installed(os.path.realpath(code.co_filename))

    def on_set_attribute(self, owner: object, name: str, value: object = None) -> None:
        if type(owner) is not FunctionType or name not in ("__code__", "__defaults__", "__kwdefaults__"):
            return
        is_trusted = kind_of(owner.__code__) in (Kind.TRUSTED, Kind.CALLBACK)
        if is_trusted or (owner.__globals__.get("__name__", "").startswith("ares_kernel.") and not _is_ares_caller()):
            summary = _("changing the function {name}").format(name=owner.__qualname__)
            self._judge.forbid(wording.never("denied", "change", summary))
        if name != "__code__" or type(value) is not CodeType:
            return
        if kind_of(value) is None and (kind := self._kind(value, sys._getframe(2))):
            mark(value, kind)


def _is_plain_loader(loader: object) -> bool:
    """Returns whether the loader's class is defined outside the notebook and none of its methods was replaced."""
    kind = type(loader)
    home = sys.modules.get(kind.__module__)
    if kind.__module__ == "__main__" or getattr(home, kind.__name__, None) is not kind:
        return False
    return not any(map(callable, vars(loader).values()))


def _is_ares_caller() -> bool:
    """Returns whether Ares raised the event. A handler must call this directly, because it counts stack frames."""
    caller = sys._getframe(3)
    return is_ares(caller) and kind_of(caller.f_code) is None


class Denied:
    """Blocks native code, signals to other processes, ending the kernel and modifying Ares, on the calling thread."""

    def __init__(self, judge: Judge, commands: Commands) -> None:
        self._judge = judge
        self._commands = commands
        self._kernel_pid = os.getpid()

    def _forbid(self, action: str, summary: str) -> None:
        self._judge.forbid(wording.never("denied", action, summary))

    def on_native(self, *_rest: object, **_options: object) -> None:
        blame = responsible()
        for frame in blame.libraries:
            if frame.f_code.co_name == "<module>" and is_standard(frame):
                return
            if not is_standard(frame) and not covers_name(ESSENTIALS["native_relays"], module_of(frame)):
                return  # an installed package can run its own native code anyway
        if not is_importing(blame):
            summary = _("calling native code through ctypes or the like")
            self._judge.forbid(wording.never("denied", "native", summary), HOUSEKEEPING["native"])

    def on_load_extension(self, connection: object, value: object) -> None:
        if value:
            self.on_native()

    def on_exit(self, *_rest: object, **_options: object) -> None:
        if os.getpid() == self._kernel_pid:  # a forked worker may end itself
            self._forbid("exit", _("ending the kernel's process"))

    def on_exec(self, path: PathOrDescriptor, argv: Argv, env: Environment) -> None:
        self.on_exit()
        if is_a(path, int):
            raise TypeError("a program that is given as a file descriptor cannot be checked")  # the hook then blocks it
        if os.path.exists(path):  # execvp tries each folder on PATH in turn
            self._commands.on_spawn(path, argv, env)

    def on_own_signal(self, number: int) -> None:
        if number not in _HARMLESS_SIGNALS and signal.getsignal(number) in (signal.SIG_DFL, None):
            self.on_exit()

    def on_kill(self, pid: int, number: int) -> None:
        if pid == os.getpid():
            self.on_own_signal(number)
            return
        with contextlib.suppress(psutil.NoSuchProcess):
            if pid <= 0 or os.getpid() not in [parent.pid for parent in psutil.Process(pid).parents()]:
                summary = _("sending a signal to process {pid}, which this notebook did not start").format(pid=pid)
                self._forbid("signal", summary)

    def on_kill_group(self, group: int, number: int) -> None:
        self.on_kill(0 if group == os.getpgrp() else group, number)

    def on_kill_thread(self, thread: int, number: int) -> None:
        self.on_own_signal(number)

    def on_pidfd_signal(self, *_rest: object) -> None:
        self._forbid("signal", _("sending a signal through a process descriptor"))

    def on_prlimit(self, pid: int, resource: int, limits: object) -> None:
        if pid not in (0, os.getpid()):
            self._forbid("signal", _("changing the limits of process {pid}").format(pid=pid))

    def on_change_interpreter(self, *_rest: object, **_options: object) -> None:
        if not is_importing(responsible()):
            self._forbid("change", _("adding an audit hook or an interpreter"))

    def on_trace_others(self, *_rest: object) -> None:
        self._forbid("change", _("changing the tracing of other threads"))

    def shield(self, *owners: object, label: str = "", names: Collection[str] | None = None) -> None:
        """Stops student code from changing attributes in `names` (default: all) of `owners`, which share a class."""
        base = type(owners[0])

        def check(this: object, name: str, value: object = None) -> None:
            qualified = f"{label or getattr(this, '__name__', '')}.{name}"
            is_submodule = value is not None and value is sys.modules.get(qualified)
            if (names is None or name in names or name == "__class__") and not is_submodule:
                self._forbid("change", _("changing {name}").format(name=qualified))

        def __setattr__(this: object, name: str, value: object) -> None:
            check(this, name, value)
            base.__setattr__(this, name, value)

        def __delattr__(this: object, name: str) -> None:
            check(this, name)
            base.__delattr__(this, name)

        members = {"__setattr__": __setattr__, "__delattr__": __delattr__, "__module__": base.__module__}
        shielded = type(base.__name__, (base,), members)
        for owner in owners:
            owner.__class__ = shielded
