"""Installs the inventory's handlers: one audit hook, and a wrapper for each function that raises no audit event."""

import builtins
import functools
import importlib
import os
import sys
from collections.abc import Callable
from operator import attrgetter

from ares_kernel.guard.commands.guard import Commands
from ares_kernel.guard.denied import Denied, NewCode
from ares_kernel.guard.file_access import Files
from ares_kernel.guard.imports import Imports
from ares_kernel.guard.inventory import INVENTORY
from ares_kernel.guard.judge import Judge
from ares_kernel.guard.network import Network
from ares_kernel.guard.threads import Threads
from ares_kernel.language import _
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.trust.attribution import responsible, stand_in_for
from ares_kernel.trust.pristine import own_modules
from ares_kernel.violations import wording


class Guard:
    """The handlers of all domains, under the names that the inventory uses. Each student process has one instance."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self.files = Files(judge)
        self.network = Network(judge)
        self.threads = Threads(judge)
        self.commands = Commands(judge, self.threads, self.files)
        self.imports = Imports(judge)
        self.code = NewCode(judge)
        self.denied = Denied(judge, self.commands)

    def install(self) -> None:
        """Installs the guard for the life of the process, since an audit hook cannot be removed."""
        handlers: dict[str, Callable[..., None]] = {}
        wrappers: dict[int, Callable[..., object]] = {}  # keeps aliases identical: os.open is posix.open
        locations = wrapped_functions()
        add_hook = sys.addaudithook
        for route in INVENTORY:
            handler = attrgetter(route.handler)(self)
            for name in route.hooks.split():
                if name not in locations:  # an audit event
                    handlers[name] = handler
                elif found := locations[name]:
                    original = getattr(*found)
                    wrapper = wrappers.setdefault(id(original), _wrapper(original, handler))
                    setattr(*found, wrapper)
        builtins.__import__ = self.imports.import_function(builtins.__import__)
        self.denied.shield(*own_modules())
        fail = self._fail

        def hook(event: str, arguments: tuple[object, ...]) -> None:
            if event in handlers:  # this runs for every `id()` call, so it must be the first check
                try:
                    handlers[event](*arguments)
                except (OSError, RecursionError, MemoryError):
                    raise
                except Exception as error:
                    fail(event, error)

        add_hook(hook)

    def _fail(self, event: str, error: Exception) -> None:
        if isinstance(error, ValueError) and "null" in str(error):
            raise error  # Python's usual error for a path that contains a NUL
        explanation = _("The sandbox could not check this operation ({error}), so it was blocked.").format(
            error=type(error).__name__
        )
        summary = _("the operation {event}").format(event=event)
        self._judge.deny(wording.never("denied", "unknown", summary, explanation), responsible())


@functools.cache
def wrapped_functions() -> dict[str, tuple[object, str] | None]:
    return {name: _find(name) for route in INVENTORY for name in route.hooks.split() if ":" in name}


def _find(name: str) -> tuple[object, str] | None:
    """Returns a function's owner and attribute name, or None if this platform or Python version lacks it."""
    module, _colon, path = name.partition(":")
    *classes, attribute = path.split(".")
    with suppress_and_log(ImportError, "%s is not available, so it is not wrapped", name):
        owner = functools.reduce(getattr, classes, importlib.import_module(module))
        if getattr(owner, attribute, None):
            return owner, attribute
    return None


def _wrapper(original: Callable[..., object], handler: Callable[..., object]) -> Callable[..., object]:
    replaces = handler.__name__.startswith("around_")

    @stand_in_for(original)
    def wrapper(*args: object, **options: object) -> object:
        if replaces:
            return handler(original, *args, **options)
        handler(*args, **options)
        return original(*args, **options)

    if any(original is function for function in os.supports_dir_fd):
        os.supports_dir_fd.add(wrapper)
    return wrapper
