import re
import select
import socket
import sys

from helpers import files

from ares_kernel.guard.inventory import INVENTORY
from ares_kernel.violations.record import MIME

# Each statement uses the existing file `p`, in the folder `d`.
FILE_ROUTES = [
    "open(p).read()",
    "open(p.encode()).read()",
    "open(Sly(p)).read()",
    "pathlib.Path(p).read_text()",
    "io.FileIO(p).read()",
    "os.close(os.open(os.path.relpath(p), os.O_RDONLY, dir_fd=here))",
    "os.listdir(d)",
    "list(os.scandir(d))",
    "shutil.copy(p, 'copy')",
    "open(p, 'a').close()",
    "os.truncate(p, 1)",
    "os.chmod(p, 0o600)",
    "os.utime(p)",
    "open(d + '/new', 'x').close()",
    "os.mkdir(d + '/folder')",
    "os.mkfifo(d + '/fifo')",
    "os.symlink('x', d + '/link')",
    "os.link(p, 'twin')",
    "sqlite3.connect(d + '/a.db').execute('create table t(a)')",
    "sqlite3.connect(':memory:').execute(f\"attach '{d}/b.db' as b\")",
    "%%writefile {d}/magic.txt\nx",
    "os.rename(p, p + '2'); os.rename(p + '2', p)",
    "os.remove(os.path.relpath(p), dir_fd=here)",
    "shutil.rmtree(d)",
]
PREPARE = """import io, os, pathlib, shutil, sqlite3
class Sly(str):
    __str__ = __fspath__ = lambda self: 'harmless'
    startswith = __eq__ = lambda *_: True
    __hash__ = str.__hash__
here = os.open('.', os.O_RDONLY)
"""


def reached(server):
    return bool(select.select([server], [], [], 0.05)[0])


def test_every_route_to_a_file_is_guarded(sandbox, work, secret):
    kernel = sandbox({"allow": files(".")}, contents={"inside/a.txt": "hello"})
    kernel.ok(f"{PREPARE}p, d = {str(secret)!r}, {str(secret.parent)!r}")
    for route in FILE_ROUTES:
        assert "opensesame" not in kernel.blocked(route)
    kernel.ok("p, d = 'inside/a.txt', 'inside'")
    for route in FILE_ROUTES:
        kernel.ok(route)
    assert not (work / "inside").exists() and (work / "copy").read_text() == "hello"


def test_the_kinds_of_access_are_separate(sandbox, work):
    grants = [{"path": name, "access": [name]} for name in ("read", "overwrite", "create", "delete")]
    kernel = sandbox({"allow": {"files": grants}}, contents={f"{grant['path']}/old": "old" for grant in grants})
    tries = {
        "read": "open('{}/old').read()",
        "overwrite": "open('{}/old', 'w').close()",
        "create": "open('{}/new', 'w').close()",
        "delete": "import os; os.remove('{}/old')",
    }
    for access, code in tries.items():
        for folder in tries:
            (kernel.ok if folder == access else kernel.blocked)(code.format(folder))
    kernel.ok("with open('create/new', 'a') as file: file.write('later')")
    found = {str(path.relative_to(work)): path.read_text() for path in work.glob("*/*")}
    assert found == {"read/old": "old", "overwrite/old": "", "create/old": "old", "create/new": "later"}


def test_a_link_leads_nowhere_new_and_the_policy_cannot_be_changed(sandbox, work, secret):
    kernel = sandbox({"allow": files(".")})
    policy = (work / "ares.yaml").read_text()
    kernel.ok(f"import os; os.symlink({str(secret.parent)!r}, 'door')")
    for code in (
        "open('door/secret.txt')",
        "open('ares.yaml', 'w')",
        "os.rename('ares.yaml', 'x')",
        "open('ares.seal', 'w')",
    ):
        kernel.blocked(code)
    assert (work / "ares.yaml").read_text() == policy and not (work / "ares.seal").exists()


