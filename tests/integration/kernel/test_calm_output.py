"""Long output, edited modules and the extension's own messages, in real kernels."""

import os

import pytest
from helpers import files

REST = "class A:\n    def g(self):\n        return [][ONE]\n"
PICTURES = "from IPython.display import Image\nwhile True: display(Image(b'x' * 10**5, format='png'))"


def test_long_output_is_folded_and_the_code_does_not_notice(sandbox):
    kernel = sandbox({"limits": {"output": "1MB"}})
    shown = kernel.run("import sys\nfor n in range(20_000): print(n, file=sys.stderr if n == 9000 else None)\nn + 1")
    assert not shown.error and not shown.cards and shown.stderr == "9000\n"
    assert shown.text.startswith("0\n1\n") and "19999\n" in shown.text and len(shown.text) < 30_000
    assert not kernel.ok("%%capture caught\nfor n in range(20_000): print(n)")
    assert kernel.ok("len(caught.stdout.split())") == "20000"

    endless = kernel.run("while True: print('hello')")
    assert endless.error == "LimitExceeded" and len(endless.text) < 40_000 and "a print inside" in endless.text
    assert len(endless.contents("clear_output")) == len(endless.cards) == 1
    pictures = kernel.run(PICTURES)
    assert pictures.error == "LimitExceeded" and "images" in pictures.text and "a print" not in pictures.text


def test_tracebacks_show_the_text_that_runs(sandbox, work):
    def edit(body, seconds):
        gap = "\n" * seconds
        (work / "m.py").write_text(
            f"# A comment.\n\nONE = 1\n\n\ndef f(x):\n    # Another.\n{gap}    return {body}\n" + REST
        )
        os.utime(work / "m.py", (2e9 + seconds, 2e9 + seconds))

    edit("1 / x", 0)
    kernel = sandbox({"allow": files(".", "read")})
    kernel.ok("import importlib, inspect, m")
    edit("2 / x", 1)
    assert "1 / x" in kernel.run("m.f(0)").traceback
    assert "2 / x" in kernel.run("importlib.reload(m); m.f(0)").traceback
    edit("3 / x", 2)
    assert "3 / x" in kernel.run("%run m.py\nf(0)").traceback
    kernel.ok("importlib.reload(m)\n%load_ext autoreload\n%autoreload 2")
    kernel.ok("pass")
    for number in (4, 5):
        edit(f"{number} / x", number)
        assert f"> {8 + number}     return {number} / x" in kernel.run("m.f(0)").traceback
        assert f"{number} / x" in kernel.ok("print(inspect.getsource(m.f))")
        assert f"> {11 + number}     return [][ONE]" in kernel.run("m.A().g()").traceback


@pytest.mark.slow
def test_the_extension_greets_and_says_why_native_code_ended_it(start, work):
    kernel = start("stock", {"limits": {"timeout": 0.5}})
    assert kernel.ok("%load_ext ares") == f"Ares is on, with the policy {work / 'ares.yaml'}."
    shown = kernel.run("sum(range(10**14))")
    assert shown.error == "CellTimeout" and "Restart Kernel" in shown.cards[0]["text/plain"]
    assert not kernel.manager.is_alive()
