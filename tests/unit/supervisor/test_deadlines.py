"""An endless loop is waited out in only one of a submission's runs."""

from types import SimpleNamespace

import pytest

from ares_kernel.policy.model import Limits
from ares_kernel.supervisor.deadlines import Deadlines
from ares_kernel.supervisor.frontend import WHOLE_CELL, Request


@pytest.mark.parametrize(
    ("endless", "statement", "is_stopped"),
    [({"1"}, "1", True), ({"1"}, "2", False), ({WHOLE_CELL}, None, True), (set(), None, False)],
)
def test_only_code_that_has_timed_out_before_is_stopped_early(endless, statement, is_stopped):
    request = Request("execute_request", {}, endless=frozenset(endless))
    deadlines = Deadlines(request, Limits(timeout=30), SimpleNamespace(total=0), now=0)
    if statement:
        deadlines.begin_statement(statement)
    deadlines.advance(4, waits_for_person=False)
    assert bool(deadlines.overrun()) is is_stopped
    assert deadlines.seconds == (31 if is_stopped else 4)  # the notebook's budget is charged as in the first run
