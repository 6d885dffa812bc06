"""Once trusted code has seeded a global random generator, both processes draw from one stream, as one process would.

Until then the examiner has a secret stream of its own, so that the student's code cannot predict a test's values.
"""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ares_kernel.examiner.codec.standard_types import Parts
from ares_kernel.examiner.codec.untrusted import as_pairs, as_tuple, exactly
from ares_kernel.trust.pristine import PRISTINE

# By module: the functions that make its stream reproducible.
_FUNCTIONS = {"random": ("seed", "getstate", "setstate"), "numpy.random": ("seed", "get_state", "set_state")}
_WORDS_OF_STATE = 624


def _generator(module: str) -> Any:
    return importlib.import_module(module).random.__self__


def _state(module: str) -> Parts:
    if module == "random":
        return tuple(_generator(module).getstate())
    _, key, position, has_gauss, gauss = _generator(module).get_state()
    return key.tobytes(), int(position), int(has_gauss), float(gauss)


def _set_state(module: str, state: Parts) -> None:
    if module == "random":
        _generator(module).setstate(state)
        return
    key, position, has_gauss, gauss = state
    if not 0 <= exactly(int, position) <= _WORDS_OF_STATE:  # NumPy uses it as an index without checking it
        raise ValueError("the state of a random generator is invalid")
    words = importlib.import_module("numpy").frombuffer(exactly(bytes, key), "uint32", _WORDS_OF_STATE)
    _generator(module).set_state(("MT19937", words, position, exactly(int, has_gauss), exactly(float, gauss)))


class RandomStreams:
    """One side's view of the shared generators. Between tests, the student's process has the current state."""

    def __init__(self) -> None:
        self.shared: dict[str, Parts | None] = {}  # by module: the state that both sides last agreed on

    def watch(self, module: ModuleType) -> None:
        """Wraps the module's seeding functions in the examiner, to detect when trusted code seeds its generator."""
        for name in _FUNCTIONS.get(module.__name__, ()):
            PRISTINE.replace(module, name, self._detecting_seeds(module.__name__, name, getattr(module, name)))

    def _detecting_seeds(self, module: str, name: str, function: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(function)
        def wrapper(*args: object, **options: object) -> object:
            if name == "seed" and all(value is None for value in (*args, *options.values())):
                self.shared.pop(module, None)  # the stream is meant to be unpredictable again
            else:
                self.shared.setdefault(module, None)
            return function(*args, **options)

        return wrapper

    def take_as_agreed(self) -> None:
        self.shared = {module: _state(module) for module in self.shared}

    def changes(self) -> Parts:
        changed = {module: now for module, known in list(self.shared.items()) if (now := _state(module)) != known}
        self.shared |= changed
        return tuple(changed.items())

    def apply(self, changes: Parts, may_add: bool) -> None:
        for name, state in as_pairs(changes):
            module = exactly(str, name)
            if module in self.shared or (may_add and module in _FUNCTIONS):
                _set_state(module, as_tuple(state))
                self.shared[module] = _state(module)
