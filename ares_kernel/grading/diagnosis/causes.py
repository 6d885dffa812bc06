"""Gives equivalent failures one name and one id, which is the same for every student and in every run.

It reads the records of cards and the values of errors, which are the same whatever language the student is shown.
"""

import hashlib
import re

from ares_kernel.grading.records import Cause, Incident, Record
from ares_kernel.violations.no_grant import NoGrant, by_name_alone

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


def _cause(words: str, kind: str, remedy: str = "") -> Cause:
    """The id has a letter in front, so that neither a spreadsheet nor YAML takes it for a number."""
    key = words
    for wording, released in _RELEASED_WORDINGS.items():
        key = key.replace(wording, released)
    key, words = (text[:_MAX_LENGTH].encode(errors="replace").decode() for text in (key, words))
    return Cause(id="c" + hashlib.sha256(key.encode()).hexdigest()[:6], cause=words, kind=kind, remedy=remedy)


def of_incident(incident: Incident) -> Cause:
    if reason := _reason_for_no_grant(incident):
        return _cause(f"Blocked: {reason.doing}", incident.kind, reason.english_remedy)
    words = incident.cause
    if incident.kind == "GraderFault" and incident.domain == "limits":
        words = _NUMBER.sub("N", words)
    elif incident.domain in ("imports", "stdlib"):
        words = words.partition(".")[0]  # the grant is for the package
    elif incident.domain == "threads":
        words = re.sub(r" number \d+ in one cell", " too often in one cell", words)
    elif (grant := _FILE_GRANT.search(incident.remedy)) and grant["access"] == "create":
        folder = "the notebook's folder" if grant["path"] == "." else grant["path"]
        words = f"Blocked: creating files in {folder}" if grant["path"] not in words.split() else words
    return _cause(words, incident.kind, incident.remedy)


def _reason_for_no_grant(incident: Incident) -> NoGrant | None:
    if grant := _FILE_GRANT.search(incident.remedy):  # version 0.1.0 advised any path
        return by_name_alone(grant["path"])
    return next((reason for reason in NoGrant if reason.english_remedy == incident.remedy), None)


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


def causes_of(record: Record) -> list[Cause]:
    """Lists each cause once. A record of version 0.1.0 has no causes, so its violations are used."""
    causes = record.causes or [of_incident(incident) for incident in record.violations]
    return list({cause.id: cause for cause in causes}.values())


def keep_other_notebooks(record: Record, earlier: Record, graded: list[str]) -> None:
    """Copies the results of the notebooks that were not in `graded` from the earlier record."""
    tests = [test for test in earlier.tests if test.notebook not in graded]
    incidents = [incident for incident in earlier.violations if incident.notebook not in graded]
    ids = {each for test in tests for each in test.causes}
    record.add_causes([*causes_of(record), *map(of_incident, incidents)])
    record.add_causes(cause for cause in earlier.causes if cause.id in ids)
    record.add(incidents)
    record.tests = sorted([*record.tests, *tests], key=lambda test: test.notebook)
    record.review |= any(test.review for test in tests)
