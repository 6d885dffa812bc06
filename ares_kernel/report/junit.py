"""A student's results as JUnit XML, which Artemis and most CI systems read."""

from collections import Counter
from xml.etree import ElementTree

from ares_kernel.report.student_results import ShownTest, StudentResults, Verdict

_ELEMENTS: dict[Verdict, str] = {"partial": "failure", "failed": "failure", "not judged": "error", "by hand": "skipped"}


def junit_xml(results: StudentResults) -> str:
    """There is one suite, because Artemis would otherwise put the suites' names in front of the tests' names."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=results.assignment, time="0")
    summary = "\n".join([results.headline, *results.notices])
    counts = Counter[str]()
    for test in results.tests:
        case = ElementTree.SubElement(suite, "testcase", classname=results.assignment, name=test.name, time="0")
        if tag := _element_for(test, results):
            counts[tag] += 1
            text = summary if tag == "error" else test.message
            # Artemis shows only the attribute, and other readers prefer the element's text.
            ElementTree.SubElement(case, tag, message=text).text = text
    totals = {"tests": len(suite), "failures": counts["failure"], "errors": counts["error"]}
    for name, count in totals.items():
        root.set(name, str(count))
        suite.set(name, str(count))
    suite.set("skipped", str(counts["skipped"]))
    ElementTree.SubElement(suite, "system-out").text = summary
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _element_for(test: ShownTest, results: StudentResults) -> str | None:
    """In work that could not be judged, every lost point is an error, which no reader takes for a wrong answer."""
    tag = _ELEMENTS.get(test.verdict)
    return "error" if tag == "failure" and results.points is None else tag
