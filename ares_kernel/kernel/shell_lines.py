"""Offers each `!` line to the emulator first. `%pip` and aliases reach the shell through the same two methods."""

import subprocess
from typing import Any

from IPython.utils.text import LSString, SList

from ares_kernel.hosts import ipython
from ares_kernel.kernel.sandbox import Sandbox


class _Expanded(str):
    """A command line whose Python variables are already expanded. Expansion must happen only once."""


def emulate_commands(sandbox: Sandbox) -> None:
    base: Any = type(sandbox.shell)
    emulator = sandbox.guard.emulator

    class Shell(base):  # type: ignore[misc]
        """A shell that intercepts the emulated commands. Its methods run on the watched thread."""

        def var_expand(self, cmd: str, depth: int = 0, *args: object, **options: object) -> object:
            return str(cmd) if type(cmd) is _Expanded else super().var_expand(cmd, depth + 1, *args, **options)

        def system(self, cmd: str) -> None:
            line = _Expanded(self.var_expand(cmd, depth=1))
            result = emulator.run(str(line))
            if result is None:
                super().system(line)
                return
            for text in result.lines:
                print(text)
            self.user_ns["_exit_code"] = result.status
            if result.status and getattr(self, "system_raise_on_error", False):
                raise subprocess.CalledProcessError(result.status, cmd)

        def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> object:
            line = _Expanded(self.var_expand(cmd, depth=depth + 1))
            result = emulator.run(str(line))
            if result is None:
                return super().getoutput(line, split)
            self.user_ns["_exit_code"] = result.status
            return SList(result.lines) if split else LSString("\n".join(result.lines))

    ipython.change_class(sandbox.shell, Shell)
