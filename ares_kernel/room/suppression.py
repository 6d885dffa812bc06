"""Suppresses an error and logs it. Every layer uses this, and it is here because the room imports nothing else."""

import contextlib
import logging
from collections.abc import Iterator

log = logging.getLogger(__name__)
_Error = type[BaseException]


@contextlib.contextmanager
def suppress_and_log(errors: _Error | tuple[_Error, ...], text: str, *args: object) -> Iterator[None]:
    """Works like `contextlib.suppress`, but writes the text and the traceback to the debug log."""
    try:
        yield
    except errors:
        log.debug(text, *args, exc_info=True)
