"""AresKernel: an ipykernel whose only connection is the link to its supervisor."""

import _thread
import io
import os
import queue
import sys
import time
from collections import deque
from collections.abc import Callable
from itertools import groupby
from operator import itemgetter
from typing import Any

from ipykernel.kernelapp import IPKernelApp
from IPython.core.profiledir import ProfileDir
from jupyter_client.session import Session
from traitlets.config import Config

from ares_kernel.hosts.ipykernel import SupervisedKernel
from ares_kernel.protocol.link import Link
from ares_kernel.protocol.messages import Answer, AskInput, Flush, Publish, Question, Untrusted, Write, encode
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.watch.raising import take

PIECE = 2**14  # characters, so that a flood is cut at the limit and not dropped whole
_FLOOD_WRITES = 100
_FLOOD_SECONDS = 0.05
_MAX_GATHERED = 2000  # writes
_sleep = time.sleep


class Channel:
    """Sends a kernel's messages and output to the supervisor, in order. Any thread may call it.

    Text is sent at once, so a crash loses none. It is batched only during a flood of output, because one frame for each
    write would make a printing loop several times slower than on a stock kernel. A thread sends the last batch.
    """

    def __init__(self, link: Link) -> None:
        self.link = link
        self._answers: dict[bytes, queue.SimpleQueue[Answer]] = {}  # by the question's number
        self._gathered: deque[tuple[tuple[bool, str], str]] = deque()  # with the stream and the parent's id
        self._writes = 0  # since the last timed flush
        self._sending = _thread.RLock()
        self._alarm = _thread.allocate_lock()
        self._alarm.acquire()
        _thread.start_new_thread(self._send_after_floods, ())

    def send(self, message: Untrusted) -> None:
        if not self.link.is_inherited:
            self._send_gathered()
            self.link.send(encode(message))

    def ask(self, question_with: Callable[[bytes], Question]) -> bytes | str | float | None:
        """Waits for the answer to the question that `question_with(number)` builds. A forked worker gets None."""
        if self.link.is_inherited:
            return None
        number = os.urandom(8)  # an interrupted question's answer may still come
        answers = self._answers[number] = queue.SimpleQueue()
        try:
            self.send(question_with(number))
            return take(answers).value
        finally:
            del self._answers[number]

    def take_answer(self, answer: Answer) -> None:
        if answers := self._answers.get(answer.number):
            answers.put(answer)

    def write(self, is_stderr: bool, parent: str, text: str) -> None:
        self._gathered.append(((is_stderr, parent), text))
        self._writes += 1
        if self._writes < _FLOOD_WRITES or len(self._gathered) > _MAX_GATHERED or len(text) > PIECE:
            self._send_gathered()
        elif self._alarm.locked():
            with self._sending:
                if self._alarm.locked():
                    self._alarm.release()

    def _send_gathered(self) -> None:
        with self._sending:
            writes = [self._gathered.popleft() for _ in range(len(self._gathered))]
            for (is_stderr, parent), group in groupby(writes, itemgetter(0)):
                text = "".join(map(itemgetter(1), group))
                for start in range(0, len(text), PIECE):
                    piece = text[start : start + PIECE].encode(errors="replace")
                    self.link.send(encode(Write(is_stderr, parent, piece)))

    def _send_after_floods(self) -> None:
        while self._alarm.acquire():
            _sleep(_FLOOD_SECONDS)
            self._writes = 0
            self._send_gathered()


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
        # debugpy is slow to import, and would run code unwatched. `debugger/` replaces it.
        sys.modules["debugpy"] = sys.modules["_pydevd_bundle"] = None  # type: ignore[assignment]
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
            # A lazily loaded module can raise anything on attribute access.
            with suppress_and_log(Exception, "The traceback warm-up failed"):
                shell.InteractiveTB.structured_traceback(*sys.exc_info(), tb_offset=0)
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