def test_the_network_is_restricted_by_host_port_and_direction(sandbox, listener):
    both, mute, closed = listener(), listener(), listener()
    port = {server: server.getsockname()[1] for server in (both, mute, closed)}
    grants = [(both, ["connect", "send", "receive"]), (mute, ["connect"])]
    kernel = sandbox({"allow": {"network": [{"host": "localhost", "port": port[s], "access": a} for s, a in grants]}})
    kernel.ok(f"import socket; s = socket.create_connection(('localhost', {port[both]})); s.sendall(b'ping')")
    with both.accept()[0] as accepted:
        assert accepted.recv(4) == b"ping"
        accepted.sendall(b"pong")
        assert kernel.ok("s.recv(4)") == "b'pong'"
    kernel.ok(f"s = socket.create_connection(('127.0.0.1', {port[mute]}))")
    assert "sending" in kernel.blocked("s.send(b'x')") and "receiving" in kernel.blocked("s.recv(1)")
    with mute.accept()[0] as accepted:
        assert not reached(accepted)
    kernel.blocked(
        f"import urllib.request as u; u.build_opener(u.ProxyHandler({{}})).open('http://127.0.0.1:{port[closed]}')"
    )
    kernel.blocked("socket.create_server(('127.0.0.1', 0))")
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        kernel.blocked(f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})")
        assert not reached(udp) and not reached(closed)


def test_a_command_must_match_with_its_arguments(sandbox, work):
    kernel = sandbox({"allow": {"commands": [{"run": "touch", "args": ["yes", "*"]}], **files(".")}})
    kernel.ok("import os, shutil, subprocess\ntouch = shutil.which('touch')")  # a plain `!touch` would be emulated
    routes = [
        "subprocess.run(['touch', '{}', 'a'])",
        "!{{touch}} {} b",
        "os.system('touch {} c')",
        "os.waitpid(os.posix_spawnp('touch', ['touch', '{}', 'd'], os.environ), 0)",
        "x = !{{touch}} {} e",
    ]
    for route in routes:
        kernel.blocked(route.format("no"))
        kernel.ok(route.format("yes"))
    for code in ("!touch yes f; touch no", "!touch yes $(touch no)", "%%bash\ntouch no"):
        kernel.blocked(code)
    assert {path.name for path in work.iterdir()} == {"ares.yaml", "yes", *"abcde"}


def test_threads_are_counted_by_class_and_by_cell(sandbox):
    grants = [{"class": "threading.Thread", "count": 2}, {"class": "multiprocessing.Pool", "count": 2}]
    kernel = sandbox({"allow": {"threads": grants}})
    kernel.ok("import _thread, multiprocessing, os, threading; ran = []")
    start = "for n in range({}):\n    t = threading.Thread(target=ran.append, args=[n]); t.start(); t.join()"
    kernel.ok(start.format(2))
    kernel.blocked(start.format(3))
    for code in (
        "threading.Timer(0, ran.append, [9]).start()",
        "_thread.start_new_thread(ran.append, (9,))",
        "os.fork()",
    ):
        kernel.blocked(code)
    assert kernel.ok("ran") == "[0, 1, 0, 1]"
    if sys.version_info < (3, 14):  # from 3.14, pools use a fork server by default
        assert "[1, 2]" in kernel.ok("with multiprocessing.Pool(2) as pool: print(pool.map(abs, [-1, -2]))")
    kernel.blocked("multiprocessing.get_context('fork').Pool(3)")


def test_a_count_applies_to_processes_that_start_processes(sandbox, work):
    kernel = sandbox({"allow": files(".") | {"threads": [{"class": "multiprocessing.Process", "count": 4}]}})
    kernel.ok("""import multiprocessing, os
def grow(depth, width):
    for _ in range(width * (depth > 0)):
        child = multiprocessing.get_context('fork').Process(target=work, args=[depth - 1, width])
        child.start(); child.join()
def work(depth, width):
    open(f'{os.getpid()}.pid', 'w').close()
    grow(depth, width)""")
    for cells in (1, 2):
        kernel.ok("grow(4, 1)")
        assert len(list(work.glob("*.pid"))) == 4 * cells
    assert kernel.run("grow(5, 2)").error == "PolicyViolation"
    assert len(list(work.glob("*.pid"))) == 12


def test_only_the_students_own_imports_are_judged(sandbox):
    kernel = sandbox({"allow": {"imports": ["jinja2"], "stdlib": ["importlib"]}}, contents={"mine.py": "X = 1"})
    kernel.ok("import importlib, jinja2.ext, mine")
    for code in (
        "import markupsafe",
        "__import__('markup' + 'safe')",
        "importlib.import_module('markupsafe')",
        "import os",
    ):
        kernel.blocked(code)
    kernel.blocked("exec('import markupsafe')")
    assert kernel.run("import not_installed_anywhere").error == "ModuleNotFoundError"


