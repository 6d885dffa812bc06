"""ipykernel's private names. tests/unit/hosts fails when a version of ipykernel lacks one."""

import sys
from collections.abc import Callable
from types import SimpleNamespace

from ipykernel.ipkernel import IPythonKernel


class SupervisedKernel(IPythonKernel):
    """An ipykernel whose sockets, request queue and input broadcasts are handled by the supervisor."""

    def disable_delays(self) -> None:
        self._execute_sleep = 0
        self.shell_channel_thread = SimpleNamespace(parent_thread=None)  # cells never run on the signal-handling thread

    def take_request(self, message: dict[str, object]) -> None:
        """Attributes this thread's output to the given request."""
        self.set_parent([], message, "shell")  # type: ignore[no-untyped-call]

    def read_input(self, prompt: str, password: bool) -> str:
        raise NotImplementedError

    def _input_request(self, prompt: str, ident: object, parent: object, password: bool = False) -> str:
        return self.read_input(prompt, password)

    def _publish_execute_input(self, *_: object, **__: object) -> None:
        """Does nothing, because the supervisor publishes this message."""

    def _abort_queues(self, *_: object, **__: object) -> None:
        """Does nothing, because the supervisor owns the queue."""


def remember_parent(kernel: IPythonKernel) -> Callable[[], None]:
    """Returns a function that attributes another thread's output to this thread's current request."""
    ident = kernel._parent_ident["shell"]
    parent = kernel.get_parent("shell")
    return lambda: kernel.set_parent(ident, parent, "shell")


def wrap_input(kernel: IPythonKernel, wrap: Callable[[Callable[..., str]], Callable[..., str]]) -> None:
    """Wraps the one method in which both `input` and `getpass` wait."""
    vars(kernel)["_input_request"] = wrap(kernel._input_request)


def real_stderr() -> int:
    """Returns the process's original stderr descriptor, even if ipykernel has replaced it with a pipe."""
    return int(getattr(sys.stderr, "_original_stdstream_copy", 2))


def output_address(kernel: IPythonKernel) -> str | None:
    """Returns the address on which the kernel publishes output, or None if it is encrypted or does not use TCP."""
    app = kernel.parent
    if getattr(app, "transport", None) != "tcp" or getattr(app, "curve_secretkey", None):
        return None
    return f"tcp://{getattr(app, 'ip', '')}:{getattr(app, 'iopub_port', '')}"
