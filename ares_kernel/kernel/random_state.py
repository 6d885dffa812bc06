"""Seeds the global random generators and each one that is created without a seed, and saves their states."""

import base64
import functools
import hashlib
import json
import os
import random
import sys
from collections.abc import Callable, Mapping
from types import ModuleType

from ares_kernel.kernel.after_import import after_import
from ares_kernel.policy.essentials import ESSENTIALS
from ares_kernel.trust.attribution import module_of, stack

_SEED_FUNCTIONS: dict[str, str] = ESSENTIALS["generators"]
_SOURCES = ("random", "secrets", "numpy", "ares_kernel")  # these draw entropy on behalf of their caller
# How often each package has drawn entropy. Separate counts keep a library such as tempfile from shifting the others.
ENTROPY_DRAWS: dict[str, int] = {}
AFTER_SEEDING: list[Callable[[ModuleType], None]] = []  # each is called with every module that was seeded


def seed_generators(seed: int, is_unattended: bool) -> None:
    after_import(_SEED_FUNCTIONS, lambda module: _seed(module, seed))
    if is_unattended:  # for `secrets` and `SystemRandom`. A live notebook may need a real secret.
        entropy = _entropy(seed)
        vars(random)["_urandom"] = lambda size: entropy(8 * size).to_bytes(size)


def _seed(module: ModuleType, seed: int) -> None:
    if function := getattr(module, _SEED_FUNCTIONS[module.__name__], None):
        function(seed)
    if module is random:
        _seed_new_randoms(_entropy(seed))
    elif module.__name__ == "numpy.random":
        vars(module.bit_generator)["randbits"] = _entropy(seed)  # `default_rng()` calls this
    for hook in AFTER_SEEDING:
        hook(module)


def _entropy(seed: int) -> Callable[[int], int]:
    """Returns a replacement for the system's source of random bytes. It takes a number of bits."""
    pid = os.getpid()

    def draw(bits: int) -> int:
        if os.getpid() != pid:  # forked workers would all draw the same numbers
            return int.from_bytes(os.urandom(bits // 8))
        packages = (module_of(frame).partition(".")[0] for frame in stack(sys._getframe()))
        caller = next((package for package in packages if package not in _SOURCES), "")
        count = ENTROPY_DRAWS[caller] = ENTROPY_DRAWS.get(caller, 0) + 1
        return int.from_bytes(hashlib.shake_128(f"{seed} {caller} {count}".encode()).digest(bits // 8))

    return draw


def _seed_new_randoms(entropy: Callable[[int], int]) -> None:
    plain = random.Random.seed

    @functools.wraps(plain)
    def seed(self: random.Random, a: int | None = None, version: int = 2) -> None:
        plain(self, entropy(128) if a is None else a, version)

    random.Random.seed = seed  # type: ignore[method-assign, assignment]
    random.seed = random.seed.__self__.seed  # type: ignore[attr-defined]


# The functions below save the generators' states as text, which the supervisor keeps for a restore.

_MAX_GENERATORS = 20  # among the notebook's variables


def _generators(namespace: Mapping[str, object]) -> dict[str, object]:
    """Returns the global generators, under names that no variable can have, and those stored in variables."""
    found: dict[str, object] = {"<random>": random.random.__self__}  # type: ignore[attr-defined]
    kinds: list[type] = [random.Random]
    if numpy := sys.modules.get("numpy.random"):
        found["<numpy>"] = numpy.random.__self__
        kinds += [numpy.RandomState, numpy.Generator]
    if torch := getattr(sys.modules.get("torch"), "default_generator", None):
        found["<torch>"] = torch
    own = [(name, value) for name, value in list(namespace.items()) if type(value) in kinds]
    return found | dict(own[:_MAX_GENERATORS])


def _state_of(generator: object) -> object:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if hasattr(generator, "bit_generator"):
        return generator.bit_generator.state
    return generator.get_state()  # type: ignore[attr-defined]


def states(namespace: Mapping[str, object]) -> str:
    found = {name: _state_of(generator) for name, generator in _generators(namespace).items()}
    found["<entropy>"] = ENTROPY_DRAWS
    return base64.b64encode(json.dumps(found, default=lambda array: array.tolist()).encode()).decode()


def set_states(namespace: Mapping[str, object], text: str) -> None:
    saved = json.loads(base64.b64decode(text))
    ENTROPY_DRAWS.update(saved["<entropy>"])
    for name, generator in _generators(namespace).items():
        if (state := saved.get(name)) is None:
            continue
        if isinstance(generator, random.Random):
            generator.setstate((state[0], tuple(state[1]), state[2]))
        elif hasattr(generator, "bit_generator"):
            generator.bit_generator.state = state
        elif hasattr(generator, "set_state"):
            generator.set_state(sys.modules["torch"].ByteTensor(state) if name == "<torch>" else tuple(state))
