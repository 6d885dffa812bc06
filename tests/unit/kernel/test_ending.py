import pytest

from ares_kernel.kernel.sandbox import ending_of
from ares_kernel.protocol.state import Ending
from ares_kernel.violations.errors import CellTimeout
from ares_kernel.watch.watcher import WatchedJob


@pytest.mark.parametrize(
    ("state", "shell_saw_error", "ending"),
    [
        ({}, False, Ending.FINISHED),
        ({}, True, Ending.FAILED),
        ({"interrupts": 1}, False, Ending.FINISHED),  # the cell has caught it
        ({"interrupts": 1}, True, Ending.INTERRUPTED),
        ({"stop": KeyboardInterrupt()}, False, Ending.INTERRUPTED),
        ({"stop": CellTimeout()}, False, Ending.STOPPED),  # whatever the cell has caught
        ({"stop": CellTimeout(), "retired": True}, False, Ending.RETIRED),
    ],
)
def test_how_a_cell_ended(state, shell_saw_error, ending):
    assert ending_of(WatchedJob(print, print, 1, None, **state), shell_saw_error) is ending
