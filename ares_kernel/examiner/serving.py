"""The student's end of the bridge, and the kernel server that runs either end in isolated mode."""

import contextlib
import importlib
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ares_kernel.examiner.codec.packing import CannotCross
from ares_kernel.examiner.codec.standard_types import Parts
from ares_kernel.examiner.examiner_side import ExaminerNames, ExaminerSide
from ares_kernel.examiner.mirror import OUTPUT_HISTORY
from ares_kernel.examiner.proxies import references
from ares_kernel.examiner.proxies.objects import find
from ares_kernel.examiner.proxies.one_way_references import FROM_EXAMINER, FROM_STUDENT
from ares_kernel.examiner.proxies.student_objects import StudentObjects
from ares_kernel.examiner.random_streams import RandomStreams
from ares_kernel.examiner.rpc.bridge import Bridge
from ares_kernel.examiner.rpc.updates import ABSENT, RESTORED, Environment, Update, bind
from ares_kernel.examiner.visible_names import TrustedModuleFinder, words_of
from ares_kernel.kernel.ares_kernel import AresKernel
from ares_kernel.kernel.sandbox import Options, Sandbox
from ares_kernel.kernel.serving import KernelRequest, KernelServer
from ares_kernel.programs.execution import execute
from ares_kernel.protocol.link import Link
from ares_kernel.protocol.messages import BridgeClosed, BridgeData, Command, Done, RunRequest
from ares_kernel.protocol.state import Setup
from ares_kernel.trust.attribution import Origin, adopt_thread
from ares_kernel.violations import wording
from ares_kernel.violations.errors import error_for
from ares_kernel.violations.record import Place
from ares_kernel.watch.raising import frame_of

if TYPE_CHECKING:
    from ares_kernel.rules.api import RuleServer


class StudentSide:
    """Serves a test's calls, on the watched thread of the student's process. It does whatever the examiner asks."""

    def __init__(self, sandbox: Sandbox, send: Callable[[bytes], None], shares_random: bool) -> None:
        self.objects = StudentObjects(self.ask, sandbox, sends=FROM_STUDENT, accepts=FROM_EXAMINER)
        self.bridge = Bridge(self, send, first_number=1)
        self._sandbox = sandbox
        self._namespace = sandbox.shell.user_global_ns
        self._mirrored: dict[str, object] = {}  # the names that the test uses, with the values last synchronised
        self._warnings: list[object] = []
        self._before_test: dict[str, object] = {}  # the earlier values of the names that the test has bound here
        self._offered: tuple[str, ...] = ()  # the variables of visible tests that the examiner has not sent yet
        self._streams = RandomStreams(shares_random)
        self._module_count = len(sys.modules)  # when the examiner was last told of them
        self._rules: RuleServer | None = None
        self._verbs: dict[str, Callable[..., object]] = {
            "names": self._names,
            "mirror": lambda *names: self._mirrored.update(dict.fromkeys(names, ABSENT)),
            "share": lambda name, *value: bind(self._namespace, name, value[0] if value else ABSENT),
            "end test": self._end_test,
            "whole": lambda value: value,
            "import": importlib.import_module,
            "subclass": references.subclass,
            "signature": references.encode_signature,
            "forward": _forward,
            "rules": self._serve_rules,
            "run cell": lambda *arguments: tuple(execute(*arguments)),
        }

    def ask(self, verb: str, /, *args: object, **options: object) -> object:
        return self.bridge.ask(verb, *args, **options)

    def install(self) -> None:
        sys.meta_path.insert(0, TrustedModuleFinder(self._sandbox, self.bridge.ask))

    def before_serving(self, text: str, count: int) -> None:
        self._before_test.clear()

    def before_cell(self, text: str) -> None:
        if self._offered and not words_of(text).isdisjoint(self._offered):
            self.ask("visible names")

    def after_serving(self) -> None:
        if self._rules:
            self._rules.close()
        self._mirrored.clear()
        self.objects.copies.clear()
        self._sandbox.shell.events.trigger("post_execute")  # shows the figures that were drawn here during the test

    def _names(self, shared_streams: tuple[str, ...], *asked_for: str) -> Parts:
        """The first call of every test. Returns the newly imported modules, and the student's variable names."""
        self.bridge.codec.replicas.check_all_next()
        self._streams.shared = dict.fromkeys(shared_streams)
        self.objects.asked_for = asked_for
        self._sandbox.runner.names.modules.put_back()
        newest = list(itertools.islice(reversed(sys.modules), max(0, len(sys.modules) - self._module_count)))
        self._module_count = len(sys.modules)
        hidden = self._sandbox.shell.user_ns_hidden
        named = [(name, value) for name, value in self._namespace.items() if type(name) is str]
        own = [name for name, value in named if hidden.get(name, ABSENT) is not value or OUTPUT_HISTORY.fullmatch(name)]
        return tuple(name for name in reversed(newest) if "." not in name), tuple(own)

    def _end_test(self, *offered: str) -> None:
        self._offered = offered
        self._mirrored.clear()
        self.bridge.codec.replicas.check_all_next()

    def _serve_rules(self, *request: Any) -> object:
        from ares_kernel.rules.api import RuleServer  # most notebooks never need it

        self._rules = self._rules or RuleServer()
        return self._rules.serve(*request)

    # The `Side` protocol, which the bridge calls.

    def make_update(self, is_call: bool) -> Parts | None:
        get = self._namespace.get
        names = {name: now for name, known in self._mirrored.items() if (now := get(name, ABSENT)) is not known}
        self._mirrored |= names
        warnings = tuple(self._warnings)
        self._warnings = []
        copies = self.objects.take_changed_copies() if self.objects.copies else []
        return Update(names, self._streams.changes(), changed_copies=copies, warnings=warnings).encode()

    def take_update(self, parts: Parts) -> Environment | None:
        update = Update.decode(parts)
        for name, value in update.names.items():
            before = self._before_test.setdefault(name, self._namespace.get(name, ABSENT))
            self._mirrored[name] = before if value is RESTORED else value
            bind(self._namespace, name, self._mirrored[name])
        self._streams.apply(update.generators, may_add=True)
        return Environment.decode(update.environment) if update.environment else None

    def perform(
        self, verb: str, args: Sequence[object], options: dict[str, object], environment: Environment | None
    ) -> object:
        function = self._verbs.get(verb) or references.operation(verb)
        tracing = self._rules.tracing() if self._rules else contextlib.nullcontext()
        with tracing, environment.applied(self._warnings) if environment else contextlib.nullcontext():
            return function(*args, **options)

    def cannot_cross(self, error: CannotCross) -> BaseException:
        return error_for(wording.cannot_cross(error.what))

    def is_cell_thread(self) -> bool:
        return self._sandbox.watcher.on_worker()

    def place_of(self, thread: int) -> Place | None:
        return self._sandbox.places.of_stack(frame_of(thread))

    def must_end_job(self, error: BaseException) -> bool:
        job = self._sandbox.watcher.job
        return bool(job and job.stop)


