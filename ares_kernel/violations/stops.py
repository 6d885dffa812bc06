"""The cards for events that only the supervisor can detect, such as a crash."""

import signal

from ares_kernel.language import N_, _
from ares_kernel.policy.model import Limits
from ares_kernel.violations.record import Violation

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
    violation = crashed(_("the kernel's process was ended by a signal ({signal})").format(signal=_signal_name(status)))
    violation.action = "killed"
    violation.explanation = _("The machine may have run out of memory, or someone may have ended the process.")
    return violation


def _machine_failed(cause: str) -> Violation:
    violation = crashed(cause)
    violation.action = "killed"  # grading repeats such a run
    violation.explanation = _("The machine may have run out of memory, threads or open files.")
    return violation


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
