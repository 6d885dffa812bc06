"""Requests with the structure of those that VS Code's Jupyter extension sends."""

import json
import textwrap

import pytest
from helpers import lay_out

POLICY = {"allow": {"stdlib": ["math"]}, "limits": {"timeout": 5}}
RESULT = "application/vnd.vscode.bg.execution.0.result"

STARTUP = """
import os as _VSCODE_os
import sys as _VSCODE_sys
%cd "{folder}"
if _VSCODE_os.getcwd() not in _VSCODE_sys.path:
    _VSCODE_sys.path.insert(0, _VSCODE_os.getcwd())
del _VSCODE_sys, _VSCODE_os

import os, types as _VSCODE_types
def __VSCODE_wrap_run_cell(method):
    def wrapper(*args, **options):
        os.environ["IPYKERNEL_CELL_NAME"] = f"<ipython-input-{{args[0].execution_count}}-0>"
        result = method.__func__(*args, **options)
        del os.environ["IPYKERNEL_CELL_NAME"]
        return result
    return _VSCODE_types.MethodType(wrapper, method.__self__)
if get_ipython():
    get_ipython().run_cell = __VSCODE_wrap_run_cell(get_ipython().run_cell)

__vsc_ipynb_file__ = "n.ipynb"
%config Completer.use_jedi = False
"""
VARIABLES = """
import json, locale
from importlib.util import find_spec
def describe(value):
    try:
        return repr(value)
    except Exception:
        return "?"
find_spec("pandas")
names = %who_ls
return json.dumps({name: describe(globals()[name]) for name in names})
"""


def in_background(body):
    return f"""
def __jupyter_exec_background__():
    from IPython.display import display
    from ipykernel import __version__
    from threading import Thread
    output = display({{"application/vnd.vscode.bg.execution.0": __version__}}, raw=True, display_id=True)
    def work():
{textwrap.indent(body, " " * 8)}
    def main():
        output.update({{"{RESULT}": work()}}, raw=True)
    Thread(target=main, daemon=True).start()
__jupyter_exec_background__()
del __jupyter_exec_background__"""


def hidden(kernel, code):
    return kernel.collect(kernel.send(code, store_history=False))


def ask(kernel, body):
    shown = hidden(kernel, in_background(body))
    assert not shown.error and not shown.cards and not shown.stderr, shown.text + shown.traceback
    (update,) = shown.contents("update_display_data")
    return update["data"][RESULT]


@pytest.mark.slow
def test_vscode_gets_its_answers_and_the_student_gets_no_cards(start, mode, work, secret):
    test = f"print(open({str(secret)!r}).read())"
    policy = POLICY | {"trusted": {"allow": {"files": [{"path": str(secret), "access": ["read"]}]}}}
    kernel = start("kernel" if mode == "kernel" else "stock", policy, trusted=[test])
    started = hidden(kernel, STARTUP.format(folder=work))
    assert not started.error and not started.cards, started.text
    assert kernel.ok("%load_ext ares").count("Ares is on") == 1
    kernel.ok(f"class Nosy:\n    def __repr__(self): return eval('open')({str(secret)!r}).read()")
    kernel.ok("velocity = 3; nosy = Nosy()")

    assert "velocity" in ask(kernel, "return get_ipython().kernel.do_complete('velo', 4)")["matches"]
    assert ask(kernel, "return get_ipython().kernel.do_inspect('velocity', 8, 0)")["found"]
    variables = json.loads(ask(kernel, VARIABLES))
    assert (variables["velocity"], variables["nosy"]) == ("3", "?")
    assert kernel.ok("%ares violations") == "Nothing was blocked or stopped."
    assert kernel.ok(test) == "opensesame"

    kernel.blocked(in_background("return 1"))  # the same text in a cell
    kernel.blocked("import json")

    lay_out(work, policy | {"limits": {"timeout": 16}}, trusted=[test])
    assert "policy has changed" not in hidden(kernel, in_background("return 1")).text
    assert "policy has changed" in kernel.run("pass").text  # the notice is kept for a cell


@pytest.mark.slow
def test_a_request_of_vscode_is_stopped_at_the_timeout(start):
    kernel = start("kernel", {"limits": {"timeout": 0.5}})
    kernel.ok("class Endless:\n    def __repr__(self):\n        while True: pass\nvalue = Endless()")
    assert hidden(kernel, in_background("return repr(value)")).error == "CellTimeout"
    caught = kernel.run("try:\n    exec('import ipykernel')\nexcept ImportError:\n    print('refused')")
    assert caught.cards and "refused" in caught.text


def test_grading_grants_nothing_to_a_request_that_looks_like_vscodes(start):
    kernel = start("kernel", POLICY, env={"NBGRADER_EXECUTION": "autograde"})
    shown = hidden(kernel, in_background("return 1"))
    assert shown.cards and not shown.contents("update_display_data")
