"""Parses a shell line that is a pipeline of one or more simple commands, and predicts how a shell expands it."""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

_PIECE = r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.|\$\w+|\$\{\w+\}|[^ \t]"""
_EXPANDED = r"\$(\w+)|\$\{(\w+)\}"
# While a word is expanded, these markers replace its unquoted special characters. They are unambiguous because an
# argument cannot contain a NUL.
_ACTIVE = {"*": "\0s", "?": "\0q", "[": "\0b", "{": "\0c", " ": "\0 ", "\t": "\0 ", "\n": "\0 "}
_BREAK = _ACTIVE[" "]


class Unpredictable(Exception):
    """The expansion of this word cannot be predicted without running the shell."""


def expand(command: str, variables: Mapping[str, str], folder: str) -> list[str]:
    """Returns all the words that any shell could produce. The guard checks each folder that this lists."""
    words = []
    for written in re.findall(f"(?:{_PIECE})+", command, re.DOTALL):
        if written.startswith("#"):
            break
        marked = _marked(written, variables)
        if re.search(_ACTIVE["{"] + r".*(,|\.\.).*\}", marked):
            raise Unpredictable(written)
        for word in marked.replace(_ACTIVE["{"], "{").split(_BREAK):
            words += list(_matches(word, folder)) or [_plain(word)]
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
            text += re.sub(_EXPANDED + r'|\\([$`"\\])', value_of, piece[1:-1])
        elif piece.startswith("\\"):
            text += piece[1:]
        else:
            text += re.sub(_EXPANDED, value_of, piece).translate(str.maketrans(_ACTIVE))
    return text


def _plain(word: str) -> str:
    for character in "*?[":
        word = word.replace(_ACTIVE[character], character)
    return word


def _pattern(part: str) -> str:
    """Converts a path component to a glob. Shells differ on brackets, so a bracket and all after it become `*`."""
    start, bracket, _ = part.partition(_ACTIVE["["])
    return _plain(glob.escape(start)) + ("*" if bracket else "")


def _matches(word: str, folder: str) -> Iterator[str]:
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
                names = [name for name in (".", "..", *os.listdir(place)) if part[0] == "." or name[0] != "."]
                inside += [f"{start}{name}/" for name in names if fnmatchcase(name, _pattern(part))]
        found = inside
    yield from sorted(path[:-1] for path in found)
    if _ACTIVE["["] in word:
        yield _plain(word)  # the shell passes the word unchanged if its stricter pattern matches nothing


SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh"})

# A simple command contains only words, quotes and plain $NAMEs. It has no operator, redirection, substitution or second
# line.
_VARIABLE = r"\$(?:\w+|\{\w+\})"
_SIMPLE = re.compile(rf"""(?:[^;&|<>()`$'"\\\n]|\\.|'[^']*'|"(?:[^"`$\\]|\\.|{_VARIABLE})*+"|{_VARIABLE})*+""")
_LITERAL = re.compile(r"""(?:[^*?\[{~#$'"\\]|\\.|'[^']*'|"(?:[^"$\\]|\\.)*+")*+""")


class SimpleCommand(NamedTuple):
    """A program and its arguments, with no operator or redirection."""

    words: list[str]
    expands: bool  # the shell will expand the arguments, so only `args: any` can match
    text: str  # the command as written


def simple_command(line: str) -> SimpleCommand | None:
    line = line.strip()
    if not _SIMPLE.fullmatch(line):
        return None
    words = shlex.split(line)
    if not words or re.search(r"[=*?\[{~#$]", words[0]):
        return None
    return SimpleCommand(words, expands=not _LITERAL.fullmatch(line), text=line)


def pipeline(line: str) -> list[SimpleCommand] | None:
    """Splits a pipeline of one or more simple commands. Returns None for any other line."""
    commands = []
    rest = line.strip()
    while (match := _SIMPLE.match(rest)) and (command := simple_command(match[0])):
        commands.append(command)
        rest = rest[match.end() :]
        if not rest:
            return commands
        if not rest.startswith("|"):
            break
        rest = rest[1:]
    return None
