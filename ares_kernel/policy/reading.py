"""Reads a policy file, and turns its mistakes into error messages."""

import difflib
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, get_args, get_origin

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ares_kernel.language import N_, _, known_language, language_of_locale
from ares_kernel.policy import ares2
from ares_kernel.policy.discovery import MAX_POLICY_BYTES, find_policy
from ares_kernel.policy.model import Policy
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.util.errors import SetupError, read_bounded
from ares_kernel.util.models import KeyPath, Model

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
    """Returns YAML as plain data, and the line of every key.

    Every scalar stays text, and the models convert it. So `no` can be a name, and `1.10` an argument.
    """
    lines: dict[Location, int] = {}

    def plain(node: yaml.Node, at: Location) -> Tree:
        line = lines.setdefault(at, node.start_mark.line + 1)
        if len(lines) > MAX_VALUES or len(at) > MAX_DEPTH:
            cause = _(
                "the file has more than {max_values:,} values or {max_depth} levels, including aliases; simplify it"
            )
            raise SetupError.at(path, line, cause.format(max_values=MAX_VALUES, max_depth=MAX_DEPTH))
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
                cause = _("duplicate key {key!r}; merge it with the one in line {first}")
                raise SetupError.at(path, line, cause.format(key=key.value, first=first))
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
        cause = _("more than {max_depth} levels of nesting").format(max_depth=MAX_DEPTH)
        raise SetupError.at(path, None, cause) from None
    return (None if root is None else plain(root, ())), lines


def _syntax_error(error: yaml.MarkedYAMLError, path: Path) -> SetupError:
    """Says what to check. PyYAML's own text is English, and describes its parser instead of the mistake."""
    report = f"{error.context}: {error.problem}"
    advice = next(advice for pattern, advice in _SYNTAX_ADVICE.items() if re.search(pattern, report))
    # PyYAML notices an unfinished part only on a later line, and gives its start as the context.
    is_unfinished = re.search(_UNFINISHED, report)
    mark = (error.context_mark if is_unfinished else None) or error.problem_mark or error.context_mark
    return SetupError.at(path, mark.line + 1 if mark else None, _(advice))


def language_in(folder: Path, given: Path | None = None) -> str:
    """Returns the policy's language, or else the locale's. Errors in a policy are reported in its own language."""
    name = ""
    with suppress_and_log((SetupError, OSError), "The policy's language cannot be read"):
        if policy_file := find_policy(folder.resolve(), given):
            name = _named_in(policy_file)
    return known_language(name) or language_of_locale()


def _named_in(policy_file: Path) -> str:
    """Finds the language without validating the policy, which may be invalid."""
    data = read_bounded(policy_file, MAX_POLICY_BYTES)
    with suppress_and_log(SetupError, "The policy is not valid YAML; searching its lines for the language"):
        tree = parse(data, policy_file)[0]
        return str(tree.get("language")) if isinstance(tree, dict) else ""
    line = re.search(rb"""^language: *["']?([\w-]+)""", data, re.MULTILINE)
    return line[1].decode() if line else ""


M = TypeVar("M", bound=Model)

