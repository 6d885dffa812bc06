"""Builds each kind of card. The cards for exceeded limits take their text from policy/limits.py."""

import os
import signal
from collections.abc import Mapping

from ares_kernel.language import N_, _, joined, ngettext
from ares_kernel.policy.limits import LIMITS, show_seconds, show_size
from ares_kernel.policy.model import Allow, Limits, NetworkGrant, ThreadGrant
from ares_kernel.violations.record import Violation, show_origin

LOST = N_(
    "The kernel was restarted, so all variables are gone. Run %ares restore to get back the variables of earlier cells."
)
REPLAYED = N_("The kernel was restarted, and the earlier cells were run again.")
# The two reasons from room/support.py that students see. They are marked here, as room/ cannot import gettext.
_NOT_CONFINED = (N_("it needs Linux"), N_("it was switched off"))


def crashed(cause: str) -> Violation:
    return Violation("CellCrashed", "limits", "crash", cause, cause)


def _signal_name(status: int) -> str:
    return (signal.strsignal(-status) or str(-status)).lower()


def ended(status: int) -> Violation:
    if status < 0:
        return crashed(_("the kernel's process ended ({signal})").format(signal=_signal_name(status)))
    return crashed(_("the kernel's process ended (exit status {status})").format(status=status))


def deaf() -> Violation:
    return Violation("CellTimeout", "limits", "interrupt", "Interrupt", _("the cell did not react to Interrupt"))


def left_running(limits: Limits) -> Violation:
    template = _("work left running after the cell used more than {seconds:g} seconds of processor time")
    summary = template.format(seconds=limits.timeout)
    hint = _("Look for a thread or process that never ends.")
    remedy = _("to allow more, raise {key} in the policy").format(key="limits.timeout")
    return Violation("LimitExceeded", "limits", "background", f"{limits.timeout:g} s", summary, hint, remedy)


def too_many_processes() -> Violation:
    summary = _("too many processes or threads ran at once")
    hint = _("Look for a pool that is never closed.")
    remedy = _("to allow more, raise a count under allow.threads in the policy")
    return Violation("LimitExceeded", "limits", "processes", "processes", summary, hint, remedy)


def machine_too_busy(seconds: float) -> Violation:
    template = _("the machine was overloaded, so the cell was stopped after {seconds:.0f} seconds")
    explanation = _("This is not a mistake in your code. Run the cell again later.")
    remedy = _("grade with fewer jobs at once")
    return Violation("GraderFault", "limits", "busy", "machine", template.format(seconds=seconds), explanation, remedy)


def killed_from_outside(status: int) -> Violation:
    cause = _("the kernel's process was ended by a signal ({signal})").format(signal=_signal_name(status))
    explanation = _("The machine may have run out of memory, or someone may have ended the process.")
    return Violation("CellCrashed", "limits", "killed", cause, cause, explanation)


def _machine_failed(cause: str) -> Violation:
    explanation = _("The machine may have run out of memory, threads or open files.")
    return Violation("CellCrashed", "limits", "killed", cause, cause, explanation)  # grading repeats a "killed" run


def broker_failed() -> Violation:
    return _machine_failed(_("the OS sandbox stopped answering system calls"))


def unmeasured() -> Violation:
    return _machine_failed(_("the memory and disk usage of a process could not be measured"))


def replay_differs(cell: int, before: str | None, after: str | None) -> Violation:
    summary = _("cell {number} ended differently when it was run again").format(number=cell)
    if before and after:
        template = _("The first run ended with {before}, but this run ended with {after}.")
    elif before:
        template = _("The first run ended with {before}, but this run had no error.")
    else:
        template = _("The first run had no error, but this run ended with {after}.")
    return Violation("Notice", "limits", "replay", f"Cell {cell}", summary, template.format(before=before, after=after))


def no_room(why: str) -> Violation:
    summary = _("the OS sandbox is off for this kernel ({reason})").format(reason=_(why))
    explanation = _(
        "Ares still checks the policy inside Python. This prevents accidents, but it is not a security boundary."
    )
    return Violation("Notice", "setup", "room", why, summary, explanation)


