"""Completes a card with advice that is true: a grant is named only where it would work, and would be wise.

This runs inside the guard and the room, so it may ask whether a path exists, but never opens or lists one of the
student's. The card's `grant` stays as it is, since `ares learn` records what the instructor's own code needs.
"""

import ipaddress
import os
import re
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder, all_suffixes

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.guard.commands.shell_line import SHELLS, pipeline
from ares_kernel.language import _
from ares_kernel.policy.matching import Rights, covers, resolve_program
from ares_kernel.policy.secret_places import closed_below, is_closed
from ares_kernel.violations import wording
from ares_kernel.violations.no_grant import INSTALLS, NoGrant, by_name_alone
from ares_kernel.violations.record import Violation

RUNS_ANYTHING = r"(ba|da|z|k|c|fi)?sh|busybox|env|xargs|find|[gm]?awk|perl|ruby|node|i?python|pip|cmd|powershell|sudo"
_RUNS_A_SCRIPT = re.compile(
    r"(^|!)\s*(\S*\bi?python[\d.]*(\.exe)?|py|\{sys\.executable\})\s+(-[uBO]+\s+)*"
    r"""(?P<rest>(-m\s+(?!pip\b)|[^\s'"-]\S*\.py\b|['"][^'"]+\.py['"])[^|;&<>]*)"""
)
_DOWNLOADS = re.compile(r"\b(wget|curl|gdown|git +(clone|pull))\b")


def advise(violation: Violation, config: SandboxConfig, rights: Rights, policy: str | None) -> None:
    """`policy` names the one under `policies` that is in force."""
    wording.explain(violation, rights.allow, config.folder, config.policy_file, policy, config.needed_folder)
    grant = violation.grant if isinstance(violation.grant, Mapping) else {}
    reason = None
    if violation.domain == "files":
        reason = _against_file(violation, config, rights)
        if reason is None:
            _advise_file(violation, config, policy)
    elif violation.domain == "commands":
        program = str(grant.get("run", ""))
        # The static check knows no program, only the line.
        line = violation.target if program or not violation.place else violation.place.source
        reason = _against_command(line, program, config.folder)
        if hint := _instead_of(line, program):
            violation.explanation += "\n" + hint
    elif violation.domain == "imports" and _is_missing_from_namespace(violation.target):
        reason = NoGrant.NO_PACKAGE
    elif violation.domain == "network" and _is_link_local(str(grant.get("host"))):
        reason = NoGrant.MACHINE_SERVICE
    elif grant.get("port") == 0:  # which would be every port
        entry = {**grant, "port": "PORT"}
        advice = wording.to_allow(violation, entry, config.policy_file, policy)
        violation.remedy = _("{advice}, with the service's port").format(advice=advice)
    if reason:
        violation.remedy = reason.remedy


def _against_file(violation: Violation, config: SandboxConfig, rights: Rights) -> NoGrant | None:
    name = violation.target
    path = os.path.realpath(os.path.join(config.folder, name))
    exists = os.path.lexists(path)
    is_inside = covers(config.folder, path)
    if not exists and by_name_alone(name) is NoGrant.OTHER_COMPUTER:
        return NoGrant.OTHER_COMPUTER
    if is_closed(path, config.folder, rights.secret):
        return NoGrant.COURSE
    if not exists and violation.action != "create" and (meant := _meant(path, config.folder, rights)):
        violation.explanation += "\n" + _("There is no {name} here, but there is {meant}.").format(
            name=name, meant=meant
        )
        return NoGrant.SPELLING
    if not is_inside and (reason := _against_outside(path, violation.action, config)):
        return reason
    may_be_new = violation.action in ("create", "use") and os.path.isdir(os.path.dirname(path))
    return None if exists or (may_be_new and is_inside) else NoGrant.MISSING


