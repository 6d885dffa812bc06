"""The entry point of a kernel process: a fork of the fork server or, without a room, a new program."""

import faulthandler
import json
import os
import pickle
import socket
import sys

from jupyter_core.paths import jupyter_config_path

from ares_kernel.assignment.room_plan import RoomPlan, essential_programs
from ares_kernel.guard.hooks import wrapped_functions
from ares_kernel.kernel.ares_kernel import AresKernel
from ares_kernel.kernel.serving import KernelServer
from ares_kernel.policy import essentials
from ares_kernel.policy.package_data import PackageData
from ares_kernel.protocol.link import Link
from ares_kernel.protocol.state import WHERE_ARE_YOU, Setup
from ares_kernel.room.lifecycle import scratch_folders
from ares_kernel.trust.pristine import PRISTINE, give_own_builtins


class KernelProgram:
    """The fork server's `Program`. It is created in the server or in the fork, before any policy is known."""

    def __init__(self) -> None:
        self._kernel = AresKernel.build()
        # These calls cache their results for every kernel.
        wrapped_functions()
        essentials.readable((), "~")
        essential_programs()
        give_own_builtins()

    def after_preload(self) -> None:
        self._kernel.rehearse_traceback()
        PackageData(essentials.installation(()), ()).of(("*",))  # cached for every kernel
        jupyter_config_path()  # loads the C library's modules for user lookup
        give_own_builtins()
        PRISTINE.remember_new(libraries_only=True)  # the guard has yet to change the standard library

    def run(self, link: socket.socket, faults: int) -> None:
        main(self._kernel, link, faults)


def set_up(link: Link, faults: int) -> Setup:
    """Reads the `Setup` from the link, and confines the process."""
    setup: Setup = pickle.loads(next(link.frames))
    os.environ.update(setup.environment)
    scratch_folders.move_in(setup.scratch, "student/tmp" if setup.side == "examiner" else "tmp")
    os.chdir(setup.config.folder)
    faulthandler.enable(faults)
    if WHERE_ARE_YOU:
        faulthandler.register(WHERE_ARE_YOU, faults)
    if setup.abi:
        from ares_kernel.room.enter import enter

        description = RoomPlan.of(setup.config, setup.side == "examiner").full_description()
        enter(description, setup.scratch, setup.abi, link.connection)
    return setup


def main(kernel: AresKernel, connection: socket.socket, faults: int) -> None:
    link = Link(connection)
    setup = set_up(link, faults)
    sys.argv[:] = ["ipykernel_launcher.py"]
    if setup.config.policy.is_isolated:
        # This is imported after `AresKernel.build`, because doctest must meet IPython's debugger.
        from ares_kernel.examiner.serving import IsolatedKernelServer

        IsolatedKernelServer(kernel, link, setup).run()
    else:
        KernelServer(kernel, link, setup).run()


def _connect_back(port: int, greeting: str) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(greeting.encode())
    return connection


def start() -> None:
    """The entry point when there is no room."""
    port, token = json.loads(sys.stdin.readline())
    link = _connect_back(port, f"{token}l")
    faults = _connect_back(port, f"{token}f")
    main(AresKernel.build(), link, 2 if os.name == "nt" else faults.detach())  # a Windows socket is no descriptor
