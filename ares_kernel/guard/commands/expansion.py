"""What a shell can make of a simple command's words. Where shells differ, the answer holds what any of them gives."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase

_PIECE = r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.|\$\w+|\$\{\w+\}|[^ \t]"""
_VARIABLE = r"\$(\w+)|\$\{(\w+)\}"
# A word is worked on as a text in which these stand for what is not quoted. No argument can hold a NUL.
_ACTIVE = {"*": "\0s", "?": "\0q", "[": "\0b", "{": "\0c", " ": "\0 ", "\t": "\0 ", "\n": "\0 "}
_BREAK = _ACTIVE[" "]


class Unpredictable(Exception):
    """Only the shell can tell what this word stands for."""


def expand(command: str, variables: Mapping[str, str], folder: str, names_in: Callable[[str], list[str]]) -> list[str]:
    """`names_in` lists a folder, and is called for each one that the shell will list."""
    words = []
    for written in re.findall(f"(?:{_PIECE})+", command, re.DOTALL):
        if written.startswith("#"):
            break
        marked = _marked(written, variables)
        if re.search(_ACTIVE["{"] + r".*(,|\.\.).*\}", marked):
            raise Unpredictable(written)
        for word in marked.replace(_ACTIVE["{"], "{").split(_BREAK):
            words += list(_matches(word, folder, names_in)) or [_plain(word)]
    return words


def _marked(written: str, variables: Mapping[str, str]) -> str:
    def value_of(match: re.Match[str]) -> str:
        return variables.get(match[1] or match[2], "") if match[0].startswith("$") else match[3]

    text = ""
    if written.startswith("~"):
        if written.partition("/")[0] != "~" or "HOME" not in variables:
            raise Unpredictable(written)
        text = variables["HOME"]
        written = written[1:]
    for piece in re.findall(_PIECE, written, re.DOTALL):
        if piece.startswith("'"):
            text += piece[1:-1]
        elif piece.startswith('"'):
            text += re.sub(_VARIABLE + r'|\\([$`"\\])', value_of, piece[1:-1])
        elif piece.startswith("\\"):
            text += piece[1:]
        else:
            text += re.sub(_VARIABLE, value_of, piece).translate(str.maketrans(_ACTIVE))
    return text


def _plain(word: str) -> str:
    for character in "*?[":
        word = word.replace(_ACTIVE[character], character)
    return word


def _pattern(part: str) -> str:
    """Shells read brackets differently, so from there on anything matches."""
    start, bracket, _ = part.partition(_ACTIVE["["])
    return _plain(glob.escape(start)) + ("*" if bracket else "")


def _matches(word: str, folder: str, names_in: Callable[[str], list[str]]) -> Iterator[str]:
    if "\0" not in word:
        return
    found = [""]
    for part in word.split("/"):
        if "\0" not in part:
            found = [f"{start}{part}/" for start in found]
            continue
        inside = []
        for start in found:
            if os.path.isdir(place := os.path.join(folder, start)):
                names = [name for name in (".", "..", *names_in(place)) if part[0] == "." or name[0] != "."]
                inside += [f"{start}{name}/" for name in names if fnmatchcase(name, _pattern(part))]
        found = inside
    yield from sorted(path[:-1] for path in found)
    if _ACTIVE["["] in word:
        yield _plain(word)  # what the shell passes on if it finds fewer
