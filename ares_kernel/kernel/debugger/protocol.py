"""Jupyter's debug protocol (the Debug Adapter Protocol with a few more requests), for the kernel and supervisor."""

from collections.abc import Mapping
from dataclasses import dataclass

THREAD = 1  # the id of the only thread that is reported to the front end
STEPS = ("continue", "next", "stepIn", "stepOut")

# A front end works out a cell's path from a prefix, these and the cell's text. No such file exists.
CELL_SUFFIX = ".py"
HASH_SEED = 0xA4E5

Json = dict[str, object]


class Refused(Exception):
    """A request cannot be carried out. The message is shown to the user."""


@dataclass(frozen=True)
class DebugRequest:
    """The content of a `debug_request`. An argument that is missing, or of another type, reads as empty."""

    content: Mapping[str, object]

    @property
    def command(self) -> str:
        return str(self.content.get("command"))

    def argument(self, *path: str) -> object:
        value = self.content.get("arguments")
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def text(self, *path: str) -> str:
        value = self.argument(*path)
        return value if isinstance(value, str) else ""

    def number(self, name: str) -> int:
        value = self.argument(name)
        return value if isinstance(value, int) else 0

    def items(self, name: str) -> list[object]:
        value = self.argument(name)
        return value if isinstance(value, list) else []

    def response(self, outcome: Mapping[str, object]) -> Json:
        return {
            **outcome,
            "type": "response",
            "seq": 0,
            "request_seq": self.content.get("seq"),
            "command": self.command,
        }


def success(body: Mapping[str, object]) -> Json:
    return {"success": True, "body": body}


def failure(message: str) -> Json:
    """Returns a failed outcome. It includes empty lists, because JupyterLab reads them without checking `success`."""
    body = {"variables": [], "stackFrames": [], "scopes": [], "modules": [], "breakpoints": [], "content": message}
    return {"success": False, "message": message, "body": body}


def cell_name(text: str) -> str:
    return f"{murmur2(text.encode(errors='replace'), HASH_SEED)}{CELL_SUFFIX}"


def murmur2(data: bytes, seed: int) -> int:
    """The only hash that front ends support. ipykernel has it too, but the supervisor avoids importing ipykernel."""

    def scramble(number: int) -> int:
        return number * 0x5BD1E995 % 2**32

    value = seed ^ len(data)
    for start in range(0, len(data), 4):
        piece = data[start : start + 4]
        word = int.from_bytes(piece, "little")
        if len(piece) == 4:
            word = scramble(word)
            value = scramble(value) ^ scramble(word ^ (word >> 24))
        else:
            value = scramble(value ^ word)
    value = scramble(value ^ (value >> 13))
    return value ^ (value >> 15)
