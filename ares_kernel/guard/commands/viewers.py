"""Checks read-only programs such as `cat` and `ls`. Their file arguments count as reads by the student's code.

The room has the combined rights of all code that runs in it, and a laptop may have no room at all. This check is
therefore what restricts `!cat` to the student's own files. Like the rest of the guard, it only prevents accidents: a
file can change between this check and the program's access.
"""

import os
import re
from collections.abc import Callable, Sequence

from ares_kernel.guard.commands.expansion import Unpredictable

_LISTS_BELOW = re.compile(r"-[^-]*R.*|--rec.*")
_FOLLOWS_LINKS = re.compile(r"-[^-]*L.*|--der.*")
_MAY_TAKE_A_VALUE = re.compile(r"-[^-]*[DITw]|--(?!colou?r$)[\w-]+")  # options of ls
_NAMES_FROM_A_FILE = re.compile(r"--f.*")  # wc --files0-from, which may be abbreviated


def check_reads(name: str, arguments: Sequence[str], folder: str, check: Callable[[str], None]) -> None:
    """Calls `check` with the real path of each file or folder that the viewer can read."""
    if name in ("echo", "pwd"):
        return
    if name == "wc" and (option := next(filter(_NAMES_FROM_A_FILE.fullmatch, arguments), None)):
        raise Unpredictable(option)
    # An option's value also counts as a file if a file of that name exists.
    paths = [os.path.join(folder, word) for word in arguments if word]
    if name == "ls" and not _names_a_file(arguments):
        paths.append(folder)
    for path in map(os.path.realpath, filter(os.path.exists, paths)):
        check(path)
        if name == "ls" and any(map(_LISTS_BELOW.fullmatch, arguments)):
            _check_below(path, any(map(_FOLLOWS_LINKS.fullmatch, arguments)), check)


def _names_a_file(arguments: Sequence[str]) -> bool:
    pairs = zip(["", *arguments], arguments, strict=False)
    return any(word and not word.startswith("-") and not _MAY_TAKE_A_VALUE.fullmatch(before) for before, word in pairs)


def _check_below(top: str, follows_links: bool, check: Callable[[str], None]) -> None:
    seen = {top}
    for parent, folders, _ in os.walk(top, followlinks=follows_links):
        for name in list(folders):
            path = os.path.join(parent, name)
            real = os.path.realpath(path)
            if real in seen or (os.path.islink(path) and not follows_links):
                folders.remove(name)
            else:
                check(real)
                seen.add(real)
