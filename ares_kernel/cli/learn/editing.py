"""Changes a policy file while keeping its comments, its order and the way its values are written.

Each comment belongs to the entry that it is beside or above, or to the section that it is indented under. A grant's
comments are removed with the grant. ruamel.yaml ties a comment to the entry before it, so it edits the text without
comments, and they are put back afterwards.
"""

import codecs
import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ares_kernel.policy import reading
from ares_kernel.policy.discovery import MAX_POLICY_BYTES
from ares_kernel.policy.model import Policy
from ares_kernel.policy.reading import parse_policy
from ares_kernel.policy.writing import as_data, as_yaml, flow
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.util.errors import SetupError, read_bounded
from ares_kernel.util.models import KeyPath

# Matches the comments that `PolicyUpdate` writes. The next run replaces them.
_OWN_COMMENT = re.compile(
    r"(.+\.ipynb, )?cell \d+|the slowest cell took [\d.]+ s|\d+ MB were used|Learned from .+\.ipynb'?\."
)
_MIN_POLICY = b"version: 1\n"
Address = tuple[str, ...]  # the keys that lead to an entry; in a list, its `entry_name`
_NAMING_KEYS = ("path", "host", "run", "class")


def entry_name(entry: object) -> str:
    """Returns what identifies a grant, even if its access or its position in the list changes."""
    if isinstance(entry, dict):
        return next((str(entry[key]) for key in _NAMING_KEYS if key in entry), "")
    return str(entry)


@dataclass(frozen=True)
class Line:
    """One line of a YAML text."""

    code: str
    comment: str  # with the spaces before it
    is_content: bool  # False if the line is blank or only a comment

    @property
    def indent(self) -> int:
        text = self.code + self.comment
        return len(text) - len(text.lstrip())


def split_lines(text: str) -> list[Line]:
    """Splits each line into code and comment. A # starts a comment if it is outside every YAML token."""
    tokens: Iterable[Any] = yaml.scan(text, yaml.BaseLoader)  # the stubs allow marks of None, which never occur
    in_token = {index for token in tokens for index in range(token.start_mark.index, token.end_mark.index)}
    lines = []
    start = 0
    for line in text.removesuffix("\n").split("\n"):
        cut = next((at for at, sign in enumerate(line) if sign == "#" and start + at not in in_token), len(line))
        code = line[:cut].rstrip()
        lines.append(Line(code, line[len(code) :].rstrip(), bool(code) or start in in_token))
        start += len(line) + 1
    return lines


def _addresses(text: str) -> dict[int, list[Address]]:
    """Returns the entries that start on each line, outermost first. Lines are counted from 0."""
    tree, numbers = reading.parse(text.encode(), Path("the policy"))
    found = defaultdict[int, list[Address]](list)
    for location, number in numbers.items():
        node: Any = tree
        address = []
        for step in location:
            node = node[step]
            address.append(step if isinstance(step, str) else entry_name(node))
        if address:
            found[number - 1].append(tuple(address))
    return found


def _owner(lines: list[Line], number: int) -> int | None:
    """Returns the line that a line's comment is about. Blank lines and the heading of the file have none."""
    if lines[number].is_content:
        return number
    before = [at for at in range(number) if lines[at].is_content]
    if not lines[number].comment or not before:
        return None
    indent = lines[number].indent
    following = next((at for at in range(number, len(lines)) if lines[at].is_content), None)
    if following is not None and indent <= lines[following].indent:
        return following
    return next((at for at in reversed(before) if lines[at].indent < indent), None)


def with_comments(text: str, original: str, notes: Mapping[Address, str]) -> str:
    """Adds the comments of `original` to `text`, except Ares's own. Lines without a comment get their `notes`."""
    lines = text.removesuffix("\n").split("\n")
    addresses = _addresses(text)
    line_of = {address: number for number, here in reversed(addresses.items()) for address in here}
    above = defaultdict[int, list[str]](list)
    beside: dict[int, str] = {}
    waiting: list[str] = []  # whole lines, for the entry that follows them
    after_last = 0  # the line after the last entry that is still there
    old_addresses = _addresses(original)
    old_lines = split_lines(original)
    removed = {
        number
        for number, here in old_addresses.items()
        if all("allow" in each and each not in line_of for each in here)
    }
    for old_number, line in enumerate(old_lines):
        is_stale = bool(_OWN_COMMENT.fullmatch(line.comment.lstrip(" \t#"))) or _owner(old_lines, old_number) in removed
        comment = "" if is_stale else line.comment
        if not line.is_content:
            waiting += [] if is_stale else [comment]
            continue
        number = next((line_of[each] for each in old_addresses[old_number] if each in line_of), None)
        above[after_last if number is None else number] += waiting
        waiting = []
        if number is None and comment:  # the entry is gone, and the comment would make no sense without it
            indent = line.code.removesuffix(line.code.lstrip())
            above[after_last].append(f"{indent}# {line.code.lstrip()}{comment}")
        elif number is not None:
            after_last = number + 1
            if comment:
                beside[number] = beside.get(number, "") + comment
    for number, here in addresses.items():
        if here and here[0] in notes:
            beside.setdefault(number, f"  # {notes[here[0]]}")
    result = []
    for number, code in enumerate(lines):
        result += [*above[number], code + beside.get(number, "")]
    return "".join(line + "\n" for line in [*result, *above[len(lines)], *waiting])


