"""Under `%load_ext ares`, says why the kernel has ended when native code hung it.

Such code holds the interpreter lock, so no Python runs in this process any more. All that is left is faulthandler's
timer, which writes to a descriptor and ends the process. That descriptor leads to a small process, `messenger.py`,
which then sends messages that were made, and signed, when the cell began.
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
    """Made before the guard is installed, and kept for the life of the process."""

    def __init__(self, stderr: int, address: str | None, in_terminal: bool) -> None:
        """`address` is where the kernel publishes its output."""
        self._violation = extension_wording.hung(in_terminal)
        self._messages, path = tempfile.mkstemp()
        os.unlink(path)
        reading, self.descriptor = os.pipe()
        arguments = [as_text(self._violation), str(self._messages), address or ""]
        subprocess.run(  # returns at once, because the messenger forks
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
        """`request` is the header of the one that begins now."""
        contents: dict[str, Mapping[str, object]] = {
            "display_data": {"data": as_bundle(self._violation), "metadata": {}, "transient": {}},
            "error": error_content(self._violation.kind, self._violation.summary),
            "status": {"execution_state": "idle"},
        }
        messages = [session.msg(kind, dict(content), dict(request)) for kind, content in contents.items()]
        frames = [[frame.hex() for frame in session.serialize(message)] for message in messages]
        os.pwrite(self._messages, json.dumps(frames).encode() + b"\n", 0)
