"""The debug protocol, spoken to real kernels as JupyterLab speaks it."""

import time

import psutil
from helpers import Shown

POLICY = {"limits": {"timeout": 2}}
CELL = """

def total(prices):
    result = 0
    # each one
    for price in prices:
        result += double(price)
    return result
print(total([1, 2]))
print('done')"""


class Client:
    """A debugger client that records what the kernel publishes while it waits for an event."""

    def __init__(self, kernel):
        self.kernel = kernel
        self.shown = Shown()

    def send(self, command, **arguments):
        content = {"type": "request", "seq": 7, "command": command, "arguments": arguments}
        self.kernel.client.control_channel.send(self.kernel.client.session.msg("debug_request", content))

    def reply(self):
        return self.kernel.client.get_control_msg(timeout=60)["content"]

    def ask(self, command, **arguments):
        self.send(command, **arguments)
        reply = self.reply()
        assert (reply["command"], reply["request_seq"]) == (command, 7)
        return reply

    def body(self, command, **arguments):
        reply = self.ask(command, **arguments)
        assert reply["success"], reply
        return reply["body"]

    def switch_on(self):
        self.body("initialize")
        self.body("attach")
        return self

    def break_at(self, code, *lines):
        path = self.body("dumpCell", code=code)["sourcePath"]
        breakpoints = [{"line": line} for line in lines]
        return self.body("setBreakpoints", source={"path": path}, breakpoints=breakpoints)["breakpoints"]

    def run(self, code):
        self.request = self.kernel.send(code)
        self.shown = Shown()
        return self.wait()

    def step(self, command):
        self.body(command, threadId=1)
        return self.wait()

    def wait(self):
        """The stack at the next pause, or None when the cell ends."""
        while True:
            message = self.kernel.client.get_iopub_msg(timeout=60)
            content = message["content"]
            if content.get("event") == "stopped":
                self.reason = content["body"]["reason"]
                self.frames = self.body("stackTrace", threadId=1)["stackFrames"]
                return [(frame["name"], frame["line"]) for frame in self.frames]
            if message["parent_header"].get("msg_id") == self.request:
                self.shown.messages.append((message["msg_type"], content))
                if content.get("execution_state") == "idle":
                    return None

    def variables(self, reference):
        return by_name(self.body("variables", variablesReference=reference))

    def locals(self, frame=0):
        scopes = self.body("scopes", frameId=self.frames[frame]["id"])["scopes"]
        return {name: each["value"] for name, each in self.variables(scopes[0]["variablesReference"]).items()}

    def evaluate(self, code):
        return self.body("evaluate", expression=code, frameId=self.frames[0]["id"], context="repl")["result"]


def by_name(body):
    return {variable["name"]: variable for variable in body["variables"]}


def listeners(kernel):
    family = [kernel.process, *kernel.process.children(recursive=True)]
    return {each.laddr for one in family for each in one.net_connections() if each.status == psutil.CONN_LISTEN}


def test_a_student_steps_through_a_cell_and_a_module(start, work):
    kernel = start("kernel", POLICY, contents={"mine.py": "def double(x):\n    return 2 * x\n"})
    before = listeners(kernel)
    assert kernel.ok("from mine import double; import sys; any('debuggee' in name for name in sys.modules)") == "False"
    client = Client(kernel)
    assert not client.body("debugInfo")["isStarted"] and not client.ask("evaluate", expression="1")["success"]
    client.switch_on()
    assert [each["line"] for each in client.break_at(CELL, 5)] == [6]

    assert client.run(CELL) == [("total", 6), ("<module>", 9)]
    assert client.body("source", source=client.frames[0]["source"])["content"] == CELL
    assert client.locals() == {"prices": "[1, 2]", "result": "0"}
    assert client.body("debugInfo")["stoppedThreads"] == [1] and listeners(kernel) == before
    client.break_at(CELL)
    assert client.step("next") == [("total", 7), ("<module>", 9)]
    assert client.step("stepIn") == [("double", 2), ("total", 7), ("<module>", 9)]
    assert client.body("source", source=client.frames[0]["source"])["content"] == (work / "mine.py").read_text()
    assert client.locals(1)["price"] == "1"
    assert client.step("stepOut") == [("total", 6), ("<module>", 9)]
    assert client.evaluate("result = 100; [result + price for price in prices]") == "[101, 102]"
    assert client.evaluate("1 / 0") == "ZeroDivisionError: division by zero"
    client.body("copyToGlobals", srcVariableName="prices", dstVariableName="kept", srcFrameId=client.frames[0]["id"])
    assert client.step("stepOut") == [("<module>", 10)]
    assert client.step("stepIn") is None  # and not into print, IPython or Ares
    assert client.shown.text == "104\ndone\n"

    names = by_name(client.body("inspectVariables"))
    assert set(names) == {"double", "sys", "total", "kept"}
    assert client.variables(names["kept"]["variablesReference"])["1"]["value"] == "2"
    assert client.body("richInspectVariables", variableName="kept")["data"] == {"text/plain": "[1, 2]"}
    assert [module["name"] for module in client.body("modules")["modules"]] == ["mine"]

    waiting = "import asyncio\nasync def f():\n    await asyncio.sleep(0.01)\n    return [n for n in 'abc']\nawait f()"
    client.break_at(waiting, 3, 4)
    assert client.run(waiting)[0] == ("f", 3)
    assert client.step("next")[0] == ("f", 4) and client.reason == "step"
    assert client.step("continue") is None

    client.body("setExceptionBreakpoints", filters=["raised"])
    assert client.run("total([None])")[0] == ("double", 2) and client.reason == "exception"
    assert client.step("continue") is None and client.shown.error == "TypeError"
    client.body("setExceptionBreakpoints", filters=[])

    kernel.ok("go = True")  # in a cell of its own, because the pause can come before a cell's first line
    client.request = kernel.begin("while go:\n    pass")
    client.body("pause", threadId=1)
    assert client.wait() and client.reason == "pause"
    client.evaluate("go = False")
    client.shown = Shown()
    client.body("disconnect")
    assert client.wait() is None and not client.shown.error
    assert kernel.ok("print(sys.gettrace())") == "None"


