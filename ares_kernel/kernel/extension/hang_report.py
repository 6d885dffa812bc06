"""Under `%load_ext ares`, reports why the kernel ended when it hung in native code.

Such code holds the interpreter lock, so no Python code can run in this process. Only faulthandler's timer still works:
it writes to a descriptor and ends the process. That descriptor leads to a small process, `hang_reporter.py`, which
then sends messages that were prepared and signed when the cell began.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping

from jupyter_client.session import Session

from ares_kernel.kernel.extension import hang_reporter
from ares_kernel.violations import extension_wording
from ares_kernel.violations.errors import error_content
from ares_kernel.violations.render import as_bundle, as_text


class HangReport:
    """Starts the reporter process. It is created before the guard is installed, and lasts as long as the kernel."""

    def __init__(self, stderr: int, address: str | None, in_terminal: bool) -> None:
        """`address` is where the kernel publishes its output."""
        self._violation = extension_wording.hung(in_terminal)
        self._messages, path = tempfile.mkstemp()
        os.unlink(path)
        reading, self.descriptor = os.pipe()
        arguments = [as_text(self._violation), str(self._messages), address or ""]
        subprocess.run(  # returns at once, because the reporter forks
            [sys.executable, "-I", "-S", hang_reporter.__file__, *arguments, *sys.path],
            stdin=reading,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            pass_fds=[self._messages],
            start_new_session=True,  # Interrupt goes to the kernel's whole group
            check=False,
        )
        os.close(reading)

    def prepare(self, session: Session, request: Mapping[str, object]) -> None:
        """Writes the messages to send if a request hangs. `request` is the header of the request that begins now."""
        contents: dict[str, Mapping[str, object]] = {
            "display_data": {"data": as_bundle(self._violation), "metadata": {}, "transient": {}},
            "error": error_content(self._violation.kind, self._violation.summary),
            "status": {"execution_state": "idle"},
        }
        messages = [session.msg(kind, dict(content), dict(request)) for kind, content in contents.items()]
        frames = [[frame.hex() for frame in session.serialize(message)] for message in messages]
        os.pwrite(self._messages, json.dumps(frames).encode() + b"\n", 0)
