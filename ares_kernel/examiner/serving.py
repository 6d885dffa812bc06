"""The kernel server for isolated mode. For each request, one process runs the cell and the other serves its calls."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from ares_kernel.examiner.examiner_side import ExaminerNames, ExaminerSide
from ares_kernel.examiner.student_side import StudentSide
from ares_kernel.kernel.ares_kernel import AresKernel
from ares_kernel.kernel.sandbox import Options
from ares_kernel.kernel.serving import KernelRequest, KernelServer
from ares_kernel.protocol.link import Link
from ares_kernel.protocol.messages import BridgeClosed, BridgeData, Done, RunRequest
from ares_kernel.protocol.state import Setup
from ares_kernel.trust.attribution import Origin, adopt_thread


class IsolatedKernelServer(KernelServer):
    """The server that both the examiner's process and the student's process run."""

    def __init__(self, kernel: AresKernel, link: Link, setup: Setup) -> None:
        super().__init__(kernel, link, setup)
        side = ExaminerSide if setup.side == "examiner" else StudentSide
        self.side: ExaminerSide | StudentSide = side(
            self.sandbox, lambda data: self.channel.send(BridgeData(data)), setup.shares_random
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

    def on_bridge(self, command: BridgeData | BridgeClosed) -> None:
        if isinstance(command, BridgeData):
            self.side.bridge.receive(command.data)
        else:
            self.side.bridge.close_request()

    def on_arrival(self, run: RunRequest) -> None:
        if run.is_server:
            self.side.bridge.reopen()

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
