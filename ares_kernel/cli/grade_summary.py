"""What `ares grade` prints at its end."""

from collections import Counter

from ares_kernel.cli.console import complain, counted, say, shown, table, warn
from ares_kernel.grading.pipeline import GradedAssignment, SubmissionResult


def summarise(graded: list[GradedAssignment], is_dry: bool) -> int:
    """Returns the exit status."""
    status = 0
    for assignment in graded:
        if len(graded) > 1:
            say(f"\n{assignment.name}", "bold underline")
        status = max(status, _summarise_one(assignment))
    if is_dry:
        say("This was a dry run: nothing was changed.", "bold")
    return status


def _summarise_one(assignment: GradedAssignment) -> int:
    if assignment.refusal:
        complain(assignment.refusal)
        return 2
    for warning in assignment.warnings:
        warn(warning)
    for remark in assignment.remarks:
        say(remark)
    results = sorted(assignment.results, key=lambda result: result.record.student)
    has_findings = _show_findings(results)
    _show_changes(results)
    if lines := assignment.manual_grade_warnings:
        warn("\n".join(["some manual grades are lower than the new automatic ones:", *lines]))
    counts = Counter[str](result.record.status for result in results) + assignment.skipped
    parts = ", ".join(f"{count} {what}" for what, count in counts.items())
    say(f"{counted(counts.total(), 'submission')}: {parts}.", "bold")
    if assignment.still_flagged:
        say(f"Still flagged for review from earlier runs: {counted(assignment.still_flagged, 'submission')}.")
    if assignment.report:
        say(f"Report: {shown(assignment.report)}")
    return int(has_findings or assignment.still_flagged > 0)


def _show_findings(results: list[SubmissionResult]) -> bool:
    rows = []
    for record in (result.record for result in results):
        if record.status != "graded" or record.review:
            notes = [*(incident.cause for incident in record.violations), *record.notes, *record.doubts]
            rows.append((record.student, record.status, "yes" if record.review else "", "; ".join(notes)))
    if rows:
        table(["Student", "Status", "Needs review", "Notes"], rows)
    if any(result.record.status in ("unreadable", "grader fault") for result in results):
        warn("tests that Ares could not judge have no grade until you grade them")
    return bool(rows)


def _show_changes(results: list[SubmissionResult]) -> None:
    """Shows the changes of students who had points before, with the greatest loss first."""
    changes = [
        (round(result.after - result.before, 6), result)
        for result in results
        if result.before is not None and result.after is not None
    ]
    if not changes:
        return
    rows = [
        (result.record.student, f"{result.before:g}", f"{result.after:g}", f"{change:+g}", result.reason)
        for change, result in sorted(changes, key=lambda pair: pair[0])
        if change
    ]
    if rows:
        table(["Student", "Before", "After", "Change", "Graded again"], rows)
    gained = sum(change > 0 for change, _ in changes)
    lost = len(rows) - gained
    say(f"{len(changes)} graded again: {gained} gained, {lost} lost, {len(changes) - len(rows)} unchanged.", "bold")