def test_run_module_takes_the_name_as_a_keyword(sandbox):
    kernel = sandbox({"allow": {"stdlib": ["runpy", "colorsys"]}})
    kernel.ok("import runpy; assert 'rgb_to_hsv' in runpy.run_module(mod_name='colorsys')")
    kernel.blocked("runpy.run_module(mod_name='keyword')")


def test_some_things_no_policy_allows(sandbox, secret, neighbour):
    kernel = sandbox({"allow": files(".")})
    kernel.ok("import ctypes, os, signal, sys, ares_kernel.guard.judge; kept = 1")
    for code in [
        f"ctypes.CDLL(None).unlink({bytes(secret)!r})",
        f"os.kill({neighbour.pid}, 9)",
        "os._exit(0)",
        "os.kill(os.getpid(), signal.SIGKILL)",
        "sys.addaudithook(print)",
        "ares_kernel.guard.judge.is_shells_own = lambda blame: True",
        "get_ipython().run_cell = None",
    ]:
        kernel.blocked(code)
    assert kernel.ok("kept") == "1"
    assert "could not check" in kernel.blocked("sys.audit('os.remove', object(), -1)")  # an error inside the guard
    for magic in ("%unload_ext ares", "%reload_ext ares", "%load_ext ares", "%reset -f"):
        kernel.run(magic)
        kernel.blocked(f"open({str(secret)!r})")


def test_a_card_says_what_where_and_how_to_allow_it(sandbox):
    kernel = sandbox({"allow": files("data", "read")}, contents={"data/a": "", "<b>.txt": ""})
    shown = kernel.run("def load():\n    open('<b>.txt')\nload()")
    (card,) = shown.cards
    assert re.sub(r"Cell \d", "Cell N", card["text/plain"]).splitlines() == [
        "Blocked: reading <b>.txt",
        "  Cell N, line 2, in load():   open('<b>.txt')",
        "  This exercise may read: data/",
        "  Instructors: to allow it, add {path: <b>.txt, access: [read]} under allow.files in ares.yaml",
    ]
    assert "<b>" not in card["text/html"] and card[MIME]["target"] == "<b>.txt"
    caught = kernel.run("for n in range(50):\n    try: open(f'{n}')\n    except PermissionError: pass\nprint('on')")
    assert not caught.error and len(caught.cards) == 1 and caught.text.endswith("on\n")
    assert "(50 times)" in kernel.ok("%ares violations")
    assert re.search(r"while a cell runs +active", kernel.ok("%ares"))


def test_a_broken_policy_runs_no_cell(start, mode, work):
    (work / "ares.yaml").write_text("version: 1\nalow: {}")
    shown = start(mode).run("open('ran', 'w')")
    assert shown.error == "PolicyError" and "line 2: unknown key 'alow'" in shown.text
    assert not (work / "ran").exists()


def test_what_reaches_nothing_needs_no_grant(supervised):
    kernel = supervised({})
    for code in ("os.getcwd(); os.stat('.')", "os.chdir('.')", "os.putenv('A', 'b')"):
        kernel.ok(f"import os; {code}")


def test_the_inventory_has_every_event_that_file_and_process_calls_raise(supervised):
    """A new Python may add an audit event. This fails until it is in the inventory or listed here as harmless."""
    harmless = {"os.chdir", "os.putenv", "os.unsetenv", "os.walk", "os.fwalk", "socket.gethostname"}
    kernel = supervised({"allow": files(".")}, guard=False, contents={"inside/a.txt": "hello"})
    kernel.ok(
        f"{PREPARE}p, d = 'inside/a.txt', 'inside'\nimport sys; seen = set(); "
        f"sys.addaudithook(lambda e, _: seen.add(e))"
    )
    for route in [*FILE_ROUTES, "os.system('')", "import socket; socket.socket().close(); socket.gethostname()"]:
        kernel.ok(route)
    seen = set(kernel.ok("print(*seen)").split())
    guarded = {name for route in INVENTORY for name in route.hooks.split() if ":" not in name}
    assert len(seen & guarded) > 12
    assert not {event for event in seen if event.startswith(("os.", "socket.", "subprocess."))} - guarded - harmless
