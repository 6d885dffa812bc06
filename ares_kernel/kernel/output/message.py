"""A piece of a cell's output on its way to the front end, and how much of the page it fills."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from ares_kernel.violations.record import MIME

Content = Mapping[str, object]

KINDS = ("stream", "display_data", "update_display_data", "execute_result", "error", "clear_output")
LINE_WIDTH = 100  # this many characters count as one line
_TEXT_TYPES = ("text/", "application/json")


@dataclass(frozen=True)
class OutputMessage:
    """A Jupyter message of one of the `KINDS`."""

    kind: str
    content: Content
    parent: str  # the id of its request
    send: Callable[[str, Content], object]  # sends any message for that request

    @property
    def data(self) -> Content:
        return _mapping(self.content.get("data"))

    @property
    def display_id(self) -> str:
        return str(_mapping(self.content.get("transient")).get("display_id") or "")

    @property
    def stream(self) -> str | None:
        return str(self.content["name"]) if self.kind == "stream" else None

    @property
    def text(self) -> str:
        return str(self.content["text"] if self.kind == "stream" else self.data.get("text/plain", ""))

    @property
    def lines(self) -> int:
        return self.text.count("\n") + (self.kind != "stream")

    @property
    def is_text(self) -> bool:
        """Whether this is foldable text. Pictures, widgets, cards and displays that will be updated are not."""
        if self.kind != "display_data":
            return self.kind == "stream"
        is_card = str(self.data.get("text/html")).startswith('<div class="ares-card')
        return not is_card and not self.display_id and all(name.startswith(_TEXT_TYPES) for name in self.data)

    @property
    def is_card(self) -> bool:
        return MIME in self.data

    @property
    def is_stop(self) -> bool:
        kind = _mapping(self.data.get(MIME)).get("kind")
        return self.kind == "display_data" and kind in ("CellTimeout", "LimitExceeded", "CellCrashed")

    def continues(self, earlier: "OutputMessage") -> bool:
        return self.kind == "stream" and (self.stream, self.parent) == (earlier.stream, earlier.parent)

    def with_text(self, text: str) -> "OutputMessage":
        if self.kind == "stream":
            return replace(self, content={**self.content, "text": text})
        return replace(self, content={**self.content, "data": {**self.data, "text/plain": text}})

    def sibling(self, kind: str, content: Content) -> "OutputMessage":
        """Returns another message for the same cell."""
        return replace(self, kind=kind, content=content)


def _mapping(value: object) -> Content:
    """Returns the value if it is a dictionary, or else an empty one, because a cell can send any type."""
    return value if isinstance(value, dict) else {}


def first_lines(text: str, lines: int, characters: int) -> str:
    text = text[: max(characters, 0)]
    pieces = text.split("\n", max(lines, 0))
    return text[: len(text) - len(pieces[-1])] if len(pieces) > lines else text


def last_lines(text: str, lines: int) -> str:
    text = text[-lines * LINE_WIDTH :]
    return "\n".join(text.split("\n")[-lines - text.endswith("\n") :])


def lasting_characters(text: str) -> int:
    """Counts the characters that stay on the page. A progress bar overwrites itself, so it does not count."""
    if "\r" not in text:
        return len(text)
    return sum(len(line) for line in text.replace("\r\n", "\n").split("\n") if "\r" not in line)


def without_overwritten(text: str) -> str:
    """Removes the states of a progress bar that later ones overwrite. The result looks the same."""
    return "\n".join(map(_line_without_overwritten, text.split("\n"))) if "\r" in text else text


def _line_without_overwritten(line: str) -> str:
    first, *states = line.split("\r")
    kept: list[str] = []
    for state in reversed(states):
        if not kept or len(state) > len(kept[-1]):
            kept.append(state)
    return "\r".join([first, *reversed(kept)])
