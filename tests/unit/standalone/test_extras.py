"""Each extra works without the packages of the others."""

import subprocess
import sys

import pytest

MODULES = {"otter": "otter.autograder", "pytest": "standalone.pytest_collection", "jupyter_server": "review.server"}


@pytest.mark.parametrize("package", MODULES)
def test_an_extra_needs_no_other(package):
    missing = dict.fromkeys({"nbgrader", "distributed", *MODULES} - {package})
    code = f"import sys; sys.modules.update({missing}); import ares_kernel.cli.release, ares_kernel.{MODULES[package]}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
