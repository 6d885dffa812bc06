import pytest

from ares_kernel.policy.model import Limits
from ares_kernel.violations import wording
from ares_kernel.violations.record import MIME, Place, Violation, as_bundle, as_text


def test_a_bundle_is_a_plain_dict_from_which_the_record_comes_back():
    violation = wording.blocked("files", "read", "<a>", {"path": "<a>", "access": ["read"]})
    violation.place = Place("Cell 1", 2, "open('<a>')")
    bundle = as_bundle(violation)
    assert type(bundle) is dict and list(bundle) == ["text/plain", "text/html", MIME]
    assert "<a>" not in bundle["text/html"]
    assert Violation.from_json(bundle[MIME]) == violation


@pytest.mark.parametrize("data", [None, "text", {"kind": "Notice"}, Violation("Other", "", "", "", "").to_json()])
def test_what_is_no_record_is_passed_over(data):
    assert Violation.from_json(data) is None


def test_one_and_many_are_worded_apart():
    assert "more than 1 second\n" in as_text(wording.over_limit("timeout", Limits(timeout=1)))
    assert "more than 2 seconds\n" in as_text(wording.over_limit("timeout", Limits(timeout=2)))
    assert wording.left_out("Cell 1", [3, 3]).summary == "Cell 1: the statement on line 3 was skipped"
    assert wording.left_out("Cell 1", [3, 5]).summary == "Cell 1: the statements on these lines were skipped: 3, 5"
