"""Adds advice to a card. It suggests a grant only if the grant would work and would be safe.

This code runs inside the guard and the room. It may check whether a path exists, but it never opens or lists a
student's path. The card's `grant` is left unchanged, because `ares learn` records what the instructor's code needs.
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
from ares_kernel.room.description import closed_below, is_closed
from ares_kernel.violations import wording
from ares_kernel.violations.no_grant import INSTALLS, NoGrant, by_name_alone
from ares_kernel.violations.record import Violation

_INTERPRETERS = r"(ba|da|z|k|c|fi)?sh|busybox|env|xargs|find|[gm]?awk|perl|ruby|node|i?python|pip|cmd|powershell|sudo"
RUNS_ANYTHING = re.compile(rf"({_INTERPRETERS})[\d.]*(\.exe)?")
_RUNS_A_SCRIPT = re.compile(
    r"(^|!)\s*(\S*\bi?python[\d.]*(\.exe)?|py|\{sys\.executable\})\s+(-[uBO]+\s+)*"
    r"""(?P<rest>(-m\s+(?!pip\b)|[^\s'"-]\S*\.py\b|['"][^'"]+\.py['"])[^|;&<>]*)"""
)
_DOWNLOADS = re.compile(r"\b(wget|curl|gdown|git +(clone|pull))\b")


def advise(violation: Violation, config: SandboxConfig, rights: Rights, policy: str | None) -> None:
    """Fills in the explanation and the remedy. `policy` is the name of the active entry under `policies`."""
    if not violation.explanation:
        violation.explanation = wording.what_is_allowed(rights.allow, violation.domain, violation.action, config.folder)
    if config.policy_file is None:
        violation.explanation = wording.no_policy(config.folder, config.needed_folder) + "\n" + violation.explanation
    if violation.grant is not None:
        violation.remedy = wording.to_allow(violation, violation.grant, config.policy_file, policy)
    grant = violation.grant if isinstance(violation.grant, Mapping) else {}
    reason = None
    if violation.domain == "files":
        reason = _no_grant_for_file(violation, config, rights)
        if reason is None and violation.action in ("create", "use"):
            _advise_file(violation, config, policy)
    elif violation.domain == "commands":
        program = str(grant.get("run", ""))
        # The static check knows only the line, not the program.
        line = violation.target if program or not violation.place else violation.place.source
        reason = _no_grant_for_command(line, program, config.folder)
        if hint := _alternative_to(line, program):
            violation.explanation += "\n" + hint
    elif violation.action == "import" and (file := _hidden_module(violation.target, config)):
        reason = NoGrant.NAME_TAKEN
        advice = _("Python has its own module {name}, which hides your {file}. Rename yours, for example to my_{file}.")
        violation.explanation = advice.format(name=violation.target.partition(".")[0], file=file)
    elif violation.domain == "imports" and _is_missing_from_namespace(violation.target):
        reason = NoGrant.NO_PACKAGE
    elif violation.domain == "network" and _is_link_local(str(grant.get("host"))):
        reason = NoGrant.MACHINE_SERVICE
    elif grant.get("port") == 0:  # port 0 would grant every port
        entry = {**grant, "port": "PORT"}
        advice = wording.to_allow(violation, entry, config.policy_file, policy)
        violation.remedy = _("{advice}, with the service's port").format(advice=advice)
    if reason:
        violation.remedy = reason.remedy


def _no_grant_for_file(violation: Violation, config: SandboxConfig, rights: Rights) -> NoGrant | None:
    name = violation.target
    path = os.path.realpath(os.path.join(config.folder, name))
    exists = os.path.lexists(path)
    is_inside = covers(config.folder, path)
    if not exists and by_name_alone(name) is NoGrant.OTHER_COMPUTER:
        return NoGrant.OTHER_COMPUTER
    if is_closed(path, config.folder, rights.secret):
        return NoGrant.COURSE
    if not exists and violation.action != "create" and (meant := _intended_file(path, config.folder, rights)):
        violation.explanation += "\n" + _("There is no {name} here, but there is {meant}.").format(
            name=name, meant=meant
        )
        return NoGrant.SPELLING
    if not is_inside and (reason := _no_grant_outside_folder(path, violation.action, config)):
        return reason
    may_be_new = violation.action in ("create", "use") and os.path.isdir(os.path.dirname(path))
    return None if exists or (may_be_new and is_inside) else NoGrant.MISSING


def _no_grant_outside_folder(path: str, action: str, config: SandboxConfig) -> NoGrant | None:
    reason = NoGrant.HOME if covers(os.path.realpath(config.home), path) else by_name_alone(path)
    if reason in (NoGrant.HOME, NoGrant.OTHER_COMPUTER):
        is_here = os.path.lexists(path) or os.path.isdir(os.path.dirname(path))
        return NoGrant.HOME if is_here else NoGrant.OTHER_COMPUTER
    if reason:
        return reason
    if covers(path, config.folder) or closed_below(path, config.secret):
        return NoGrant.COURSE
    return None if action in ("read", "use") else NoGrant.WRITES_OUTSIDE


def _intended_file(path: str, folder: str, rights: Rights) -> str | None:
    """Finds the file that the path would name on a system that ignores case and accepts backslashes."""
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
    """Sets the remedy for a file. A grant for new files names the folder, since students choose the file names."""
    name = violation.target
    is_new = not os.path.lexists(os.path.join(config.folder, name))
    entry = {"path": name, "access": ["read"]}
    if is_new or violation.action == "create":
        entry = {"path": os.path.dirname(name) or ".", "access": ["create"]}
    advice = wording.to_allow(violation, entry, config.policy_file, policy)
    if violation.action == "create":
        violation.remedy = advice
    else:  # the static check does not know what the call would do
        if is_new:
            template = _("the file does not exist, so the code may need to create it; {advice}")
        else:
            template = _("the code may need to read the file; {advice}")
        violation.remedy = template.format(advice=advice)


def _alternative_to(line: str, program: str) -> str | None:
    """Suggests what the student can do instead of running a command."""
    if INSTALLS.search(line):
        return _("A notebook cannot install packages here. Ask your instructor to install what you need.")
    if script := _RUNS_A_SCRIPT.search(line):
        return _("To run it inside the notebook, write: {line}").format(line=f"%run {script['rest'].strip()}")
    if os.path.basename(program) in SHELLS and pipeline(line) is None:
        return _("Write one command per line. You can join commands with |, but ; && > < and $( ) are not allowed.")
    return None


def _no_grant_for_command(line: str, program: str, folder: str) -> NoGrant | None:
    if INSTALLS.search(line):
        return NoGrant.INSTALLING
    if _DOWNLOADS.search(line):
        return NoGrant.DOWNLOADING
    if not program:
        return None
    if RUNS_ANYTHING.fullmatch(os.path.basename(program)):
        return NoGrant.ANY_CODE
    path = resolve_program(program, folder)
    return None if os.path.isabs(path) and os.path.isfile(path) else NoGrant.NO_PROGRAM


def _hidden_module(name: str, config: SandboxConfig) -> str | None:
    """Returns the student's file or folder that a blocked import was meant to load. Python's own modules come first."""
    top = name.partition(".")[0]
    if top not in sys.stdlib_module_names and not PathFinder.find_spec(top, [os.path.dirname(os.__file__)]):
        return None
    candidates = {f"{top}/__init__.py": f"{top}/", name.replace(".", "/") + ".py": f"{top}/", f"{top}.py": f"{top}.py"}
    paths = ((os.path.join(root, path), shown) for root in config.sources for path, shown in candidates.items())
    return next((shown for path, shown in paths if os.path.isfile(path)), None)


def _is_missing_from_namespace(name: str) -> bool:
    """Detects a module that is missing from an installed namespace package, such as `google.colab` in `google`.

    Other missing modules are never blocked, so they need no such check.
    """
    top, _dot, rest = name.partition(".")
    spec = getattr(sys.modules.get(top), "__spec__", None) or PathFinder.find_spec(top)
    if not rest or spec is None or spec.origin is not None:
        return False
    inner = rest.partition(".")[0]
    stems = [os.path.join(folder, inner) for folder in spec.submodule_search_locations or ()]
    return not any(os.path.exists(stem + suffix) for stem in stems for suffix in ("", *all_suffixes()))


def _is_link_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_link_local
    except ValueError:  # a host name, not an address
        return False
