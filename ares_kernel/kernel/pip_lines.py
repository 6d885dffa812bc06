"""Lets Ares handle `!pip install` itself. `%pip` and aliases reach the shell through the same two methods."""

from typing import Any

from IPython.utils.text import LSString, SList

from ares_kernel.hosts import ipython
from ares_kernel.kernel.sandbox import Sandbox


class _Expanded(str):
    """A command line whose Python variables are already expanded. Expansion must happen only once."""


def answer_installs(sandbox: Sandbox) -> None:
    base: Any = type(sandbox.shell)
    installs = sandbox.guard.installs

    class Shell(base):  # type: ignore[misc]
        """A shell that intercepts pip commands. Its methods run on the watched thread."""

        def var_expand(self, cmd: str, depth: int = 0, *args: object, **options: object) -> object:
            return str(cmd) if type(cmd) is _Expanded else super().var_expand(cmd, depth + 1, *args, **options)

        def system(self, cmd: str) -> None:
            line = _Expanded(self.var_expand(cmd, depth=1))
            answer = installs.answer(str(line))
            if answer is None:
                super().system(line)
                return
            for text in answer:
                print(text)
            self.user_ns["_exit_code"] = 0

        def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> object:
            line = _Expanded(self.var_expand(cmd, depth=depth + 1))
            answer = installs.answer(str(line))
            if answer is None:
                return super().getoutput(line, split)
            self.user_ns["_exit_code"] = 0
            return SList(answer) if split else LSString("\n".join(answer))

    ipython.change_class(sandbox.shell, Shell)
