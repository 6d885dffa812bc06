"""Marks code as the student's when it is first executed or made into a function."""

import os
import sys
from types import CodeType, FrameType, FunctionType

from ares_kernel.guard.judge import Judge, is_ares, is_standard
from ares_kernel.language import _
from ares_kernel.trust.attribution import Kind, kind_of, mark, module_of, responsible
from ares_kernel.violations import wording

_IMPORT_SYSTEM = ("_frozen_importlib", "importlib._bootstrap", "zipimport")


class NewCode:
    """Marks code for attribution and protects trusted functions from changes, on the thread that raises the event."""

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
