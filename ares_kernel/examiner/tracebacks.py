"""Carries the student's frames of a traceback to the examiner, which shows them as part of the test's traceback."""

import ast
import functools
import linecache
import traceback
from types import CodeType, FunctionType, TracebackType

from IPython.core.interactiveshell import InteractiveShell

from ares_kernel.examiner.codec.standard_types import Parts
from ares_kernel.examiner.codec.untrusted import as_tuple, exactly
from ares_kernel.hosts import ipython
from ares_kernel.trust.attribution import Kind, kind_of, mark
from ares_kernel.trust.places import Places

_MAX_FRAMES = 10
_MAX_CHARACTERS = 20_000  # of a frame's source; of a longer one, only the failing line is sent
_MAX_LINES = 100_000
_MAX_PARAMETERS = 50


def describe_frames(error: BaseException, shell: InteractiveShell, places: Places) -> Parts:
    """Describes the student's frames of the traceback. It runs in the student's process."""
    entries = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__) if line]
    own = [(code, line) for code, line in entries if kind_of(code) not in (None, Kind.GENERATED)]
    return tuple(_describe(code, line, shell, places) for code, line in own[-_MAX_FRAMES:])


def _describe(code: CodeType, line: int, shell: InteractiveShell, places: Places) -> Parts:
    entry = linecache.cache.get(code.co_filename, ())
    lines = entry[2] if len(entry) == 4 else []
    source = "".join(lines)
    if len(source) > _MAX_CHARACTERS:
        source = "".join(lines[line - 1 : line])[:_MAX_CHARACTERS]
        first = line
    else:
        first = 1
    origin = ipython.cell_number(shell, code.co_filename) or places.origin(code.co_filename)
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
            linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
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
