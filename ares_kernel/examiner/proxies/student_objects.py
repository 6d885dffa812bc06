"""The object tables of the student's process, which exposes all of its objects and trusts the examiner.

The student's frames of a traceback are also sent from here. The examiner rebuilds them as part of the test's traceback.
"""

import ast
import functools
import importlib
import io
import logging
import pickle
import traceback
from collections.abc import Mapping, Sequence
from types import CodeType, FunctionType, TracebackType
from typing import NamedTuple

from IPython.core.interactiveshell import InteractiveShell

from ares_kernel.examiner.codec.packing import as_tuple, exactly
from ares_kernel.examiner.codec.standard_types import Parts
from ares_kernel.examiner.proxies.classes import Ask, is_proxy
from ares_kernel.examiner.proxies.objects import Objects, Reference, find
from ares_kernel.hosts import ipython
from ares_kernel.kernel.sandbox import Sandbox
from ares_kernel.trust.attribution import Kind, cache_source, cached_lines, kind_of, mark

log = logging.getLogger(__name__)

_WATCHED_COPIES = 8  # each message checks this many of the newest copies
_MAX_FRAMES = 10
_MAX_CHARACTERS = 20_000  # of a frame's source; of a longer one, only the failing line is sent
_MAX_LINES = 100_000
_MAX_PARAMETERS = 50


def _describe(code: CodeType, line: int, sandbox: Sandbox) -> Parts:
    """Describes one of the student's frames, in the student's process."""
    lines = cached_lines(code.co_filename)
    source = "".join(lines)
    first = 1
    if len(source) > _MAX_CHARACTERS:
        source = "".join(lines[line - 1 : line])[:_MAX_CHARACTERS]
        first = line
    origin = ipython.cell_number(sandbox.shell, code.co_filename) or sandbox.places.origin(code.co_filename)
    return origin, first, source, code.co_firstlineno, line, code.co_name, code.co_varnames[: code.co_argcount]


@functools.lru_cache(256)
def _template(lines_down: int) -> CodeType:
    """Returns the code of a generator that yields `lines_down` lines below its start, with no columns to highlight."""
    tree = ast.parse("lambda: (" + "\n" * lines_down + "(yield))")
    for node in ast.walk(tree):
        vars(node).update(col_offset=-1, end_col_offset=-1)
    return next(value for value in compile(tree, "<frame>", "exec").co_consts if isinstance(value, CodeType))


def rebuild_traceback(frames: Parts, shell: InteractiveShell) -> TracebackType | None:
    """Rebuilds a traceback in the examiner.

    The frames are untrusted, so they carry their own source and never name a real file.
    """
    result = None
    for origin, first, source, start, line, function, parameters in map(as_tuple, reversed(frames[-_MAX_FRAMES:])):
        text = "\n" * (exactly(int, first) % _MAX_LINES - 1) + exactly(str, source)[:_MAX_CHARACTERS]
        if type(origin) is int:
            filename = shell.compile.cache(text, origin % _MAX_LINES, raw_code=text)
        else:
            filename = f"./{exactly(str, origin)[:200]}"  # no trusted module has a relative path
            cache_source(text, filename)
        number = exactly(int, line) % _MAX_LINES
        names = tuple(exactly(str, name)[:100] for name in as_tuple(parameters)[:_MAX_PARAMETERS])
        name = exactly(str, function)[:100]
        first_line = min(exactly(int, start) % _MAX_LINES, number)
        code = _template(number - first_line).replace(
            co_filename=filename,
            co_name=name,
            co_qualname=name,
            co_firstlineno=first_line,
            co_varnames=names,
            co_argcount=len(names),
            co_nlocals=len(names),
        )
        mark(code, Kind.STUDENT)
        generator = FunctionType(code, {"__name__": "__main__"})(*[...] * len(names))
        next(generator)
        result = TracebackType(result, generator.gi_frame, generator.gi_frame.f_lasti, number)
    return result


class Copy(NamedTuple):
    """The student's copy of an object from the examiner."""

    handle: int
    value: object
    fingerprint: int | None


class _FingerprintPickler(pickle.Pickler):
    """Pickles a copy in order to detect changes. Proxies are recorded by id, so no remote call is made."""

    def persistent_id(self, part: object) -> int | None:
        return id(part) if is_proxy(part) else None


def fingerprint(value: object) -> int | None:
    file = io.BytesIO()
    try:
        _FingerprintPickler(file).dump(value)
    except Exception:
        log.debug("A copy has no fingerprint", exc_info=True)
        return None
    return hash(file.getvalue())


class StudentObjects(Objects):
    """The handles and proxies of the student's process."""

    keeps_large_values = True

    def __init__(self, ask: Ask, sandbox: Sandbox, *, sends: Sequence[Reference], accepts: Sequence[Reference]) -> None:
        super().__init__(ask, sandbox.modules.is_own, sends, accepts)
        self.asked_for: Sequence[str] = ()  # the classes that the solution defines
        self.copies: dict[int, Copy] = {}  # by identity
        self.sandbox = sandbox

    def shared_classes(self) -> Mapping[str, object]:
        return self.sandbox.runner.names.pinned

    def by_name(self, module: str, qualname: str) -> object:
        try:
            importlib.import_module(module)
        except ImportError:
            log.debug("The student's process cannot import %s", module, exc_info=True)
        return find(module, qualname)

    def frames_of(self, error: BaseException) -> Parts:
        entries = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__) if line]
        own = [(code, line) for code, line in entries if kind_of(code) not in (None, Kind.GENERATED)]
        return tuple(_describe(code, line, self.sandbox) for code, line in own[-_MAX_FRAMES:])

    def take_changed_copies(self) -> list[tuple[int, object]]:
        """Removes and returns the changed copies, each with the handle of the original that will now forward to it."""
        watched = list(self.copies.values())[-_WATCHED_COPIES:]
        changed = [copy for copy in watched if fingerprint(copy.value) != copy.fingerprint]
        for copy in changed:
            del self.copies[id(copy.value)]
            self.hold(copy.value)  # an object with a handle is sent as a proxy
        return [(copy.handle, copy.value) for copy in changed]