def _forward(module: str, name: str, /, *args: object, **options: object) -> object:
    function = find(module, name)
    if not callable(function):
        raise TypeError(f"{module}.{name} is not callable")
    return function(*args, **options)


class IsolatedKernelServer(KernelServer):
    """The server of both processes. For each request, one of them runs the cell and the other serves its calls."""

    def __init__(self, kernel: AresKernel, link: Link, setup: Setup) -> None:
        super().__init__(kernel, link, setup)
        side = ExaminerSide if setup.side == "examiner" else StudentSide
        self.side: ExaminerSide | StudentSide = side(
            self.sandbox, lambda data: self.channel.send(BridgeData(data)), setup.is_confirmation
        )

    def options(self) -> Options:
        if self.setup.side == "student":
            return super().options()
        return replace(
            super().options(),
            names=ExaminerNames,
            around_trusted_cell=self._around_test,
            before_other_notebook=lambda: self._examiner.refuse_other_notebook(),
        )

    @property
    def _examiner(self) -> ExaminerSide:
        assert isinstance(self.side, ExaminerSide)
        return self.side

    def before_work(self) -> None:
        super().before_work()
        task = self.task
        if isinstance(self.side, StudentSide) and task and task.kind == "execute_request" and not task.is_server:
            self.side.before_cell(task.code)

    def install(self) -> None:
        super().install()
        self.side.install()

    def on_command(self, command: Command) -> None:
        match command:
            case BridgeData(data):
                self.side.bridge.receive(data)
            case BridgeClosed():
                self.side.bridge.close_request()
            case RunRequest(is_server=True):
                self.side.bridge.reopen()  # now, before the first call of this request is read
        super().on_command(command)

    def handle(self, task: KernelRequest) -> None:
        side = self.side
        if isinstance(side, ExaminerSide) and not task.is_server and task.sealed and task.sealed.role == "setup":
            self._assist(lambda: side.set_up(task.code, task.policy), task)
            return
        if task.kind in ("execute_request", "comm_msg"):
            side.bridge.open(task.policy)
        try:
            if task.is_server:
                self._assist(lambda: self._serve(task), task)
            else:
                super().handle(task)
        finally:
            side.bridge.close()

    def _assist(self, work: Callable[[], object], task: KernelRequest) -> None:
        def with_parent() -> object:
            self.kernel.take_request(task.message)
            return work()

        task.done = Done(self.sandbox.assist(with_parent, task.policy))

    async def _serve(self, task: KernelRequest) -> None:
        adopt_thread(Origin(False, task.policy))
        try:
            self.side.before_serving(task.code, task.count)
            await self.side.bridge.serve()
        finally:
            adopt_thread(Origin())
            self.side.after_serving()

    @contextlib.contextmanager
    def _around_test(self, text: str) -> Iterator[None]:
        assert self.task
        try:
            self._examiner.begin_test(text, self.task.visible_text)
            yield
        finally:
            job = self.sandbox.watcher.job
            self._examiner.end_test(is_stopped=bool(job and job.stop))
