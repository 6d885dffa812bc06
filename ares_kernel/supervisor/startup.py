"""Reads the supervisor's settings and policy in a short-lived fork.

Reading needs pydantic, YAML and traitlets. Python never frees the memory of an import, and a hub runs hundreds of
supervisors, so none of them imports these itself.
"""

import os
import pickle
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ares_kernel.assignment.config import SandboxConfig


@dataclass(frozen=True)
class StartupSettings:
    """The command line's settings, and the policy that they lead to."""

    connection_file: Path
    room: bool
    debug: bool
    config: SandboxConfig


def begin_reading(arguments: list[str]) -> Callable[[], StartupSettings]:
    """Starts reading, and returns a function that waits for the result. Call it before starting any thread."""
    if sys.platform != "linux":
        return lambda: _read(arguments)
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            with open(writer, "wb") as pipe:
                pipe.write(pickle.dumps(_read(arguments)))
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)

    def result() -> StartupSettings:
        with open(reader, "rb") as pipe:
            data = pipe.read()
        os.waitpid(pid, 0)
        if not data:
            raise SystemExit("Ares: the kernel's settings cannot be read. See the error above for the cause.")
        start: StartupSettings = pickle.loads(data)
        return start

    return result


def _read(arguments: list[str]) -> StartupSettings:
    from ares_kernel.supervisor import command_line

    options, config = command_line.read(arguments)
    return StartupSettings(Path(options.connection_file), options.room, options.debug, config)
