"""Runs `nbgrader` and `ares` in forks of a process that has done their slow imports, which saves seconds a command.

Each command still has a process, a working folder and an exit status of its own. What depends on start-up or on the
environment needs `helpers.command`, as do the tests of the manual's own commands.
"""

import atexit
import ctypes
import functools
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile

ENTRY_POINTS = {"nbgrader": "nbgrader.apps.nbgraderapp", "ares": "ares_kernel.cli.main"}
SLOW_IMPORTS = ("nbgrader.apps.nbgraderapp", "ares_kernel.nbgrader.plugin", "typer", "rich.progress")


def command(folder, *words, status=0, mounts=None, **options):
    """As `helpers.command`, to which it leaves other programs and any option.

    `mounts` puts it in a mount namespace: a script for before it, one for after it, and a temp folder or None.
    """
    import helpers  # which the server and its workers do without

    if options or words[0] not in ENTRY_POINTS:
        return helpers.command(folder, *words, status=status, **options)
    server = _server(tuple(helpers.ENVIRONMENT.items()))
    with tempfile.NamedTemporaryFile("r") as output:
        try:
            print(json.dumps([str(folder), output.name, mounts, *map(str, words)]), file=server.stdin, flush=True)
            ended_with = int(server.stdout.readline())
        except BaseException:  # such as the test's timeout; a late answer must not reach the next test
            _server.cache_clear()
            os.killpg(server.pid, signal.SIGKILL)
            raise
        said = output.read()
    assert status in (None, ended_with), said
    assert words[0] != "ares" or "Traceback" not in said, said
    return said


@functools.cache
def _server(environment):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, "-P", __file__], env=dict(environment), process_group=0, **pipes)
    atexit.register(server.communicate)
    return server


def _serve():
    for name in SLOW_IMPORTS:
        importlib.import_module(name)
    gc.freeze()
    for line in sys.stdin:
        child = os.fork()
        if not child:
            _become(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def _enter_namespace(before, after, temp):
    clone_newns = 0x20000
    assert ctypes.CDLL(None).unshare(clone_newns) == 0
    subprocess.run(["sh", "-ec", f"mount --make-rprivate /; {before}"], check=True)
    atexit.register(subprocess.run, ["sh", "-ec", after], cwd=os.getcwd())
    if temp:
        os.environ["TMPDIR"] = temp
        tempfile.tempdir = None


def _become(folder, output, mounts, *words):
    with open(os.devnull) as nothing, open(output, "a") as file:
        os.dup2(nothing.fileno(), 0)
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.chdir(folder)
    if mounts:
        _enter_namespace(*mounts)
    sys.argv[:] = words
    sys.exit(importlib.import_module(ENTRY_POINTS[words[0]]).main())


if __name__ == "__main__":
    _serve()
