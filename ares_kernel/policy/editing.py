"""Changes a policy file, and keeps its comments, its order and its spellings."""

import codecs
import io
import logging
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError

from ares_kernel.policy import yaml_tree
from ares_kernel.policy.discovery import MAX_POLICY_BYTES
from ares_kernel.policy.model import Policy
from ares_kernel.policy.reading import parse_policy
from ares_kernel.policy.writing import as_data, as_yaml
from ares_kernel.util.errors import SetupError, read_bounded

# Takes the comments out of a YAML text, and puts them back after it was edited.
#
# A round-trip parser hangs a comment on the entry before it. Removing the last grant of a list would so remove the
# heading of the next section too. Here a comment belongs to the entry that it stands beside or above.

Address = tuple[str, ...]  # the keys that lead to an entry; in a list, its `entry_name`
_NAMING_KEYS = ("path", "host", "run", "class")


def entry_name(entry: object) -> str:
    """What a grant is about, which stays when its access or its place in the list changes."""
    if isinstance(entry, dict):
        return next((str(entry[key]) for key in _NAMING_KEYS if key in entry), "")
    return str(entry)


@dataclass(frozen=True)
class Line:
    """One line of a YAML text."""

    code: str
    comment: str  # with the spaces before it
    is_content: bool  # or else it is blank, or only a comment


def split_lines(text: str) -> list[Line]:
    """The scanner knows which # starts a comment: one that is in no token."""
    in_token = bytearray(len(text) + 1)
    for token in yaml.scan(text, yaml.BaseLoader):
        for index in range(token.start_mark.index, token.end_mark.index):
            in_token[index] = True
    lines = []
    start = 0
    for line in text.removesuffix("\n").split("\n"):
        cut = next((at for at, sign in enumerate(line) if sign == "#" and not in_token[start + at]), len(line))
        code = line[:cut].rstrip()
        lines.append(Line(code, line[len(code) :].rstrip(), bool(code or in_token[start])))
        start += len(line) + 1
    return lines


def without_comments(text: str) -> str:
    return "".join(line.code + "\n" for line in split_lines(text) if line.is_content)


def _addresses(text: str) -> dict[int, list[Address]]:
    """The entries that start in each line, the outermost first. Lines count from 0."""
    tree, numbers = yaml_tree.parse(text.encode(), Path("the policy"))
    found = defaultdict[int, list[Address]](list)
    for location, number in numbers.items():
        node = tree
        address = []
        for step in location:
            if isinstance(node, list):
                node = node[int(step)]
                address.append(entry_name(node))
            elif isinstance(node, dict):
                node = node[str(step)]
                address.append(str(step))
        if address:
            found[number - 1].append(tuple(address))
    return found


def with_comments(text: str, original: str, notes: Mapping[Address, str], stale: re.Pattern[str]) -> str:
    """`text`, with the comments of `original` but the `stale` ones, and `notes` where they leave room."""
    lines = text.removesuffix("\n").split("\n")
    addresses = _addresses(text)
    line_of = {address: number for number, here in reversed(addresses.items()) for address in here}
    above = defaultdict[int, list[str]](list)
    beside: dict[int, str] = {}
    waiting: list[str] = []  # whole lines, for the entry that follows them
    after_last = 0  # the line after the last entry that is still there
    old_addresses = _addresses(original)
    for old_number, line in enumerate(split_lines(original)):
        is_stale = bool(stale.fullmatch(line.comment.lstrip(" \t#")))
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


log = logging.getLogger(__name__)

_MIN_POLICY = b"version: 1\n"


def edited(path: Path | None, policy: Policy, notes: Mapping[Address, str], stale: re.Pattern[str]) -> str:
    """The text of the file, changed to say `policy`. `notes` are new comments, and `stale` matches those to drop."""
    data = read_bounded(path, MAX_POLICY_BYTES) if path else _MIN_POLICY
    name = path or Path("the policy")
    original = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    newline = "\r\n" if "\r\n" in original else "\n"
    original = re.sub("\r\n|[\r\x85\u2028\u2029]", "\n", original)  # all that YAML takes for a line's end
    old = parse_policy(data, name).policy
    try:
        text = with_comments(_round_trip(without_comments(original), old, policy), original, notes, stale)
        if _unordered(as_data(parse_policy(text.encode(), name).policy)) == _unordered(as_data(policy)):
            return text.replace("\n", newline)
    except (YAMLError, SetupError):
        log.debug("%s cannot be edited in place", name, exc_info=True)
    # An Ares 2 file, or one in which an alias ties two sections together, gets a new layout.
    return with_comments(as_yaml(policy), original, notes, stale).replace("\n", newline)


def _round_trip(text: str, old: Policy, new: Policy) -> str:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.explicit_start = text.startswith("---")
    yaml.width = 10**6
    step = min(map(len, re.findall(r"^( +)\w", text, re.MULTILINE)), default=2)
    offset = 0 if re.search(r"^( *)\w+:\n\1- ", text, re.MULTILINE) else step
    yaml.indent(mapping=step, sequence=offset + 2, offset=offset)
    document = _changed(yaml.load(text), as_data(old), as_data(new))
    written = io.StringIO()
    yaml.dump(document, written)
    return written.getvalue()


def _changed(node: object, old: object, new: object) -> object:
    """`node` is the file's spelling of `old`. The result spells `new`, with as much of it as can stay."""
    if old == new:
        return node
    if isinstance(node, CommentedMap) and isinstance(old, dict) and isinstance(new, dict) and node:
        for key in old.keys() - new.keys():
            if key == "allow":  # the heading stays, for the grants that are commented out below it
                node[key] = None
            else:
                node.pop(key, None)
        for key, value in new.items():
            if key == "args" and old.get(key) != value:  # the one list whose order counts
                node[key] = _spelled(value, on_one_line=True)
            elif old.get(key) != value:
                node[key] = _changed(node.get(key), old.get(key), value)
        return node
    if isinstance(node, CommentedSeq) and isinstance(old, list) and isinstance(new, list) and node and new:
        return _changed_list(node, old, new)
    return _spelled(new)


def _changed_list(node: CommentedSeq, old: list[object], new: list[object]) -> CommentedSeq:
    entries = CommentedSeq()
    added = list(new)
    for spelling, entry in zip(node, old, strict=True):
        alike = [each for each in added if entry_name(each) == entry_name(entry)]
        if alike:
            successor = entry if entry in alike else alike[0]
            added.remove(successor)
            entries.append(_changed(spelling, entry, successor))
    entries.extend(_spelled(entry, on_one_line=True) for entry in added)
    if node.fa.flow_style():
        entries.fa.set_flow_style()
    return entries


def _spelled(value: object, on_one_line: bool = False) -> object:
    """Sections and lists take a line for each entry, and a grant takes one line."""
    node: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        node = CommentedMap((key, _spelled(inner, on_one_line)) for key, inner in value.items())
    elif isinstance(value, list):
        node = CommentedSeq(_spelled(entry, on_one_line=True) for entry in value)
    else:
        return value
    if on_one_line or not value:
        node.fa.set_flow_style()
    return node


def _unordered(data: object) -> object:
    """For comparing, as the file keeps its own order of grants."""
    if isinstance(data, dict):
        return {key: value if key == "args" else _unordered(value) for key, value in sorted(data.items())}
    if isinstance(data, list):
        return sorted(map(_unordered, data), key=repr)
    return data
