import ast

from ares_kernel.grading.assignment import preloads_of


def test_submodules_are_found_in_imports_and_in_attributes():
    set_up = "import numpy as np, os.path\nfrom scipy import integrate as i\ndef f():\n    import torch"
    test = "for x in xs:\n    np.testing.assert_allclose(x.mean(), 1)"
    found = preloads_of(map(ast.parse, (set_up, test)))
    assert found == {"numpy", "numpy:testing", "os.path", "scipy", "scipy:integrate"}
