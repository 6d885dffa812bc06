"""Proxies for the student's arrays, frames and containers that are too large to copy with every call.

Such a proxy appears to have the value's own class, so a test trusts its `==` like that of a plain value. Its operators
are therefore evaluated in the examiner, on a copy that is fetched on demand, and the other operand is never sent.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

from ares_kernel.examiner.codec.untrusted import exactly
from ares_kernel.examiner.proxies import classes
from ares_kernel.examiner.proxies.classes import OPERATORS, SPECIAL, Peer, RemoteClass, peer_of, remote_class

_SLICE_BYTES = 16 * 10**6
_IN_PLACE = {name for name in OPERATORS if name.replace("__i", "__r", 1) in OPERATORS - {name}}
_ON_A_COPY = (OPERATORS - _IN_PLACE - {"__contains__", "__hash__"}) | {"__iter__", "__array__"}


def stand_in(peer: Peer, kind: type) -> type:
    remote = RemoteClass(peer, 0, kind.__module__, kind.__qualname__, is_library=True, passes_for=kind, is_large=True)
    names = {name for base in kind.__mro__[:-1] for name in vars(base)} & SPECIAL
    made = classes.stand_in(remote, None, names, [], [])
    for name in names & _ON_A_COPY:
        type.__setattr__(made, name, _on_a_copy(name))
    return made


def _on_a_copy(name: str) -> Callable[..., object]:
    def method(proxy: object, /, *args: object, **options: object) -> object:
        return getattr(_fetch(proxy), name)(*map(_fetch, args), **options)

    return method


def _fetch(value: object) -> object:
    remote = remote_class(type(value))
    if not remote or not remote.is_large or not remote.passes_for:
        return value
    if remote.module == "numpy" and issubclass(remote.passes_for, sys.modules["numpy"].ndarray):
        return _fetch_array(value)
    return exactly(remote.passes_for, peer_of(value).ask("whole", value))


def _fetch_array(proxy: Any) -> object:
    """Fetches an array in slices, because one message would use several times the array's size on both sides."""
    np = sys.modules["numpy"]
    shape = [exactly(int, length) for length in exactly(tuple, proxy.shape)]
    source = proxy.flat
    flat = np.zeros(math.prod(shape), exactly(np.ndarray, source[:0]).dtype)
    step = max(1, _SLICE_BYTES // max(1, flat.itemsize))
    for start in range(0, flat.size, step):
        flat[start : start + step] = exactly(np.ndarray, source[start : start + step])
    return flat.reshape(shape)
