import ast

import pytest

from ares_kernel.assignment.scopes import global_reads


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("[x for x in x]", {"x"}),
        ("[y for x in rows for y in x if y > least]", {"rows", "least"}),
        ("def f(x): return [x for x in x]", set()),
        ("class C:\n    xs = []\n    ys = [x for x in xs]", set()),
    ],
)
def test_a_comprehensions_first_iterable_is_read_outside_it(code, names):
    assert global_reads(ast.parse(code)) == names
