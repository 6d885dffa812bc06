import pytest
from helpers import cell, files

MODULES = {
    "mine.py": "import os\nfrom tools import deep\ndef clean(): deep.wipe()\ndef fine(): return 1\n"
    "class Job:\n    def go(self): self._run()\n    def _run(self): os.system('')\n"
    "if __name__ == '__main__': os.system('')",
    "tools/__init__.py": "",
    "tools/deep.py": "from os import system as run\ndef wipe(): run('')",
    "needy.py": "import yaml",
}
REJECTED = [
    "import subprocess as sp; sp.run(['true'])",
    "from socket import socket as s\ndef later(): return s()",
    "from os import *; system('')",
    "import os; a = os; b = a.system; b('')",
    "earlier('')",
    "import threading; threading.Thread(target=int)",
    "open('data.txt')",
    "import yaml",
    "import needy",
    "import mine; job = mine.Job(); job.go()",
    "!true",
    "%sx true",
    "%time earlier('')",
]
LEFT_ALONE = [
    "class Door:\n    def open(self, how): return how\nDoor().open('wide')",
    "def f(open, earlier): return open('a'), earlier('')\nf(len, len)",
    "[earlier('') for earlier in [len]]",
    "import tempfile, os\nwith tempfile.TemporaryDirectory() as d: open(os.path.join(d, 'x'), 'w').close()",
    "import sqlite3; sqlite3.connect(':memory:'); open('/dev/null', 'w').close(); open('mine.py').close()",
    "import threading; isinstance(1, threading.Thread)",
    "import sys\nif 'google.colab' in sys.modules:\n    !pip install x",
    "from unittest import mock; import os\nwith mock.patch('os.system'): os.system('')",
    "import mine; mine.fine()",
    "if __name__ == '__main__':\n    if len(''): earlier('')",
    "def open(name): return name",
    "open('data.txt')",
]
# f-string fields create many AST nodes from little text, which matters because IPython tokenizes slowly.
MANY_NODES = "a = 0\nx = [" + ("f'" + "{a}" * 100 + "',\n") * 1010 + "]"


def test_a_closed_domain_is_rejected_before_the_cell_runs(sandbox):
    kernel = sandbox({}, contents=MODULES)
    kernel.ok("from os import system as earlier")
    for code in REJECTED:
        assert "started\n" not in kernel.blocked(f"print('star' + 'ted')\n{code}"), code
    text = kernel.blocked("import mine; mine.clean()")
    assert (
        "calls mine.clean, which calls tools.deep.wipe, which calls os.system" in text
        and "tools/deep.py, line 2" in text
    )
    for code in LEFT_ALONE:
        kernel.ok(code)


def test_after_one_allowance_the_guard_decides(supervised):
    kernel = supervised({"allow": {"commands": [{"run": "true"}]}})
    assert "started\n" in kernel.blocked("print('star' + 'ted'); import os; os.system('false')")


def test_a_function_may_need_what_only_a_named_policy_grants(supervised):
    test = cell("read()", "ares-trusted", "ares-policy:wide")
    kernel = supervised({"policies": {"wide": {"allow": files("a", "read")}}}, contents={"a": "hello"}, trusted=[test])
    kernel.ok("def read(): return open('a').read()")
    assert kernel.ok("read()") == "'hello'"


@pytest.mark.parametrize(
    ("code", "words"),
    [(MANY_NODES, "too many for the static check"), ("x = " + "(" * 300 + ")" * 300, "nested")],
    ids=["large", "deep"],
)
def test_a_cell_past_the_limits_gets_an_answer(supervised, code, words):
    assert words in supervised({"limits": {"timeout": 120}}).run(code).text