def edited(path: Path | None, policy: Policy, notes: Mapping[Address, str], explicit: Collection[KeyPath] = ()) -> str:
    """Returns the text of the file, changed so that it describes `policy`. `notes` are new comments.

    The `explicit` keys are written even if they have their default value, and so are the file's existing settings.
    """
    data = read_bounded(path, MAX_POLICY_BYTES) if path else _MIN_POLICY
    name = path or Path("the policy")
    original = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    newline = "\r\n" if "\r\n" in original else "\n"
    original = re.sub("\r\n|[\r\x85\u2028\u2029]", "\n", original)  # all of YAML's line endings
    old = parse_policy(data, name)
    explicit = {*explicit, *(keys for keys in old.keys if "allow" not in keys)}
    old_data, new_data = as_data(old.policy, explicit=old.keys), as_data(policy, explicit=explicit)
    with suppress_and_log((YAMLError, SetupError), "%s cannot be edited in place", name):
        text = with_comments(_round_trip(original, old_data, new_data), original, notes)
        if _unordered(as_data(parse_policy(text.encode(), name).policy)) == _unordered(as_data(policy)):
            return text.replace("\n", newline)
    # An Ares 2 file, or one in which an alias ties two sections together, gets a new layout.
    return with_comments(as_yaml(policy, explicit=explicit), original, notes).replace("\n", newline)


def _round_trip(original: str, old: object, new: object) -> str:
    """Edits the text without its comments. ruamel.yaml keeps its order, quotes, brackets, anchors and indentation."""
    text = "".join(line.code + "\n" for line in split_lines(original) if line.is_content)
    editor = YAML()
    editor.preserve_quotes = True
    editor.width = 10**6
    editor.explicit_start = text.startswith("---")
    step = min(map(len, re.findall(r"^( +)\w", text, re.MULTILINE)), default=2)
    offset = 0 if re.search(r"^( *)\w+:(?: &\S+)?\n\1- ", text, re.MULTILINE) else step
    editor.indent(mapping=step, sequence=offset + len("- "), offset=offset)
    result = io.StringIO()
    editor.dump(_changed(editor.load(text), old, new), result)
    return result.getvalue()


def _changed(node: Any, old: object, new: object) -> object:
    """Turns `node`, which represents `old`, into a node for `new`, and keeps as much of it as possible."""
    if node is not None and old == new:
        return node
    if isinstance(node, dict) and isinstance(old, dict) and isinstance(new, dict) and node:
        for key in old.keys() - new.keys():
            node.pop(key, None)
        for key, value in new.items():
            if old.get(key) != value:
                is_ordered = key == "args"  # the only list whose order matters
                node[key] = _one_line(value) if is_ordered else _changed(node.get(key), old.get(key), value)
        return node
    if isinstance(node, list) and isinstance(old, list) and isinstance(new, list) and node and new:
        kept, added = [], list(new)
        for entry_node, entry in zip(node, old, strict=True):
            if alike := [each for each in added if entry_name(each) == entry_name(entry)]:
                successor = added.pop(added.index(entry if entry in alike else alike[0]))
                kept.append(_changed(entry_node, entry, successor))
        node.clear()
        node.extend([*kept, *map(_one_line, added)])
        return node
    # Sections and lists get one line for each entry, and a grant is written on one line.
    if isinstance(new, dict):
        return {key: _changed(None, None, inner) for key, inner in new.items()}
    return list(map(_one_line, new)) if isinstance(new, list) else new


def _one_line(value: object) -> object:
    editor = YAML()
    editor.preserve_quotes = True
    return editor.load(f"[{flow(value)}]")[0]


def _unordered(data: object) -> object:
    """Sorts the data for comparison, because the file keeps its own order of grants."""
    if isinstance(data, dict):
        return {key: value if key == "args" else _unordered(value) for key, value in sorted(data.items())}
    if isinstance(data, list):
        return sorted(map(_unordered, data), key=repr)
    return data