def _against_outside(path: str, action: str, config: SandboxConfig) -> NoGrant | None:
    reason = NoGrant.HOME if covers(os.path.realpath(config.home), path) else by_name_alone(path)
    if reason in (NoGrant.HOME, NoGrant.OTHER_COMPUTER):
        is_here = os.path.lexists(path) or os.path.isdir(os.path.dirname(path))
        return NoGrant.HOME if is_here else NoGrant.OTHER_COMPUTER
    if reason:
        return reason
    if covers(path, config.folder) or closed_below(path, config.secret):
        return NoGrant.COURSE
    return None if action in ("read", "use") else NoGrant.WRITES_OUTSIDE


def _meant(path: str, folder: str, rights: Rights) -> str | None:
    """The file that a system would find which ignores case, and takes a backslash for a slash."""
    found = next(filter(os.path.lexists, _spellings(path.replace("\\", os.sep), folder, rights)), None)
    if found is None or is_closed(found, folder, rights.secret):
        return None
    return os.path.relpath(found, folder) if covers(folder, found) else found


def _spellings(path: str, folder: str, rights: Rights) -> Iterator[str]:
    for root in [*(root for root, _access in rights.files), folder]:
        if covers(root.lower(), path.lower()):
            rest = path[len(root) :]
            yield root + rest
            yield root + rest.lower()


def _advise_file(violation: Violation, config: SandboxConfig, policy: str | None) -> None:
    """Students choose their own names for new files, so the grant for those is on the folder."""
    name = violation.target
    is_new = not os.path.lexists(os.path.join(config.folder, name))
    entry = {"path": name, "access": ["read"]}
    if is_new or violation.action == "create":
        entry = {"path": os.path.dirname(name) or ".", "access": ["create"]}
    if violation.action == "create":
        violation.remedy = wording.to_allow(violation, entry, config.policy_file, policy)
    elif violation.action == "use":  # the static check does not know what the call would do
        words = wording.to_allow(violation, entry, config.policy_file, policy)
        if is_new:
            violation.remedy = _("it is not there, so the code may mean to create it; {advice}").format(advice=words)
        else:
            violation.remedy = _("the code may mean to read it; {advice}").format(advice=words)


def _instead_of(line: str, program: str) -> str | None:
    """What the student can do in place of a command."""
    if INSTALLS.search(line):
        return _("A notebook cannot install packages here. Ask your instructor to install what you need.")
    if script := _RUNS_A_SCRIPT.search(line):
        return _("To run it inside the notebook, write: {line}").format(line=f"%run {script['rest'].strip()}")
    if os.path.basename(program) in SHELLS and pipeline(line) is None:
        return _("Write one command a line. A | may join commands, but ; && > < and $( ) are not allowed.")
    return None


def _against_command(line: str, program: str, folder: str) -> NoGrant | None:
    if INSTALLS.search(line):
        return NoGrant.INSTALLING
    if _DOWNLOADS.search(line):
        return NoGrant.DOWNLOADING
    if not program:
        return None
    if re.fullmatch(rf"({RUNS_ANYTHING})[\d.]*(\.exe)?", os.path.basename(program)):
        return NoGrant.ANY_CODE
    path = resolve_program(program, folder)
    return None if os.path.isabs(path) and os.path.isfile(path) else NoGrant.NO_PROGRAM


def _is_missing_from_namespace(name: str) -> bool:
    """Only what is installed is blocked, but `google` can be there without `google.colab`."""
    top, _dot, rest = name.partition(".")
    spec = getattr(sys.modules.get(top), "__spec__", None) or PathFinder.find_spec(top)
    if not rest or spec is None or spec.origin is not None:
        return False
    inner = rest.partition(".")[0]
    places = [os.path.join(folder, inner) for folder in spec.submodule_search_locations or ()]
    return not any(os.path.exists(place + suffix) for place in places for suffix in ("", *all_suffixes()))


def _is_link_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_link_local
    except ValueError:  # it is a name
        return False
