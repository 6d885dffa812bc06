"""The examiner's end of the bridge. It runs tests, and treats everything that it receives as untrusted."""

import ast
import doctest
import functools
import importlib
import inspect
import logging
import re
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from ares_kernel.assignment.scopes import bound_names
from ares_kernel.assignment.sealing import as_python, parse_cell
from ares_kernel.examiner.codec.packing import CannotCross, as_tuple, exactly
from ares_kernel.examiner.codec.standard_types import Parts
from ares_kernel.examiner.mirror import Mirror
from ares_kernel.examiner.proxies import objects, references
from ares_kernel.examiner.proxies.classes import is_proxy
from ares_kernel.examiner.proxies.examiner_objects import ExaminerObjects, is_offered
from ares_kernel.examiner.proxies.one_way_references import FROM_EXAMINER, FROM_STUDENT
from ares_kernel.examiner.random_streams import RandomStreams
from ares_kernel.examiner.rpc.bridge import Bridge
from ares_kernel.examiner.rpc.updates import ABSENT, Environment, EnvironmentTracker, Update
from ares_kernel.examiner.visible_names import RemoteModule, StudentModuleFinder, VisibleNames
from ares_kernel.hosts import ipython
from ares_kernel.kernel import random_state
from ares_kernel.kernel.sandbox import Sandbox
from ares_kernel.language import _
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.rules import host
from ares_kernel.trust.attribution import call_as_student
from ares_kernel.trust.names import Names
from ares_kernel.trust.pristine import PRISTINE
from ares_kernel.violations import wording
from ares_kernel.violations.errors import CellTimeout, error_for

log = logging.getLogger(__name__)

_BOOKKEEPING = ("names", "mirror", "share", "end test", "import", "rules")  # these are not counted as a test's calls
_INPUT_HISTORY = re.compile(r"\b(In|_ih|_i{1,3}|_i\d+)\b")


class ExaminerNames(Names):
    """The examiner's namespace. It pins only code, because the student's process is allowed to change data."""

    def store(self, name: str, value: object) -> None:
        if value is sys.modules.get("matplotlib.pyplot", NotImplemented):
            assert host.ask_student
            value = RemoteModule("matplotlib.pyplot", host.ask_student)
        super().store(name, value)

    def _is_instructors(self, value: object) -> bool:
        """Excludes callable objects such as models or databases, because their state is in the student's process."""
        is_code = not is_proxy(value) and (inspect.isroutine(value) or isinstance(value, type | ModuleType))
        return (is_code or type(value).__module__.startswith(("functools", "numpy"))) and super()._is_instructors(value)

    def before_cell(self, tree: ast.Module) -> ast.Module:
        objects.see_through_proxies(tree, self.namespace)
        return super().before_cell(tree)


