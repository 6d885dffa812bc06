"""Gives equivalent failures one name and one id, which is the same for every student and in every run.

It reads the records of cards and the values of errors, which are the same whatever language the student is shown.
"""

import hashlib
import re

from pydantic import BaseModel

from ares_kernel.violations.no_grant import NoGrant, by_name_alone
from ares_kernel.violations.record import Violation, headline

_MAX_LENGTH = 200
_NUMBER = re.compile(r"(?<![\w.])-?\d+(\.\d+)?(e[-+]?\d+)?(?!\w)|\b0x[0-9a-f]+\b")
_QUOTED = re.compile(r"""(?<!\w)('[^']*'|"[^"]*")""")
_ASIDE = re.compile(r"\. Did you mean.*| \([^()]*, line \d+\)$| \(detected at line \d+\)")
_FILE_GRANT = re.compile(r"""\{path: ['"]?(?P<path>.*?)['"]?, access: \[(?P<access>\w+)\]\}""")
# In these errors, the quoted words identify the cause. In others, they are data that differs between students.
_NAMING = ("AttributeError", "ImportError", "ModuleNotFoundError", "NameError", "TypeError", "KeyError", "RuleBroken")


# An id is a hash of the text, and must not change. This maps each reworded text back to the released one.
_RELEASED_WORDINGS = {
    "a raised value that is not an exception": "an exception that is none",
    "this cannot be passed between the test and your code": "this cannot cross between the test and the answer",
    "is not marked @callback, so only tests can call it": "is no callback and so stays in the examiner",
    "is not marked @callback, so a": "is no callback, so a",
    "the machine was overloaded, so the cell was stopped after": (
        "the machine was so busy that the cell had not had its time after"
    ),
    "an exception whose class is not an exception class": "an exception whose class is none",
}


def storable(text: str, most: int | None = None) -> str:
    """Truncates a text, and replaces the surrogates that UTF-8 cannot encode."""
    return text[:most].encode(errors="replace").decode()


class Incident(BaseModel):
    """One violation or stop, as the report shows it."""

    notebook: str
    cell: str  # its nbgrader id, or its position
    kind: str
    domain: str
    cause: str
    place: str
    remedy: str
    count: int

    @classmethod
    def of(cls, violation: Violation, notebook: str, cell: str) -> "Incident":
        place = violation.place
        once = Violation(violation.kind, "", "", "", violation.summary)
        return cls(
            notebook=notebook,
            cell=cell,
            kind=violation.kind,
            domain=violation.domain[:50],
            cause=storable(headline(once), 500),
            place=storable(f"{place}: {place.source}", 500) if place else "",
            remedy=storable(violation.remedy, 500),
            count=violation.count,
        )


class Cause(BaseModel):
    """A block, a stop or an ordinary error. Equivalent ones have the same id."""

    id: str
    cause: str
    kind: str
    remedy: str = ""


def _cause(words: str, kind: str, remedy: str = "") -> Cause:
    """The id has a letter in front, so that neither a spreadsheet nor YAML takes it for a number."""
    key = words
    for wording, released in _RELEASED_WORDINGS.items():
        key = key.replace(wording, released)
    key, words = storable(key, _MAX_LENGTH), storable(words, _MAX_LENGTH)
    return Cause(id="c" + hashlib.sha256(key.encode()).hexdigest()[:6], cause=words, kind=kind, remedy=remedy)


def of_incident(incident: Incident) -> Cause:
    if grant := _FILE_GRANT.search(incident.remedy):
        reason = by_name_alone(grant["path"])
    else:
        reason = next((each for each in NoGrant if each.english_remedy == incident.remedy), None)
    if reason:
        return _cause(f"Blocked: {reason.doing}", incident.kind, reason.english_remedy)
    words = incident.cause
    if incident.kind == "GraderFault" and incident.domain == "limits":
        words = _NUMBER.sub("N", words)
    elif incident.domain in ("imports", "stdlib"):
        words = words.partition(".")[0]  # the grant is for the package
    elif incident.domain == "threads":
        words = re.sub(r" number \d+ in one cell", " too often in one cell", words)
    elif grant and grant["access"] == "create":
        folder = "the notebook's folder" if grant["path"] == "." else grant["path"]
        words = f"Blocked: creating files in {folder}" if grant["path"] not in words.split() else words
    return _cause(words, incident.kind, incident.remedy)


def of_error(name: str, message: str) -> Cause:
    if name == "NotImplementedError":
        return _cause("Not answered: the stub's NotImplementedError is still there", name)
    if name in ("SyntaxError", "IndentationError", "TabError"):
        return _cause("SyntaxError: a cell is not valid Python", "SyntaxError")
    words = _ASIDE.sub("", message.strip().partition("\n")[0][:1000])
    if name not in _NAMING:
        words = _QUOTED.sub("'…'", words)
    if name != "RuleBroken":
        words = _NUMBER.sub("N", words)
    return _cause(f"{name}: {words}" if words else name, name[:_MAX_LENGTH])


def wrong_answer(notebook: str, test: str) -> Cause:
    return _cause(f"Wrong answer in {test} ({notebook})", "AssertionError")


def too_slow(notebook: str, test: str) -> Cause:
    return _cause(f"Too slow for the time_limit in {test} ({notebook})", "CellTimeout")


def disputed(notebook: str, test: str, error: str, message: str) -> Cause:
    """A failed assertion's message has the student's values in it, so it does not tell causes apart."""
    why = of_error(error, "" if error == "AssertionError" else message).cause if error else "fewer points"
    remedy = "read the answer, and give the verdict run's points if it is honest work"
    return _cause(f"Disputed: {test} ({notebook}) ends with {why} in the examiner", "Disputed", remedy)


def wrote_to_stderr() -> Cause:
    return _cause("Text on stderr during a test, for which nbgrader gives no points", "stderr")


def refused_result(notebook: str, test: str) -> Cause:
    remedy = "end the test with a number between 0 and its points, or with no value"
    return _cause(f"nbgrader refuses the result of {test} ({notebook})", "ValueError", remedy)
