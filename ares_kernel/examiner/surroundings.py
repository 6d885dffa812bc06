"""What a test changes around a call, so that the student's code meets it too: patches, streams, seeds and warnings."""

import ast
import contextlib
import importlib
import os
import random
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from ares_kernel.examiner.objects import find
from ares_kernel.trust.pristine import PristineModules

_ALWAYS = (("sys", "stdout"), ("sys", "stderr"), ("sys", "stdin"), ("builtins", "input"), ("builtins", "print"))
_DELETED = NotImplemented
_GENERATORS = (("random", "_inst"), ("numpy.random.mtrand", "_rand"))  # behind random.seed and numpy.random.seed
_ERRORS = ("error", None, Warning, None, 0)


def _patched_words(tree: ast.AST) -> Iterator[str]:
    """The attributes that code assigns, deletes, or names in a string, as in patch("time.sleep")."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            yield node.attr
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in (
            "patch",
            "object",
            "setattr",
        ):
            texts = [arg.value for arg in node.args[:2] if isinstance(arg, ast.Constant) and isinstance(arg.value, str)]
            yield from (text.rpartition(".")[2] for text in texts)


class Watch:
    """The examiner's part."""

    def __init__(self, modules: PristineModules) -> None:
        self._modules, self._words = modules, set[str]()
        self.shares_seeds = False
        self.begin()

    def expect(self, tree: ast.AST) -> None:
        """Call before the code runs."""
        self._words.update(_patched_words(tree))
        self._modules.is_needed = bool(self._words)
        self._modules.remember_new()

    def begin(self) -> None:
        self._folder, self._shows_warnings = os.getcwd(), vars(warnings).get("_showwarnmsg_impl")
        self._before = {place: find(*place) for place in _ALWAYS}
        self._module_count = 0

    def changes(self) -> tuple[Any, ...]:
        if self._words and self._module_count != len(sys.modules):
            self._module_count = len(sys.modules)
            self._modules.remember_new()
            self._before = dict(self._modules.fixtures_named(self._words)) | self._before
        patches = [
            (module, name, now)
            for (module, name), before in self._before.items()
            if module in sys.modules and (now := vars(sys.modules[module]).get(name, _DELETED)) is not before
        ]
        is_recording = vars(warnings).get("_showwarnmsg_impl") is not self._shows_warnings
        folder = os.getcwd()
        return tuple(patches), folder != self._folder and folder, is_recording or _ERRORS in warnings.filters[:1]


def generators() -> tuple[Any, ...]:
    """Copies of the global random generators."""
    states = []
    for place in _GENERATORS:
        if generator := find(*place):
            states.append(copied := type(generator)(0))
            _copy_state(generator, copied)
    return tuple(states)


def take_generators(states: tuple[Any, ...]) -> None:
    for (module, name), state in zip(_GENERATORS, states, strict=False):
        generator = getattr(importlib.import_module(module), name)
        if type(state) is type(generator):
            _copy_state(state, generator)


def _copy_state(source: Any, target: Any) -> None:
    target.setstate(source.getstate()) if isinstance(source, random.Random) else target.set_state(source.get_state())


@contextlib.contextmanager
def applied(patches: Any, folder: str | None, is_recording: bool, caught: list[Any]) -> Iterator[None]:
    """The student's part, for the length of one call."""
    with contextlib.ExitStack() as undo:
        for module, name, value in patches:
            if name in (members := getattr(sys.modules.get(module), "__dict__", {})):
                undo.callback(members.__setitem__, name, members.pop(name))
                members.update({} if value is _DELETED else {name: value})
        if folder:
            undo.enter_context(contextlib.chdir(folder))
        if is_recording:
            records = undo.enter_context(warnings.catch_warnings(record=True, action="always"))
            undo.callback(lambda: caught.extend(record.message for record in records))
        yield