def greeting(policy_file: str | None, folder: str, wants_isolation: bool) -> str:
    if policy_file is None:
        return _("Ares is on. No ares.yaml was found in {folder}, so almost nothing is allowed.").format(folder=folder)
    line = _("Ares is on, with the policy {path}.").format(path=policy_file)
    if wants_isolation:
        line += " " + _('It runs the tests in its own process; the "Ares sandboxed" kernel isolates them.')
    return line


def needs_gil() -> str:
    return _('this Python runs without the GIL; start it with PYTHON_GIL=1, or use the "Ares sandboxed" kernel')


def hung(in_terminal: bool) -> Violation:
    summary = _("the cell ran past its time in one long step that cannot be interrupted")
    lines = [_("Python had to be ended, so all variables are gone. Look for a huge number, range or pattern.")]
    if in_terminal:
        lines.append(_("Start IPython again, and begin with %load_ext ares."))
    else:
        lines.append(_("Press Kernel > Restart Kernel, then run the cells above again, beginning with %load_ext ares."))
    return Violation("CellTimeout", "limits", "timeout", "timeout", summary, joined("\n", lines))


_DOING = {
    "read": N_("reading {target}"),
    "overwrite": N_("overwriting {target}"),
    "create": N_("creating {target}"),
    "delete": N_("deleting {target}"),
    "connect": N_("connecting to {target}"),
    "send": N_("sending to {target}"),
    "receive": N_("receiving from {target}"),
    "run": N_("running {target}"),
    "start": N_("starting {target}"),
    "import": N_("importing {target}"),
}
_NO_PROGRAMS = N_("This exercise may not run programs.")
_NO_THREADS = N_("This exercise may not start threads or processes.")
# For each action: the sentence that lists the grants, and the sentence to use if there are none.
_ALLOWED = {
    "read": (N_("This exercise may read: {granted}"), N_("This exercise may not read files.")),
    "overwrite": (N_("This exercise may overwrite: {granted}"), N_("This exercise may not overwrite files.")),
    "create": (N_("This exercise may create: {granted}"), N_("This exercise may not create files.")),
    "delete": (N_("This exercise may delete: {granted}"), N_("This exercise may not delete files.")),
    "connect": (N_("This exercise may connect: {granted}"), N_("This exercise has no network permission to connect.")),
    "send": (N_("This exercise may send: {granted}"), N_("This exercise has no network permission to send.")),
    "receive": (N_("This exercise may receive: {granted}"), N_("This exercise has no network permission to receive.")),
    "run": (N_("This exercise may run: {granted}"), _NO_PROGRAMS),
    "start": (N_("This exercise may start, in each cell: {granted}"), _NO_THREADS),
    "import": (N_("This exercise may import: {granted}"), ""),
}
_CLOSED = {
    "files": (N_("using {file} with {call}"), N_("This exercise may not use files.")),
    "network": (N_("using the network with {call}"), N_("This exercise may not use the network.")),
    "commands": (N_("running a program with {call}"), _NO_PROGRAMS),
    "threads": (N_("starting a thread or process with {call}"), _NO_THREADS),
}


def blocked(domain: str, action: str, target: str, grant: str | Mapping[str, object]) -> Violation:
    return Violation("PolicyViolation", domain, action, target, _(_DOING[action]).format(target=target), grant=grant)


def closed_domain(domain: str, call: str, literal: str | None) -> Violation:
    """Builds the static check's card. The check knows only that the call's domain has no grants at all."""
    doing, closed = _CLOSED[domain]
    name = _("a ! line") if call.startswith("get_ipython()") else call.removeprefix("io.")
    target = str(literal) if domain == "files" else name
    summary = _(doing).format(file=literal, call=name)
    remedy = _("to allow it, add a grant under {section} in the policy").format(section=f"allow.{domain}")
    return Violation("PolicyViolation", domain, "use", target, summary, _(closed), remedy)