def test_a_breakpoint_stops_the_clock_and_no_other_limit(start, secret):
    kernel = start("kernel", {"limits": {"timeout": 1}}, contents={"mine.py": "x = 1"})
    client = Client(kernel).switch_on()
    kernel.ok(
        f"path = str({str(secret)!r})\nclass Nosy:\n    def __repr__(self): return open(path).read()\n"
        "class Endless:\n    def __repr__(self):\n        while True: pass"
    )
    code = "def f(nosy, endless):\n    return 'fine'\nprint(f(Nosy(), Endless()))"
    client.break_at(code, 2)

    client.run(code)
    assert "PolicyViolation" in client.evaluate(f"open({str(secret)!r}, 'w')")
    assert "PolicyViolation" in client.evaluate("__import__('sub' + 'process').run(['true'])")
    assert "CellTimeout" in client.evaluate("while True:\n    try:\n        while True: abs(1)\n    except: pass")
    assert client.evaluate("__import__('mine').x") == "1"
    shown = client.locals()
    assert "opensesame" not in str(shown) and "CellTimeout" in shown["endless"]
    assert not client.ask("source", source={"path": str(secret)})["success"]
    assert client.step("next") is None
    assert client.shown.text.endswith("fine\n") and len(client.shown.cards) == 2 and not client.shown.error

    client.run(code)
    kernel.manager.interrupt_kernel()
    assert client.wait() is None and client.shown.error == "KeyboardInterrupt"
    assert "ares_kernel" not in client.shown.traceback and client.body("debugInfo")["stoppedThreads"] == []

    endless = "x = 1\nwhile True: x += 1"
    client.break_at(endless, 1)
    client.run(endless)
    assert client.step("continue") is None and client.shown.error == "CellTimeout"

    client.run(code)
    assert not client.ask("evaluate", expression="9 ** 9 ** 9")["success"]  # no exception can end it
    assert client.wait() is None and client.shown.error == "CellTimeout"
    assert client.run("%ares restore") is None
    assert client.run(code)[0] == ("f", 2)  # the breakpoint has outlived the kernel


def test_it_pauses_below_an_isolated_test_and_shows_nothing_of_it(start):
    test = "from ares_kernel import time_limit\nhidden = 21\nwith time_limit(1):\n    assert double(hidden) == 42"
    policy = {"limits": {"timeout": 2}, "trusted": {"isolated": True}}
    kernel = start("kernel", policy, trusted=[test], solution=["def double(x): ..."])
    client = Client(kernel).switch_on()
    answer = "def double(x):\n    return 2 * x"
    kernel.ok(answer)
    client.break_at(answer, 2)
    assert not client.break_at(test, 2)[0]["verified"]
    assert client.run(test) == [("double", 2)]
    assert "NameError" in client.evaluate("hidden")
    time.sleep(3)
    assert client.step("stepOut") is None and not client.shown.error, client.shown.text


def test_it_stays_off_where_nobody_attends(start):
    client = Client(start("kernel", {}, env={"NBGRADER_EXECUTION": "validate"}))
    assert not client.ask("initialize")["success"] and not client.body("debugInfo")["isStarted"]


def test_under_the_extension_the_button_says_why_not(start):
    kernel = start("extension", {})
    before = listeners(kernel)
    client = Client(kernel)
    last = kernel.send("1")
    kernel.collect(last)
    assert not client.ask("initialize")["success"]
    assert "Ares sandboxed" in kernel.until(last, lambda message: message["msg_type"] == "display_data").text
    assert not client.ask("richInspectVariables", variableName="x")["success"]
    assert not client.body("debugInfo")["isStarted"] and listeners(kernel) == before


def test_the_magic_works_after_a_card(start, mode, secret):
    kernel = start(mode, {"limits": {"timeout": 1}})
    for body, error in ((f"open(str({str(secret)!r}))", "PolicyViolation"), ("while x: abs(x)", "CellTimeout")):
        assert kernel.run(f"def f(x):\n    {body}\nf(1)").error == error
        request = kernel.send("%debug", allow_stdin=True)
        for line in ("p x + 41", "where", f"p open({str(secret)!r}).read()", "q"):
            kernel.client.get_stdin_msg(timeout=30)
            kernel.client.input(line)
        shown = kernel.collect(request)
        assert "42\n" in shown.text and "opensesame" not in shown.text and "ares_kernel/" not in shown.text


def test_each_kernel_has_its_own_cell_paths_and_announces_that_it_is_initialized(start):
    client, other = Client(start("kernel", POLICY)), Client(start("kernel"))
    prefix = client.body("debugInfo")["tmpFilePrefix"]
    assert prefix != other.body("debugInfo")["tmpFilePrefix"]
    assert "ipykernel_" in prefix  # otherwise JupyterLab labels a frame with its path

    client.switch_on()
    while (message := client.kernel.client.get_iopub_msg(timeout=60))["msg_type"] != "debug_event":
        pass
    assert message["content"]["event"] == "initialized"
    (breakpoint,) = client.break_at("x = 1", 1)
    assert client.run("x = 1") == [("<module>", 1)]
    source = client.frames[0]["source"]
    assert source["name"] == "Cell 1" and source["path"] == breakpoint["source"]["path"]
    assert source["path"].startswith(prefix)
