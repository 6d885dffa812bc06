"""AresKernel: an ipykernel whose only connection is the link to its supervisor."""

import io
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

from ipykernel.kernelapp import IPKernelApp
from IPython.core.profiledir import ProfileDir
from jupyter_client.session import Session
from traitlets.config import Config

from ares_kernel.hosts.ipykernel import SupervisedKernel
from ares_kernel.kernel.channel import PIECE, Channel
from ares_kernel.protocol.messages import AskInput, Flush, Publish


class Stream(io.TextIOBase):
    """The kernel's `sys.stdout` or `sys.stderr`. A forked worker writes to the file descriptor instead."""

    encoding = "UTF-8"

    def __init__(self, name: str, channel: Channel, parent: Callable[[], str]) -> None:
        self.name = name
        self._is_stderr = name == "stderr"
        self._channel = channel
        self._parent = parent
        self._unflushed = False
        self._line = b""  # a forked worker's incomplete line

    def write(self, string: str) -> int:
        if not isinstance(string, str):
            raise TypeError(f"write() argument must be str, not {type(string)}")
        if self._channel.link.is_inherited:
            self._line += string.encode(errors="replace")  # write whole lines, so that workers' output does not mix
            if self._line.endswith(b"\n") or len(self._line) > PIECE:
                self.flush()
        elif string:
            self._unflushed = True
            self._channel.write(self._is_stderr, self._parent(), string)
        return len(string)

    def flush(self) -> None:
        while self._line:
            self._line = self._line[os.write(self.fileno(), self._line) :]
        if self._unflushed:
            self._unflushed = False
            self._channel.send(Flush(self._is_stderr))

    def close(self) -> None:
        """Does nothing, because later cells still need the stream."""

    def fileno(self) -> int:
        return 1 if self.name == "stdout" else 2

    def writable(self) -> bool:
        return True


log = logging.getLogger(__name__)


class LinkSession(Session):
    """Sends the kernel's Jupyter messages to the supervisor, which adds the headers and signs them."""

    channel: Channel

    def send(
        self, stream: object, msg_or_type: Any, content: Any = None, parent: Any = None, *_: object, **rest: Any
    ) -> Any:
        message = msg_or_type
        if not isinstance(message, dict):
            message = self.msg(msg_or_type, content, parent, metadata=rest.get("metadata"))
        buffers = rest.get("buffers") or message.get("buffers", ())
        self.channel.send(
            Publish(
                kind=message["header"]["msg_type"],
                parent=message["parent_header"].get("msg_id", ""),
                content=self.pack(message["content"]),
                metadata=self.pack(message["metadata"] or {}),
                buffers=tuple(bytes(memoryview(buffer)) for buffer in buffers),
            )
        )
        return message


class AresKernel(SupervisedKernel):
    """The Ares kernel. It is built once in the fork server, and connected in each kernel's process."""

    implementation = "ares"

    @classmethod
    def build(cls) -> "AresKernel":
        """Does the setup that needs no policy and starts no thread, and so can happen before a fork."""
        os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")
        app = IPKernelApp.instance(config=Config({"HistoryManager": {"hist_file": ":memory:"}}))
        app.init_pdb()
        kernel = cls.instance(parent=app, log=app.log, session=LinkSession(), profile_dir=_private_profile())
        kernel.disable_delays()
        app.kernel = kernel
        app.shell = kernel.shell
        assert kernel.shell
        kernel.shell.extension_manager.load_extension("storemagic")
        _ = kernel.shell.db, kernel.shell.logger, kernel.shell.transform_cell("''")  # IPython loads these on first use
        return kernel

    def rehearse_traceback(self) -> None:
        """Warms up tracebacks. The first one looks up every module's file, which takes longer than a small notebook."""
        shell: Any = self.shell
        try:
            exec(compile("1 / 0", "rehearsal.py", "exec"), {})
        except ZeroDivisionError:
            try:
                shell.InteractiveTB.structured_traceback(*sys.exc_info(), tb_offset=0)
            except Exception:  # a lazily loaded module can raise anything on attribute access
                log.debug("The traceback warm-up failed", exc_info=True)
        shell.InteractiveTB.tb = None

    def connect(self, channel: Channel) -> None:
        """Gives the shell the folders and the channel of this process."""
        shell: Any = self.shell
        shell.profile_dir = _private_profile()
        shell.db = type(shell.db)(os.path.join(shell.profile_dir.location, "db"))
        shell.home_dir = os.path.expanduser("~")
        shell.starting_dir = os.getcwd()
        shell.history_manager.dir_hist[:] = [type(shell.history_manager.dir_hist[0])(os.getcwd())]
        assert isinstance(self.session, LinkSession)
        self.channel = self.session.channel = channel

        def parent() -> str:
            return str(shell.display_pub.parent_header.get("msg_id", ""))

        sys.stdout = Stream("stdout", channel, parent)
        sys.stderr = Stream("stderr", channel, parent)

    def read_input(self, prompt: str, password: bool) -> str:
        line = self.channel.ask(lambda number: AskInput(number, str(prompt), bool(password)))
        if not isinstance(line, str) or line == "\x04":
            raise EOFError
        return line

    @property
    def kernel_info(self) -> dict[str, object]:
        return {**super().kernel_info, "supported_features": ["debugger"], "debugger": True}


def _private_profile() -> ProfileDir:
    os.environ["IPYTHONDIR"] = os.path.expanduser("~/.ipython")
    os.makedirs(os.environ["IPYTHONDIR"], exist_ok=True)
    return ProfileDir(location=os.path.join(os.environ["IPYTHONDIR"], "profile_default"))
