"""Lets both processes draw from the same random generators, as one process would.

A confirmation run shares all generators, so that luck never causes a dispute. Where the examiner alone judges, it has
secret ones, so that the student's code cannot predict a test's values. It shares one only once trusted code seeds it.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ares_kernel.examiner.codec.packing import as_pairs, as_tuple, exactly
from ares_kernel.examiner.codec.standard_types import Parts
from ares_kernel.kernel import random_state
from ares_kernel.trust.pristine import PRISTINE

# By module: the functions that make its stream reproducible.
_FUNCTIONS = {"random": ("seed", "getstate", "setstate"), "numpy.random": ("seed", "get_state", "set_state")}
_ALL = (*_FUNCTIONS, "sympy.core.random", "torch", random_state.__name__)
_WORDS_OF_STATE = 624


def _generator(module: ModuleType) -> Any:
    """Goes through a function that tests do not patch, as they do `random.random`."""
    return module.rng if module.__name__ == "sympy.core.random" else module.triangular.__self__


def _state(name: str) -> Parts:
    module = importlib.import_module(name)
    if module is random_state:
        return tuple(random_state.ENTROPY_DRAWS.items())
    if name == "torch":
        return tuple(module.default_generator.get_state().tolist())
    if name == "numpy.random":
        _, key, position, has_gauss, gauss = _generator(module).get_state()
        return key.tobytes(), int(position), int(has_gauss), float(gauss)
    return tuple(_generator(module).getstate())


def _set_state(name: str, state: Parts) -> None:
    module = importlib.import_module(name)
    if module is random_state:
        random_state.ENTROPY_DRAWS.clear()
        random_state.ENTROPY_DRAWS.update({exactly(str, key): exactly(int, count) for key, count in as_pairs(state)})
    elif name == "torch":
        module.default_generator.set_state(module.ByteTensor([exactly(int, byte) for byte in state]))
    elif name == "numpy.random":
        key, position, has_gauss, gauss = state
        if not 0 <= exactly(int, position) <= _WORDS_OF_STATE:  # NumPy uses it as an index without checking it
            raise ValueError("the state of a random generator is invalid")
        words = sys.modules["numpy"].frombuffer(exactly(bytes, key), "uint32", _WORDS_OF_STATE)
        _generator(module).set_state(("MT19937", words, position, exactly(int, has_gauss), exactly(float, gauss)))
    else:
        _generator(module).setstate(state)


class RandomStreams:
    """One side's view of the shared generators. Between tests, the student's process has the current state."""

    def __init__(self, shares_all: bool) -> None:
        self.shared: dict[str, Parts | None] = {}  # by module: the state that both sides last agreed on
        self._always = _ALL if shares_all else ()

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

    def _states(self) -> dict[str, Parts]:
        return {name: _state(name) for name in {*self.shared, *(name for name in self._always if name in sys.modules)}}

    def take_as_agreed(self) -> None:
        self.shared |= self._states()

    def undo_changes(self) -> None:
        for name, state in self.shared.items():
            if state is not None:
                _set_state(name, state)
        self.take_as_agreed()

    def changes(self) -> Parts:
        changed = {name: now for name, now in self._states().items() if now != self.shared.get(name)}
        self.shared |= changed
        return tuple(changed.items())

    def apply(self, changes: Parts, may_add: bool) -> None:
        for name, state in as_pairs(changes):
            module = exactly(str, name)
            if module in self.shared or module in self._always or (may_add and module in _FUNCTIONS):
                _set_state(module, as_tuple(state))
                self.shared[module] = _state(module)