def never(domain: str, action: str, summary: str, explanation: str = "") -> Violation:
    """Builds the card for an operation that no grant can allow."""
    return Violation("PolicyViolation", domain, action, summary, summary, explanation or _("No exercise allows this."))


def no_policy(folder: str, needed_folder: str | None) -> str:
    """Explains why nothing is allowed. `needed_folder` is the folder where the notebook belongs, if it is known."""
    cause = _("No ares.yaml was found in {folder}, so almost nothing is allowed.").format(folder=folder)
    if needed_folder:
        advice = _("This notebook belongs in the folder {folder}. Move it back there, and restart the kernel.")
    else:
        advice = _("If you have moved this notebook, move it back to its assignment's folder, and restart the kernel.")
    in_vs_code = _("In VS Code, set jupyter.notebookFileRoot to {value}, and reload the window.")
    otherwise = [] if needed_folder else [in_vs_code.format(value="${fileDirname}")]
    return joined("\n", [cause, advice.format(folder=needed_folder), *otherwise])


def policy_changed() -> Violation:
    summary = _("the policy has changed since this kernel started")
    explanation = _("The old policy still applies. Restart the kernel to load the new one.")
    return Violation("Notice", "setup", "policy", "policy", summary, explanation)


def to_allow(violation: Violation, grant: object, policy_file: str | None, policy: str | None) -> str:
    from ares_kernel.policy.writing import flow  # imported late, because the supervisor never needs YAML

    section = _section(policy) + ("trusted." if violation.trusted else "") + f"allow.{violation.domain}"
    file = os.path.basename(policy_file) if policy_file else _("a new file ares.yaml (`ares init` writes one)")
    return _("to allow it, add {grant} under {section} in {file}").format(grant=flow(grant), section=section, file=file)


def what_is_allowed(allow: Allow, domain: str, action: str, folder: str) -> str:
    if action == "import":
        standard = [_("the standard library")] if allow.stdlib is None else allow.stdlib
        granted = [*(_("all installed packages") if name == "*" else name for name in allow.imports), *standard]
        granted.append(_("your own modules"))
    elif domain == "files":
        granted = [_show_path(grant.path, folder) for grant in allow.files if action in grant.access]
    elif domain == "network":
        granted = [_show_address(grant) for grant in allow.network if action in grant.access]
    elif domain == "commands":
        granted = [" ".join([g.run, *(["…"] if g.args == "any" else g.args)]) for g in allow.commands]
        folders = [grant.path for grant in allow.files if "execute" in grant.access]
        granted += [_("programs in {folder}").format(folder=path) for path in folders]
    else:
        granted = [_show_threads(grant) for grant in allow.threads]
    if action not in _ALLOWED:
        return _(_CLOSED[domain][1])
    something, nothing = _ALLOWED[action]
    return _(something).format(granted=joined(", ", dict.fromkeys(granted))) if granted else _(nothing)


def _show_path(path: str, folder: str) -> str:
    if path == ".":
        return _("the notebook's folder")
    return path.rstrip("/") + "/" if os.path.isdir(os.path.join(folder, path)) else path


def _show_address(grant: NetworkGrant) -> str:
    return f"{grant.host}:{grant.port}" if grant.port else _("{host}:any port").format(host=grant.host)


def _show_threads(grant: ThreadGrant) -> str:
    template = _("{count} of any kind") if grant.kind == "*" else _("{count} of {kind}")
    return template.format(count=grant.count, kind=grant.kind)


def over_limit(key: str, limits: Limits, policy: str | None = None) -> Violation:
    spec = LIMITS[key]
    kind, show = ("CellTimeout", show_seconds) if spec.is_time else ("LimitExceeded", show_size)
    amount = show(getattr(limits, key))
    remedy = _("to allow more, raise {key} in the policy").format(key=f"{_section(policy)}limits.{key}")
    summary = _(spec.summary).format(amount=amount)
    return Violation(kind, "limits", key, amount, summary, _(spec.hint), remedy)