class ExaminerSide:
    """Runs tests and serves the student's callbacks, on the watched thread of the examiner's process."""

    def __init__(self, sandbox: Sandbox, send: Callable[[bytes], None], shares_random: bool) -> None:
        self._sandbox = sandbox
        self.objects = ExaminerObjects(self.ask, sandbox, self.cannot_cross, sends=FROM_EXAMINER, accepts=FROM_STUDENT)
        self.bridge = Bridge(self, send, first_number=2)
        self._tree: ast.Module | None = None  # of the running test
        self._final_names: dict[str, object] = {}  # a test's last changes, which its last call delivers
        self._streams = RandomStreams(shares_random)
        self._cells: dict[int, str] = {}  # the cells that ran in the student's process, by execution count
        self._sharing = threading.local()
        self._served_text = ""  # the source of the student's running cell
        PRISTINE.is_needed = False
        objects.replace_isinstance()
        if not shares_random:
            random_state.AFTER_SEEDING.append(self._streams.watch)

    def ask(self, verb: str, /, *args: object, **options: object) -> object:
        if self._tree and verb not in _BOOKKEEPING:
            self._share(self._visible.unsent())
        if verb == "run cell":
            self._share(self._visible.unsent(self._visible.read_by(str(args[0]))))
        return self.bridge.ask(verb, *args, **options)

    def _share(self, values: dict[str, object]) -> None:
        """Binds variables of visible tests in the student's process. One that cannot be sent stays undefined there."""
        for name, value in values.items():
            if self._mirror.keeps_in_sync(name, value):
                continue
            self._visible.settle(name, value, is_sent=True)
            self._sharing.is_active = True
            try:
                self.ask("share", name, *([] if value is ABSENT else [value]))
            except CannotCross:
                self.ask("share", name)
            finally:
                self._sharing.is_active = False

    def install(self) -> None:
        names = self._sandbox.runner.names
        host.ask_student = self.ask
        self._mirror = Mirror(names, self._sandbox.config.seal)
        self._visible = VisibleNames(names.namespace, self._sandbox.config.seal.solution("names"))
        self._tracker = EnvironmentTracker()
        sys.meta_path.insert(0, StudentModuleFinder(self._sandbox, self.ask))
        for module, name in references.FORWARDED:
            setattr(module, name, self._forwarding(module, name))
        for source in self._sandbox.config.trusted_sources:
            with suppress_and_log(SyntaxError, "Cannot look for patches in a trusted module"):  # the import shows it
                self._tracker.expect(ast.parse(source))

    def _forwarding(self, module: ModuleType, name: str) -> Callable[..., object]:
        real = getattr(module, name)

        @functools.wraps(real)
        def forwarding(*args: object, **options: object) -> object:
            if name == "testmod" and not args and "m" not in options:  # the notebook's own docstrings, on both sides
                mine = real(**options)
                theirs: Any = self.ask("forward", "doctest", name, **options)
                return doctest.TestResults(mine.failed + theirs.failed, mine.attempted + theirs.attempted)
            value = args[0] if args else None
            if type(value) is RemoteModule:
                value = value.__ask__()
            if not is_proxy(value):
                return real(*args, **options)
            if name == "signature":
                return references.decode_signature(*as_tuple(self.ask(name, value)))
            return self.ask("forward", module.__name__, name, value, *args[1:], **options)

        return forwarding

    # Running cells.

    def before_serving(self, text: str, count: int) -> None:
        self._served_text = text
        if text:
            self._cells[count] = text
            self._mirror.note_student_cell(text)
            self._visible.note_student_cell(text)

    def after_serving(self) -> None:
        """Does nothing, because callbacks need no clean-up."""

    def refuse_other_notebook(self) -> None:
        """Rejects `%run` of a notebook in a test, since its cells are the student's code.

        A set-up cell runs them in the student's process as well.
        """
        raise self.cannot_cross(CannotCross(_("a notebook that a test runs with %run")))

    def set_up(self, text: str, policy: str | None) -> None:
        """Runs a set-up cell statement by statement, without remote calls.

        Statements that need the student's answers have already run in the student's process.
        """
        runner = self._sandbox.runner
        tree = parse_cell(text)
        self._tracker.expect(tree)
        runner.run_statements(text, policy)
        self.objects.classes |= {
            name: value
            for name, value in runner.names.pinned.items()
            if isinstance(value, type) and value.__module__ == "__main__"
        }
        self._mirror.note_trusted(tree, is_test=False)
        self._streams.take_as_agreed()

    def begin_test(self, text: str, visible_text: str | None) -> None:
        tree = parse_cell(text)
        replicas = self.bridge.codec.replicas
        self._mirror.note_trusted(tree, is_test=True)
        self._tracker.expect(tree)
        self._tracker.begin()
        self.objects.asked_for.update(_classes_named(tree, self._sandbox.runner.names.is_kept))
        if _INPUT_HISTORY.search(text):
            inputs = {count: (as_python(raw), raw) for count, raw in self._cells.items()}
            ipython.add_inputs(self._sandbox.shell, inputs)
        withdrawn = self._visible.begin_test(tree, text, visible_text)
        if withdrawn:
            # The student's code may have kept a reference, through which it would see the hidden part's changes.
            replicas.release([replica for replica in replicas.by_number.values() if replica.is_read_only])
        replicas.check_all_next()
        self._streams.take_as_agreed()
        classes = self._sandbox.config.seal.solution("classes")
        packages, theirs = as_tuple(self.ask("names", tuple(self._streams.shared), *classes))
        self._import_packages(as_tuple(packages))
        for name in withdrawn:
            self.ask("share", name)
        names = self._mirror.wanted(tree, theirs if type(theirs) is tuple else ())
        self._mirror.begin(names, tree)
        self._tree = tree
        self.ask("mirror", *names)

    def _import_packages(self, names: Parts) -> None:
        """Imports the permitted packages that the student's process has imported, since that can change a library."""
        sandbox = self._sandbox
        all_rights = sandbox.config.all_rights(trusted=False)
        granted = {name.partition(".")[0] for rights in all_rights for name in rights.allow.imports}
        for name in (exactly(str, name) for name in names):
            is_package = name.isidentifier() and name[0] != "_" and name not in sys.stdlib_module_names
            if is_package and granted & {name, "*"} and name not in sys.modules and not sandbox.modules.is_own(name):
                try:
                    importlib.import_module(name)
                except Exception:
                    log.debug("The examiner cannot import %s", name, exc_info=True)
                self._streams.undo_changes()
                sandbox.watcher.restart_countdown()  # the import is not part of the test's time
                sandbox.options.report_statement("restarts", "")

    def end_test(self, is_stopped: bool) -> None:
        if tree := self._tree:
            self._final_names = {} if is_stopped else self._mirror.changes()
            self._tree = None
            self._mirror.end(tree)
            if not is_stopped:
                self._share(self._visible.unsent())
                self.bridge.codec.replicas.check_all_next()
                self.ask("end test", *self._visible.all_unsent())

    # The `Side` protocol, which the bridge calls.

    def make_update(self, is_call: bool) -> Parts | None:
        names = self._mirror.changes() if self._tree else self._final_names
        self._final_names = {}
        environment = self._tracker.changes() if is_call and self._tree else None
        return Update(names, self._streams.changes(), environment or ()).encode()

    def take_update(self, parts: Parts) -> None:
        """Applies the changes that the student's process sent. That process may not set the examiner's environment."""
        update = Update.decode(parts)
        self._streams.apply(update.generators, may_add=False)
        if self._tree is None:
            return
        self._mirror.take(update.names)
        for handle, proxy in update.changed_copies:
            self.objects.adopt(handle, proxy)
        self.bridge.after_answer += [functools.partial(_warn, message) for message in update.warnings]

    def perform(
        self, verb: str, args: Sequence[object], options: dict[str, object], environment: Environment | None
    ) -> object:
        if verb == "member":
            module, member = args
            return self._member(exactly(str, module), exactly(str, member))
        if verb == "visible names" and self._tree is None:
            self._share(self._visible.unsent(self._visible.read_by(self._served_text)))
            # The cell binds the others itself, and an older value from a test must not replace its own later.
            for name, value in self._visible.unsent(bound_names(parse_cell(self._served_text).body)).items():
                self._visible.settle(name, value, is_sent=False)
            return None
        if args and self.objects.permits(verb, *args):
            return call_as_student(references.operation(verb), args, options)
        is_attribute = verb.endswith("attr")
        what = args[1][:80] if is_attribute and len(args) > 1 and type(args[1]) is str else verb[:40]
        refusal = AttributeError if is_attribute else TypeError
        raise refusal(f"{what} cannot be reached from a student's code")

    def _member(self, name: str, member: str) -> object:
        if name not in self._sandbox.config.modules:
            raise AttributeError(name)
        members = {key: value for key, value in vars(importlib.import_module(name)).items() if is_offered(value, name)}
        if member == "__all__":
            return tuple(members)
        if member not in members:
            raise AttributeError(f"{name}.{member:.80} is not marked @callback, so a student's code cannot reach it")
        return members[member]

    def cannot_cross(self, error: CannotCross) -> BaseException:
        if getattr(self._sharing, "is_active", False):
            return error
        fault = error_for(wording.cannot_cross(error.what))
        if self._tree is not None:  # the test must not pass by catching it
            self._sandbox.watcher.doom(fault)
        return fault

    def is_cell_thread(self) -> bool:
        return self._sandbox.watcher.on_worker()

    def place_of(self, thread: int) -> None:
        """Returns None, so that a test's source lines are never sent to the student's process."""

    def must_end_job(self, error: BaseException) -> bool:
        job = self._sandbox.watcher.job
        return bool(job and job.stop) or isinstance(error, CellTimeout | KeyboardInterrupt)


def _warn(message: object) -> None:
    warnings.warn(message if isinstance(message, Warning) else str(message), stacklevel=2)


def _classes_named(tree: ast.Module, is_kept: Callable[[str], bool]) -> set[str]:
    """Returns the class names that a test uses. The exercise is taken to ask for these, even inside a module."""
    names: set[str] = set()
    variables: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.alias | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and not is_kept(node.id):
            if isinstance(node.ctx, ast.Load):
                names.add(node.id)
            else:
                variables.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and not is_kept(node.value.id):
            names.add(node.attr)
    return {name for name in names - variables if name[0].isupper()}
