"""Seeds each global random generator when its module is imported, and every generator created without a seed."""

import base64
import functools
import json
import os
import random
import sys
from collections.abc import Callable, Mapping
from types import ModuleType

from ares_kernel.kernel.after_import import after_import
from ares_kernel.policy.essentials import ESSENTIALS

_SEED_FUNCTIONS: dict[str, str] = ESSENTIALS["generators"]
ENTROPY: dict[str, random.Random] = {}  # replaces the system's entropy source, by module name


AFTER_SEEDING: list[Callable[[ModuleType], None]] = []  # each is called with every module that was seeded


def seed_generators(seed: int) -> None:
    after_import(_SEED_FUNCTIONS, lambda module: _seed(module, seed))


def _seed(module: ModuleType, seed: int) -> None:
    if function := getattr(module, _SEED_FUNCTIONS[module.__name__], None):
        function(seed)
    if module is random:
        _seed_new_randoms(_entropy(module, seed))
    elif module.__name__ == "numpy.random":
        vars(module.bit_generator)["randbits"] = _entropy(module, seed)  # `default_rng()` calls this
    for hook in AFTER_SEEDING:
        hook(module)


def _entropy(module: ModuleType, seed: int) -> Callable[[int], int]:
    source = ENTROPY[module.__name__] = random.Random(f"{module.__name__} {seed}")
    system = random.SystemRandom()
    pid = os.getpid()
    # Forked workers use the system's entropy, or they would all draw the same numbers.
    return lambda bits: (source if os.getpid() == pid else system).getrandbits(bits)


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
    found |= {f"<entropy {name}>": source for name, source in ENTROPY.items()}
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
    return base64.b64encode(json.dumps(found, default=lambda array: array.tolist()).encode()).decode()


def set_states(namespace: Mapping[str, object], text: str) -> None:
    saved = json.loads(base64.b64decode(text))
    for name, generator in _generators(namespace).items():
        if (state := saved.get(name)) is None:
            continue
        if isinstance(generator, random.Random):
            generator.setstate((state[0], tuple(state[1]), state[2]))
        elif hasattr(generator, "bit_generator"):
            generator.bit_generator.state = state
        elif hasattr(generator, "set_state"):
            generator.set_state(sys.modules["torch"].ByteTensor(state) if name == "<torch>" else tuple(state))
