import pytest
from helpers import lay_out

from ares_kernel.assignment.reading import read_config
from ares_kernel.util.errors import SetupError

POLICY = {"allow": {"imports": ["numpy", "own"]}, "sources": [".", "lib"], "trusted": {"modules": ["game"]}}


@pytest.mark.parametrize(
    "name",
    [
        "ares.py",
        "ares_kernel/__init__.py",
        "yaml.py",
        "sitecustomize.py",
        "numpy.pyc",
        "lib/numpy/__init__.py",
        "lib/game.py",
    ],
)
def test_a_file_that_would_shadow_is_refused(work, name):
    lay_out(work, POLICY, {"game.py": "", name: "x = 1"})
    with pytest.raises(SetupError, match=f"{name}: this name is reserved"):
        read_config(work)
