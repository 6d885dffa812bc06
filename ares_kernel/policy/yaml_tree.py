"""YAML as plain data, with the line of every key.

Every scalar stays text, and the models convert it. So `no` can be a name, and `1.10` an argument.
"""

import re
from pathlib import Path

import yaml

from ares_kernel.language import N_, _
from ares_kernel.util.errors import SetupError

MAX_VALUES = 20_000
MAX_DEPTH = 20
Location = tuple[str | int, ...]
Tree = str | list["Tree"] | dict[str, "Tree"] | None

_UNFINISHED = "simple key|quoted scalar: found unexpected|flow (sequence|mapping)"
# The first pattern that matches PyYAML's "context: problem" gives the advice.
_SYNTAX_ADVICE = {
    r"'\\t'": N_("there is a tab here, and YAML takes only spaces; replace it"),
    "'`'": N_("this is not valid YAML; remove the backticks, which were probably copied from a web page"),
    "alias": N_('a bare * starts a YAML alias; write "*" in quotes'),
    "escape": N_("in double quotes a backslash is an escape; write paths with /"),
    "simple key": N_("this is not valid YAML; check that the key is followed by a colon and a space"),
    "quoted scalar": N_("this is not valid YAML; check that the quotation mark that opens here is closed"),
    "any token|a tag|tag handle|anchor|directive|block scalar": N_(
        "this is not valid YAML; put a value in quotes if it starts with a symbol such as @, !, & or >"
    ),
    "flow (sequence|mapping|node)": N_(
        "this is not valid YAML; check that each bracket is closed, and that there is one comma between entries"
    ),
    "single document": N_("this is not valid YAML for a policy, which is one document; remove the line ---"),
    "mapping values": N_(
        "this is not valid YAML; check the indentation, and that each key here and in the line above is followed by "
        "a colon and a space. Put a value in quotes if it contains a colon"
    ),
    "": N_(
        "this is not valid YAML; check that this line is indented like the other entries of its section, "
        "and that it has no extra bracket or quotation mark"
    ),
}


def parse(data: bytes, path: Path) -> tuple[Tree, dict[Location, int]]:
    lines: dict[Location, int] = {}

    def plain(node: yaml.Node, at: Location) -> Tree:
        line = lines.setdefault(at, node.start_mark.line + 1)
        if len(lines) > MAX_VALUES or len(at) > MAX_DEPTH:
            raise SetupError.at(
                path,
                line,
                _(
                    "the file has more than {max_values:,} values or {max_depth} levels, including aliases; simplify it"
                ).format(max_values=MAX_VALUES, max_depth=MAX_DEPTH),
            )
        if isinstance(node, yaml.ScalarNode):
            return None if node.value in ("", "null") and not node.style else node.value
        if isinstance(node, yaml.SequenceNode):
            return [plain(item, (*at, index)) for index, item in enumerate(node.value)]
        mapping = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise SetupError.at(path, line, _("a key must be a word"))
            if first := lines.get((*at, key.value)):
                raise SetupError.at(
                    path,
                    line,
                    _("duplicate key {key!r}; merge it with the one in line {first}").format(
                        key=key.value, first=first
                    ),
                )
            lines[(*at, key.value)] = line
            mapping[key.value] = plain(value, (*at, key.value))
        return mapping

    try:
        root = yaml.compose(data, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        if (at := data.find("\N{NO-BREAK SPACE}".encode())) >= 0:
            cause = _("there is a no-break space here, probably copied from a web page; replace it with a normal space")
            raise SetupError.at(path, data.count(b"\n", 0, at) + 1, cause) from None
        raise _syntax_error(error, path) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise SetupError.at(path, line, _("this is not UTF-8 text; save the file as UTF-8")) from None
    except RecursionError:
        raise SetupError.at(
            path, None, _("more than {max_depth} levels of nesting").format(max_depth=MAX_DEPTH)
        ) from None
    return (None if root is None else plain(root, ())), lines


def _syntax_error(error: yaml.MarkedYAMLError, path: Path) -> SetupError:
    """Says what to check. PyYAML's own text is English, and describes its parser instead of the mistake."""
    report = f"{error.context}: {error.problem}"
    advice = next(advice for pattern, advice in _SYNTAX_ADVICE.items() if re.search(pattern, report))
    # PyYAML notices an unfinished part only on a later line, and gives its start as the context.
    is_unfinished = re.search(_UNFINISHED, report)
    mark = (error.context_mark if is_unfinished else None) or error.problem_mark or error.context_mark
    return SetupError.at(path, mark.line + 1 if mark else None, _(advice))
