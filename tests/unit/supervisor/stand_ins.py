"""Stand-ins for a kernel's process and for the front end."""

import socket
from types import SimpleNamespace

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.seal import Seal
from ares_kernel.policy.model import Policy
from ares_kernel.supervisor.frontend import Frontend


def config_with(**policy):
    return SandboxConfig(
        folder="/nowhere", home="/nowhere", policy=Policy.checked({"version": 1, **policy}), seal=Seal(version=1)
    )


class Screen(Frontend):
    def __init__(self):
        self.outputs, self.prompts = [], []

    def publish(self, output):
        self.outputs.append(output)

    def ask_person(self, prompt, password):
        self.prompts.append(prompt)
        self.answer = "typed"

    @property
    def text(self):
        return "".join(each.content["text"] for each in self.outputs if each.kind == "stream")


class ScriptedChild:
    """Says what `script` has for each kind of command, by the command's class."""

    def __init__(self, script, side="student", breach=None):
        self.script, self.side, self.info, self.unsent = script, side, {}, b""
        self.commands, self._to_say = [], []
        link, self._bell = socket.socketpair()
        pipes = dict(zip(("stdout", "stderr"), socket.socketpair(), strict=True))
        self.process = SimpleNamespace(link=link, pipes=pipes, was_refused_a_process=lambda: False)
        self.meter = SimpleNamespace(
            processes=[],
            breach=lambda limits: breach,
            breach_at_end=lambda limits: None,
            processor_seconds=lambda: 0,
            is_at_rest=lambda: False,
        )

    def send(self, command):
        self.commands.append(command)
        self._to_say += self.script.get(type(command), [])
        self._bell.send(b".")

    def messages(self):
        self.process.link.recv(1000)
        while self._to_say:
            yield self._to_say.pop(0)

    def read(self, name):
        return ""

    def close(self):
        for end in (self._bell, self.process.link, *self.process.pipes.values()):
            end.close()
