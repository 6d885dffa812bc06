"""Logs the errors that the room and the supervisor suppress."""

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