def uninterruptible(limits: Limits, policy: str | None) -> Violation:
    """The kernel would have stopped a loop itself."""
    violation = over_limit("timeout", limits, policy)
    violation.explanation = _("A single step took too long. Look for a huge number, range, array or pattern.")
    return violation


def refused_by_system(error: OSError) -> Violation:
    target = str(error.filename or "")
    template = _("using {target}") if target else _("an operation that the system refused ({reason})")
    summary = template.format(target=target, reason=error.strerror)
    return Violation("PolicyViolation", "files" if target else "denied", "use", target, summary)


def left_out(origin: str, lines: list[int]) -> Violation:
    numbers = [str(line) for line in dict.fromkeys(lines)]
    template = ngettext(
        "{origin}: the statement on line {lines} was skipped",
        "{origin}: the statements on these lines were skipped: {lines}",
        len(numbers),
    )
    summary = template.format(origin=show_origin(origin), lines=", ".join(numbers))
    explanation = _(
        "A statement that is blocked or stopped is skipped, and so are the statements that use its variables. "
        "The rest of the code still runs."
    )
    return Violation("Notice", "limits", "left out", origin, summary, explanation)


def input_skipped() -> Violation:
    summary = _("a statement was skipped because it asks for input")
    explanation = _("This run is automatic, so no one can type an answer. The rest of the cell still runs.")
    return Violation("Notice", "limits", "input", "input()", summary, explanation)


def output_dropped(size: int, limits: Limits) -> Violation:
    template = _("{size:,} bytes of output are left out here, because a cell shows at most {limit}")
    summary = template.format(size=size, limit=show_size(limits.output))
    return Violation("Notice", "limits", "output", show_size(limits.output), summary, _("The code continued to run."))


def cannot_cross(what: str) -> Violation:
    summary = _("this cannot be passed between the test and your code: {what}").format(what=what)
    explanation = _("Your answer may still be correct. During grading, an instructor reviews this test.")
    remedy = _("change the test, or set trusted.isolated to auto; `ares check --run` compares both ways")
    return Violation("GraderFault", "examiner", "cross", what, summary, explanation, remedy)


def missing_test(name: str) -> Violation:
    summary = _("the grader could not find the test {name}").format(name=name)
    explanation = _("Your answer may still be correct. During grading, an instructor reviews this test.")
    remedy = _("make the test file define the same cases on every run")
    return Violation("GraderFault", "tests", "collect", name, summary, explanation, remedy)


def too_large(most: int) -> Violation:
    summary = _("this cell has more than {most:,} parts, too many for the static check").format(most=most)
    explanation = _("The cell still runs, and each operation is checked when it happens.")
    return Violation("Notice", "setup", "static", "cell", summary, explanation)


def refusal(cause: str) -> Violation:
    first = cause.partition("\n")[0]
    explanation = joined("\n", [cause, _("No cell can run until this is fixed and the kernel is restarted.")])
    return Violation("PolicyError", "setup", "start", first, _("the sandbox cannot start"), explanation)


def _section(policy: str | None) -> str:
    return f"policies.{policy}." if policy else ""


def too_much(limits: Limits, policy: str | None, is_pictures: bool) -> Violation:
    violation = over_limit("output", limits, policy)
    if is_pictures:
        violation.explanation = _("Most of the output was images. Show fewer or smaller images, or use several cells.")
    return violation


def folded(lines: int, characters: int) -> Violation:
    if lines > 1:
        summary = _("{count} lines of output are folded away here").format(count=f"{lines:_}".replace("_", " "))
    else:
        summary = _("{count} characters of output are folded away here")
        summary = summary.format(count=f"{characters:_}".replace("_", " "))
    explanation = _("Hiding output does not change what the code does. To see all of it, print less at a time.")
    return Violation("Notice", "limits", "folded", "output", summary, explanation)


def folding(lines: int, characters: int, newest: list[str]) -> Violation:
    """Builds the notice about hidden output that is shown while the cell is still running."""
    notice = folded(lines, characters)
    notice.explanation = "\n".join(
        [_("If the cell should have finished by now, press Interrupt. The latest lines are:"), *newest]
    )
    return notice
