"""The messages of `%load_ext ares`."""

from ares_kernel.language import _, joined
from ares_kernel.violations.record import Violation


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
