"""The private names of IPython and ipykernel that Ares relies on are there."""

from importlib.metadata import version
from operator import attrgetter

import pytest
from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelbase import Kernel
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

KERNEL_NAMES = ("_parent_ident", "_input_request", "_execute_sleep", "_publish_execute_input", "_abort_queues")
SHELL_NAMES = (
    "_run_cell",
    "_showtraceback",
    "compile._filename_map",
    "builtin_trap._nested_level",
    "display_trap._nested_level",
    "history_manager.save_thread",
    "history_manager.input_hist_parsed",
    "history_manager.input_hist_raw",
)


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    config = Config({"HistoryManager": {"hist_file": ":memory:"}})
    return InteractiveShell(config=config, ipython_dir=str(tmp_path_factory.mktemp("ipython")), user_module=_module())


def _module():
    return type(pytest)("notebook")


def missing(host, name):
    return f"{host} {version(host)} has no {name}; adapt ares_kernel/hosts/{host}.py, or lower its bound"


def test_ipython_has_each_name(shell):
    for name in SHELL_NAMES:
        try:
            attrgetter(name)(shell)
        except AttributeError:
            pytest.fail(missing("ipython", name))


@pytest.mark.parametrize("name", KERNEL_NAMES)
def test_ipykernel_has_each_name(name):
    assert hasattr(IPythonKernel, name) or hasattr(Kernel(), name), missing("ipykernel", name)
