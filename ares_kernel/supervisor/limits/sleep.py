"""Lets the supervisor sleep while its kernels do. That rests on what Linux says of them, and never on their word."""

import contextlib
import logging
from collections.abc import Collection

from ares_kernel.room.limits import alarm
from ares_kernel.supervisor.process.kernel_process import KernelProcess
from ares_kernel.supervisor.process.poller import KernelPoller

log = logging.getLogger(__name__)


def sleep_while_at_rest(
    children: list[KernelProcess], wires: KernelPoller, also: object = None
) -> Collection[object] | None:
    """Waits until a kernel runs or something is ready, and returns what is. None, at once, if the meters must go on.

    The wires must listen to an `alarm.Bell`, and must not have been pumped since the meters' last look.
    """
    clocks: alarm.Clocks = {}
    for child in children:
        if child.meter.at_rest is None:
            return None
        clocks |= child.meter.at_rest
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(alarm.set_past(clocks))
        except OSError:
            log.debug("No alarm can be set, so the meter goes on looking", exc_info=True)
            return None
        while True:
            ready = wires.pump(alarm.SECONDS_BETWEEN_READINGS, also)
            if ready or alarm.read_clocks(clocks) != clocks:
                return ready
