"""Mirrors the student's variables into the examiner while an isolated test runs."""

import ast
import builtins
import re
from collections.abc import Iterable, Mapping

from ares_kernel.assignment.scopes import bound_names, global_reads, own_nodes
from ares_kernel.assignment.seal import Seal
from ares_kernel.assignment.sealing import parse_cell
from ares_kernel.examiner.proxies.classes import is_proxy
from ares_kernel.examiner.rpc.updates import ABSENT, RESTORED, bind
from ares_kernel.trust.names import Names

_READS_ALL = {"eval", "exec", "doctest", "timeit", "dir", "__main__"}
OUTPUT_HISTORY = re.compile(r"_{1,3}|_\d+|Out")  # IPython's names for the values that cells have shown


class Mirror:
    """Decides, in the examiner, which side owns each name, and keeps the shared names in sync."""

    def __init__(self, names: Names, seal: Seal) -> None:
        self._names = names
        self._namespace = names.namespace
        self._solution_names = seal.solution("names")
        self._solution_reads = seal.solution("reads")
        self._own: set[str] = set()  # imported by trusted cells, or bound by tests
        self._in_functions: set[str] = set()  # what the functions of trusted cells read
        self._known: dict[str, object] = {}  # the values that were last synchronised with the student's side
        self._set_aside: dict[str, object] = {}  # this side's values from set-up cells
        self._unpatched: dict[str, object] = {}  # this side's values of names that each side has its own version of
        self._patched: set[str] = set()  # by the running test, as in mock.patch("__main__.name")
        self._asked: set[str] = set()
        self._deleted: set[str] = set()

    def note_trusted(self, tree: ast.Module, is_test: bool) -> None:
        definitions = [
            node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda | ast.AsyncFunctionDef)
        ]
        used = global_reads(ast.Module(definitions, []))  # type: ignore[arg-type]
        used |= {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}
        self._in_functions |= used
        if not is_test:
            self._solution_reads |= used  # the student's code calls its own copies of these functions
            imported = bound_names(node for node in own_nodes(tree.body) if isinstance(node, ast.alias))
            self._own = self._own - bound_names(tree.body) | (imported & self._namespace.keys()) - self._solution_names

    def note_student_cell(self, text: str) -> None:
        """Returns a name to the student if the exercise asks for it and the student binds it after a test did."""
        if contested := self._own & self._solution_names:
            self._own -= bound_names(parse_cell(text).body) & contested

    def wanted(self, tree: ast.Module, theirs: Iterable[object]) -> list[str]:
        """Returns the names to mirror. Only names that the student already has are requested, so no test text leaks."""
        nodes = list(ast.walk(tree))
        texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
        used = global_reads(tree) | self._in_functions | {node.id for node in nodes if isinstance(node, ast.Name)}
        used |= {text.removeprefix("__main__.") for text in texts}
        used |= {word for text in texts for word in re.findall(r"@(\w+)", text)}  # in DataFrame.query
        imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
        reads_all = (used | imported) & _READS_ALL
        if "get_ipython" in used:  # a magic's text
            used |= {word for text in texts for word in re.findall(r"\w+", text)}
        offered = {name for name in theirs if type(name) is str and name.isidentifier()}
        history = set(filter(OUTPUT_HISTORY.fullmatch, offered))
        read = [name for name in offered - history if name in used or (reads_all and name[0] != "_")]
        given = {name for name in read if not name.startswith("__") and not self._names.is_kept(name)} - self._own
        if history & used:
            given |= (history & global_reads(tree)) - bound_names(tree.body)
        return sorted(given)

    def begin(self, names: list[str], tree: ast.Module) -> None:
        self._set_aside = {name: self._namespace.pop(name) for name in names if name in self._namespace}
        assigned = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} | bound_names(tree.body)
        self._patched = set(re.findall(r"__main__\.(\w+)", ast.dump(tree)))
        assigned |= self._patched
        passed_on = {name for name in assigned if self._reaches_student(name)} - set(names)
        self._asked = set(names)
        on_both_sides = (name for name in passed_on if name in vars(builtins) or self._names.is_kept(name))
        self._unpatched = {name: self._namespace.get(name, ABSENT) for name in on_both_sides}
        self._known = dict.fromkeys(names, ABSENT) | {name: self._namespace.get(name, ABSENT) for name in passed_on}

    def keeps_in_sync(self, name: str, value: object) -> bool:
        """Whether the student's process has this value under this name, or will get it with the next message."""
        return name in self._known and (value is self._known[name] or self._reaches_student(name))

    def _reaches_student(self, name: str) -> bool:
        return name in self._solution_reads or name in self._patched or name in vars(builtins)

    def take(self, changes: Mapping[str, object]) -> None:
        """Applies the student's changes, but only to names that were requested or that the solution binds."""
        for name, value in changes.items():
            if value is not RESTORED and name in self._known and (name in self._asked or name in self._solution_names):
                bind(self._namespace, name, value)
                self._known[name] = value

    def changes(self) -> dict[str, object]:
        """Returns the names that the test has bound or deleted, and that the student's code is meant to see."""
        found: dict[str, object] = {}
        for name, known in list(self._known.items()):
            now = self._namespace.get(name, ABSENT)
            if now is known or OUTPUT_HISTORY.fullmatch(name):
                continue
            is_answer = name in self._solution_names and (callable(now) or is_proxy(now))
            if name in self._unpatched and now is self._unpatched[name]:
                found[name] = RESTORED
                self._known[name] = now
                self._asked.discard(name)
            elif now is ABSENT or name in self._deleted or is_answer or self._reaches_student(name):
                found[name] = now
                self._known[name] = now
                self._asked.add(name)
                if now is ABSENT:
                    self._deleted.add(name)
            else:
                del self._known[name]
                self._set_aside.pop(name, None)
                self._own.add(name)
        return found

    def end(self, tree: ast.Module) -> None:
        self._own |= (bound_names(tree.body) & self._namespace.keys()) - self._asked
        for name in self._asked & self._known.keys() - self._own:
            self._namespace.pop(name, None)
        self._namespace.update({name: value for name, value in self._set_aside.items() if name not in self._own})
        self._known = {}
        self._set_aside = {}
        self._deleted = set()
