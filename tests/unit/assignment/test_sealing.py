import pytest
from helpers import cell

from ares_kernel.assignment.seal import digest
from ares_kernel.assignment.sealing import make_seal, seal_notebook
from ares_kernel.policy.model import Policy
from ares_kernel.util.errors import SetupError

POLICY = Policy.checked({"version": 1, "policies": {"slow": {}}})


def test_line_ends_and_trailing_space_do_not_count():
    assert digest("a = 1  \r\nb\r\n\r\n") == digest("a = 1\nb") != digest(" a = 1\nb")


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ([cell("1", "ares-trusted"), cell("1", "ares-trusted", "ares-policy:slow")], "under another policy"),
        ([cell("1", "ares-trusted", "ares-policy:fast")], "no policies.fast"),
        ([cell("1", "ares-policy:slow")], "only a trusted code cell"),
    ],
)
def test_sealing_refuses_what_is_ambiguous(cells, words):
    with pytest.raises(SetupError, match=words):
        seal_notebook(cells, POLICY, "n.ipynb")


def test_the_seal_holds_no_text_and_never_a_solution_cell():
    answer = cell("answer = 1", "ares-trusted")
    answer.metadata.nbgrader = {"solution": True}
    notebook = seal_notebook([answer, cell("assert answer == 31415", "ares-trusted")], POLICY, "n.ipynb")
    seal = make_seal({"n.ipynb": notebook}, {}).text()
    assert digest("assert answer == 31415") in seal and digest("answer = 1") not in seal and "31415" not in seal