_UNKNOWN_KEY = "unexpected_keyword_argument"  # as pydantic calls it
_NO_DENY = N_("a policy has no deny rules: everything that is not listed under allow is denied, so grant less")
_BY_STARTER = N_("remove this key: a thread has the rights of the code that started it")
_INSTEAD = {
    "whitelistpath": N_("write a grant under allow.files; it takes prefixes, not globs or regular expressions"),
    "whitelistpackage": N_("list the package under allow.imports"),
    "whitelistclass": N_("list the module under trusted.modules, if students cannot change its file"),
    "addtrustedpackage": N_(
        "list each module under trusted.modules; naming a package does not make its modules trusted"
    ),
    "allowlocalport": N_("write a grant under allow.network; note that port 0 means every port"),
    "allowthreads": N_(
        "write a grant under allow.threads; it counts the threads started, not the threads running at once"
    ),
    "trustedthreads": _BY_STARTER,
    "disablethreadgroupcheckfor": _BY_STARTER,
    "stricttimeout": N_("write limits.timeout, in seconds"),
    "whitelist": N_("write allow"),
    **dict.fromkeys(("deny", "blacklist", "block", "forbid", "disallow", "exclude", "denied"), _NO_DENY),
}
_NO_INTEGER = N_("{name}: the value should be a valid integer, not {given}")
_NO_NUMBER = N_("{name}: the value should be a number, not {given}")
_NO_BOOLEAN = N_("{name}: the value should be a valid boolean, true or false, not {given}")
# Messages by pydantic's error type. Its own messages are never shown, because they exist only in English.
_EXPECTED = {
    "missing": N_("{name} is missing"),
    "literal_error": N_("{name}: the value should be {expected}, not {given}"),
    "greater_than": N_("{name}: the value should be greater than {gt:g}, not {given}"),
    "greater_than_equal": N_("{name}: the value should be at least {ge:.0f}, not {given}"),
    "less_than_equal": N_("{name}: the value should be at most {le:.0f}, not {given}"),
    **dict.fromkeys(("int_parsing", "int_type", "int_from_float"), _NO_INTEGER),
    **dict.fromkeys(("float_parsing", "float_type"), _NO_NUMBER),
    "too_short": N_("{name} is empty; list at least one value, or remove the entry"),
    "tuple_type": N_("{name}: the value should be a list, like [a, b], not {given}"),
    "string_type": N_("{name}: the value should be one name or text, not {given}"),
    **dict.fromkeys(("bool_parsing", "bool_type"), _NO_BOOLEAN),
}


@dataclass(frozen=True)
class PolicyFile:
    """A policy as it was read, with the digest of its bytes and the notes from converting an Ares 2 file."""

    policy: Policy
    digest: str
    notes: tuple[str, ...] = ()
    keys: frozenset[KeyPath] = frozenset()  # the keys that the file sets, even if only to the default value


def read_policy(path: Path) -> PolicyFile:
    return parse_policy(read_bounded(path, MAX_POLICY_BYTES), path)


def parse_policy(data: bytes, path: Path) -> PolicyFile:
    tree, lines = parse(data, path)
    if tree is None:
        raise SetupError.at(path, 1, _("the file is empty; a policy needs at least the line `version: 1`"))
    digest = hashlib.sha256(data).hexdigest()
    if isinstance(tree, dict) and tree.keys() & ares2.ROOT_KEYS:
        conversion = ares2.Conversion(_validated(ares2.Ares2Policy, tree, path, lines), path.parent)
        policy = _validated(Policy, conversion.tree, path, lines={(): 0})  # the converted tree has no line numbers
        return PolicyFile(policy, digest, tuple(conversion.notes), frozenset(_key_paths(conversion.tree)))
    return PolicyFile(_validated(Policy, tree, path, lines), digest, keys=frozenset(_key_paths(tree)))


def _key_paths(tree: object, at: KeyPath = ()) -> Iterator[KeyPath]:
    if isinstance(tree, dict):
        for key, value in tree.items():
            if value is not None:
                yield (*at, key)
                yield from _key_paths(value, (*at, key))


def _validated(model: type[M], tree: object, path: Path, lines: dict[Location, int]) -> M:
    try:
        return model.checked(_without_empty_keys(tree, model, ()))
    except ValidationError as error:
        raise SetupError(_describe(error, model, path, lines)) from None


def _without_empty_keys(tree: object, model: type[Model], at: Location) -> object:
    """Removes known keys that have no value. Unknown keys stay, so that they are reported."""
    if isinstance(tree, list):
        return [_without_empty_keys(item, model, (*at, index)) for index, item in enumerate(tree)]
    if not isinstance(tree, dict):
        return tree
    if at == ("policies",):
        return {key: _without_empty_keys(value or {}, model, (*at, key)) for key, value in tree.items()}
    # An empty `stdlib` could mean none of it or all of it.
    optional = set(_keys_at(model, at)) - {"stdlib"}
    return {
        key: "" if value is None else _without_empty_keys(value, model, (*at, key))
        for key, value in tree.items()
        if value is not None or key not in optional
    }


