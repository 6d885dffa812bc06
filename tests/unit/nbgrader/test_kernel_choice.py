"""Which notebooks belong in the sandbox, and on which kernel."""

import pytest
from courses import graded
from helpers import cell

from ares_kernel.nbgrader import server_extension

VISIBLE = graded("assert mean([1, 3]) == 2", "visible", 1)


def test_a_pinned_kernel_is_kept_where_it_is_installed():
    specs = {"course": {"spec": {"argv": ["python", "-m", "ares_kernel.supervisor", "--policy=ares.yaml"]}}}
    notebook = {"metadata": {"kernelspec": {"name": "course"}}}
    server_extension.make_portable(notebook, specs)
    assert notebook["metadata"]["kernelspec"]["name"] == "python3"
    assert server_extension.sandbox_for(notebook, specs) == "course"
    assert server_extension.sandbox_for(notebook, {}) == "ares"


@pytest.mark.parametrize(
    ("metadata", "cells", "released"),
    [
        ({"ares": {"kernel": ["damaged"]}}, [], True),
        ({}, [VISIBLE], True),
        ({"ares": 3, "kernelspec": None}, [cell("1")], False),
        ({"kernelspec": {"language": "R"}}, [VISIBLE], False),
    ],
)
def test_which_notebooks_beside_a_seal_count_as_released(work, metadata, cells, released):
    (work / "ares.seal").touch()
    notebook = {"metadata": metadata, "cells": cells}
    assert server_extension.is_released(notebook, work) == released
    assert server_extension.sandbox_for(notebook, {}) == "ares"
