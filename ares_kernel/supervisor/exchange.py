"""The state of one request while the kernels work on it."""

import json
from dataclasses import dataclass, field

from ares_kernel.policy.model import Limits
from ares_kernel.protocol import messages
from ares_kernel.protocol.messages import Done
from ares_kernel.protocol.state import Ending
from ares_kernel.supervisor.frontend import Request, RequestResult, TestReport
from ares_kernel.supervisor.limits.deadlines import BackgroundUse, Deadlines
from ares_kernel.supervisor.process.kernel_process import KernelProcess


@dataclass
class Exchange:
    """State that lasts for one request and for the idle time after it."""

    request: Request
    leader: KernelProcess  # the kernel that executes the request
    limits: Limits
    deadlines: Deadlines
    to_replay: list[str] | None  # what the user typed at input() when the cell first ran
    result: RequestResult = field(default_factory=RequestResult)
    background: BackgroundUse = field(default_factory=BackgroundUse)
    busy: set[KernelProcess] = field(default_factory=set)
    done: dict[KernelProcess, Done] = field(default_factory=dict)
    question: tuple[KernelProcess, bytes] | None = None  # the kernel that waits for input, and its question's number
    interrupts: int = 0

    @property
    def reply_kind(self) -> str:
        return self.request.kind.removesuffix("_request") + "_reply"


def run_message(request: Request, content: dict[str, object], is_server: bool) -> messages.RunRequest:
    message = {
        "header": request.header | {"msg_type": request.kind},
        "msg_type": request.kind,
        "parent_header": {},
        "content": content,
        "metadata": {} if is_server else request.metadata,
    }
    return messages.RunRequest(
        is_server=is_server,
        message=json.dumps(message, default=str).encode(),
        buffers=() if is_server else tuple(request.buffers),
        count=request.count,
        role=request.sealed.role if request.sealed else None,
        policy=request.policy,
        visible_text=None if is_server else request.visible_text,
        stopped=request.resumption.stopped,
        finished=request.resumption.finished,
        end_at=request.resumption.end_at,
    )


def take_over_report(exchange: Exchange) -> None:
    """Copies the leader's report into the result. A retired thread or a supervisor's stop overrides the ending."""
    result = exchange.result
    done = exchange.done[exchange.leader]
    result.ending = Ending(done.ending)
    result.failure = done.failure
    result.is_stop_shown = result.stop is not None and result.ending.is_cut_short and result.error == result.stop.kind
    if any(each.ending == Ending.RETIRED for each in exchange.done.values()):
        result.ending = Ending.RETIRED
    elif result.stop:
        result.ending = Ending.STOPPED
    if exchange.request.sealed:
        result.test = TestReport(done.finished, done.has_value, done.number, done.is_false)