def _describe(error: ValidationError, model: type[Model], path: Path, lines: dict[Location, int]) -> str:
    problems = error.errors()
    misspelt = {problem["loc"][:-1] for problem in problems if problem["type"] == _UNKNOWN_KEY}
    messages = []
    for problem in problems:
        at = problem["loc"]
        follows_from_another = problem["type"] == "too_short" and problem["input"]
        if follows_from_another or (problem["type"] == "missing" and at[:-1] in misspelt):
            continue
        line = next(lines[at[:end]] for end in range(len(at), -1, -1) if at[:end] in lines or not end)
        messages.append(str(SetupError.at(path, line, _cause(problem, model))))
    return "\n".join(messages[:10])


def _cause(problem: ErrorDetails, model: type[Model]) -> str:
    at = problem["loc"]
    kind = problem["type"]
    given = problem["input"]
    name = ".".join(part for part in at if isinstance(part, str)) or _("the file")
    if kind == _UNKNOWN_KEY:
        advice = _instead(str(at[-1]), _keys_at(model, at[:-1]))
        return _("unknown key {key!r}; {advice}").format(key=at[-1], advice=advice)
    if name == "version" and kind == "missing":
        return _("version is missing; start the file with `version: 1`")
    if name == "version":
        return _("version {given} is unknown; this release reads version 1").format(given=given)
    if name.endswith("stdlib") and given == "":
        message = _("{name} has no value; write [] to allow no standard modules, or remove the key to allow all")
        return message.format(name=name)
    if kind in ("dataclass_type", "dict_type"):
        keys = ", ".join(_keys_at(model, at)) or _("names")
        return _("{name} needs keys ({keys}), not {given!r:.60}").format(name=name, keys=keys, given=given)
    if name.endswith("files.access") and given == "write":
        message = _("{name}: there is no 'write'; use 'create' for new files and 'overwrite' for existing files")
        return message.format(name=name)
    if kind == "value_error":
        return f"{name}: {problem['ctx']['error']}"
    details = dict(problem.get("ctx", {}))
    others, _or, last = details.get("expected", "").rpartition(" or ")
    if others:
        details["expected"] = _("{others} or {last}").format(others=others, last=last)
    message = _(_EXPECTED[kind]) if kind in _EXPECTED else _("{name}: {given} is not a valid value here")
    return message.format(name=name, given=f"{given!r:.60}", **details)


def _instead(key: str, valid: list[str]) -> str:
    plain = key.lower().lstrip("@").replace("_", "").replace("-", "")
    if advice := next((advice for start, advice in _INSTEAD.items() if plain.startswith(start)), None):
        return _(advice)
    for section in ("allow", "limits", "trusted", "grading"):
        if section in valid and key in _keys_at(Policy, (section,)):
            return _("it belongs under {section}: indent it there").format(section=section)
    if near := difflib.get_close_matches(key.lower(), valid, 1):
        return _("did you mean {key!r}?").format(key=near[0])
    return _("the keys here are {keys}").format(keys=", ".join(valid))


def _keys_at(model: type[Model] | None, at: Location) -> list[str]:
    """Returns the keys that are valid at a location in the file. List indexes and policy names are skipped."""
    fields = model.fields_by_key() if model else {}
    if not at:
        return list(fields)
    if at[0] not in fields:
        return _keys_at(model, at[1:])
    kind = fields[str(at[0])].type
    if get_origin(kind) is dict:  # its keys are the author's own names, and may look like ours
        return _keys_at(_model_in(kind), at[2:]) if at[1:] else []
    return _keys_at(_model_in(kind), at[1:])


def _model_in(annotation: object) -> type[Model] | None:
    if isinstance(annotation, type) and issubclass(annotation, Model):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
