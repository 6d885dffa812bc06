"""YAML as plain data, with the line of every key.

Every scalar stays text, and the models convert it. So `no` can be a name, and `1.10` an argument.
"""

from pathlib import Path

import yaml

from ares_kernel.language import _
from ares_kernel.util.errors import SetupError

MAX_VALUES = 20_000
MAX_DEPTH = 20
Location = tuple[str | int, ...]
Tree = str | list["Tree"] | dict[str, "Tree"] | None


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
        mark = error.problem_mark or error.context_mark
        raise SetupError.at(path, mark.line + 1 if mark else None, _syntax_cause(error)) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise SetupError.at(path, line, _("this is not UTF-8 text; save the file as UTF-8")) from None
    except RecursionError:
        raise SetupError.at(
            path, None, _("more than {max_depth} levels of nesting").format(max_depth=MAX_DEPTH)
        ) from None
    return (None if root is None else plain(root, ())), lines


def _syntax_cause(error: yaml.MarkedYAMLError) -> str:
    if "'\\t'" in str(error.problem):
        return _("there is a tab here, and YAML takes only spaces; replace it")
    if "alias" in str(error.context):
        return _('a bare * starts a YAML alias; write "*" in quotes')
    if "escape" in str(error.problem):
        return _("in double quotes a backslash is an escape; write paths with /")
    if error.context_mark:
        words = _("this is not valid YAML: {problem} ({context} from line {line})")
        return words.format(problem=error.problem, context=error.context, line=error.context_mark.line + 1)
    return _("this is not valid YAML: {problem}").format(problem=error.problem)
