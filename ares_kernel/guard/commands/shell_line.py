"""Parses a shell line that is one simple command or a pipeline of simple commands."""

import re
import shlex
from typing import NamedTuple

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
    while match := _SIMPLE.match(rest):
        if not (command := simple_command(match[0])):
            break
        commands.append(command)
        rest = rest[match.end() :]
        if not rest:
            return commands
        if not rest.startswith("|"):
            break
        rest = rest[1:]
    return None
