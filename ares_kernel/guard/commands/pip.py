"""Answers pip commands from the list of installed packages, without running pip. Notebooks cannot install anything."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import metadata
from typing import TYPE_CHECKING

from ares_kernel.guard.commands.guard import Commands
from ares_kernel.guard.judge import Judge
from ares_kernel.language import _, joined
from ares_kernel.trust.attribution import responsible
from ares_kernel.violations import wording

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_PIP = re.compile(r"(pip[\d.]*|(python[\d.]*|py)(\.exe)? -m pip|uv pip)(\.exe)?")
MENTION = re.compile(r"\bpip[\d.]*\b.*\binstall\b", re.DOTALL)  # a line that may be a `pip install`
# Redirections and filters that users append to shorten pip's output.
_SILENCER = re.compile(
    r"\s*(?:(?:(?<=\s)[12]|&)?>>?\s*(?:/dev/null|nul)|2>&1|\|\s*(?:tail|head|grep)\s(?:[^|;&<>`$])*)\s*$", re.IGNORECASE
)
_QUIET = re.compile(r"-U?q+U?|--quiet")
# Options that control how to install. They are irrelevant when there is nothing to install.
_SWITCHES = re.compile(
    r"-[qvUI]+|--(quiet|verbose|upgrade|user|pre|system|force-reinstall|ignore-installed|prefer-binary"
    r"|break-system-packages|disable-pip-version-check|no-(cache|cache-dir|deps|index|input|color|warn-[a-z-]+))"
)
_WITH_A_VALUE = re.compile(
    r"-[if]|--((extra-)?index-url|find-links|trusted-host|progress-bar|root-user-action|upgrade-strategy"
    r"|only-binary|no-binary|timeout|retries|proxy)"
)
_FILE = re.compile(r"(?:-[qU]*r|--requirement=?)(.*)")


@dataclass
class Wanted:
    """What a `pip install` or a requirements file asks for."""

    requirements: list[str] = field(default_factory=list)  # as written, including any unrecognised options
    files: list[str] = field(default_factory=list)
    is_quiet: bool = False

    def add(self, words: list[str]) -> None:
        rest = iter(words)
        for word in rest:
            if file := _FILE.fullmatch(word):
                self.files.append(file[1] or next(rest, ""))
            elif _WITH_A_VALUE.fullmatch(word):
                next(rest, None)
            elif _SWITCHES.fullmatch(word) or _WITH_A_VALUE.fullmatch(word.partition("=")[0]):
                self.is_quiet |= bool(_QUIET.fullmatch(word))
            else:
                self.requirements.append(word)


def wanted_by_line(line: str) -> Wanted | None:
    """Parses a `pip install` line, or returns None if the line does anything else.

    `numpy>=1.0` is read as a requirement, although a shell would treat it as a redirection.
    """
    if not MENTION.search(line):
        return None
    wanted = Wanted()
    for command in re.split(r"&&|;(?=\s*(?:pip|python))", re.sub(r"\s#.*", "", line)):
        while silencer := _SILENCER.search(command):
            wanted.is_quiet = True
            command = command[: silencer.start()]
        arguments = _install_arguments(command)
        if arguments is None:
            return None
        wanted.add(arguments)
    return wanted


def _install_arguments(command: str) -> list[str] | None:
    if re.search(r"[|&`$\n]|\s[<>]\s", command):
        return None
    try:
        words = shlex.split(command.replace("\\", "/") if os.name == "nt" else command)
    except ValueError:  # an unclosed quote
        return None
    if "install" not in words[1:]:
        return None
    position = words.index("install", 1)
    options = [word for word in words[1:position] if _SWITCHES.fullmatch(word)]
    program = [os.path.basename(words[0]), *(word for word in words[1:position] if word not in options)]
    return [*options, *words[position + 1 :]] if _PIP.fullmatch(" ".join(program)) else None


def wanted_by_file(text: str) -> Wanted:
    wanted = Wanted()
    for line in text.replace("\\\n", " ").splitlines():
        entry = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", line).strip()
        if entry:
            wanted.add(entry.split() if entry.startswith("-") else [entry])
    return wanted


def answer_install(line: str, judge: Judge, commands: Commands) -> list[str] | None:
    """Answers `pip install` if there is nothing to install, and otherwise blocks it.

    Returns the lines to show instead of pip's output, or None if the shell should run the line.
    """
    wanted = wanted_by_line(line)
    if wanted is None:
        return None
    requirements = list(dict.fromkeys(_requirements(wanted, "", set())))
    problems = [problem for text in requirements for problem in what_is_lacking(text)]
    if not problems:
        if not requirements and not wanted.files:
            return [_("Name the packages that you need, as in: %pip install numpy")]
        return [] if wanted.is_quiet else [_("Already installed: {name}").format(name=n) for n in requirements]
    if not (judge.learning or commands.grants_line(line)):
        violation = wording.blocked("commands", "run", line, {"run": "pip", "args": "any"})
        violation.explanation = joined("\n", dict.fromkeys(problems))
        judge.deny(violation, responsible())
    return None


def _installed() -> list[tuple[str, str]]:
    """Returns names and versions. Of two installations of a package, Python imports the first."""
    packages = (each.metadata for each in reversed(list(metadata.distributions())))
    versions = {package["Name"]: package["Version"] for package in packages if "Name" in package}
    return sorted(versions.items(), key=lambda package: package[0].lower())


def listing() -> list[str]:
    packages = _installed()
    width = max((len(name) for name, _version in packages), default=0)
    return [f"{name:{width}} {number}" for name, number in [("Package", "Version"), ("-" * width, "-" * 7), *packages]]


def frozen() -> list[str]:
    return [f"{name}=={number}" for name, number in _installed()]


def version() -> list[str]:
    return [f"pip {number}" for name, number in _installed() if name == "pip"] or list(what_is_lacking("pip"))


def details(names: list[str]) -> tuple[list[str], int]:
    """Returns the main lines of `pip show`, and its exit status."""
    lines = []
    status = 1
    for name in names:
        try:
            package = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            lines += ["---", _("{name} is not installed.").format(name=name)]
            continue
        fields = [
            f"{key}: {package.metadata[key]}" for key in ("Name", "Version", "Summary") if key in package.metadata
        ]
        lines += ["---", *fields, f"Location: {package.locate_file('')}"]
        status = 0
    return lines[1:], status


def _requirements(wanted: Wanted, folder: str, seen: set[str]) -> Iterator[str]:
    yield from wanted.requirements
    for name in wanted.files:
        path = os.path.join(folder, name)
        if os.path.realpath(path) not in seen:
            seen.add(os.path.realpath(path))
            yield from _requirements(wanted_by_file(_read_requirements(path)), os.path.dirname(path), seen)


def _read_requirements(path: str) -> str:
    """Reads a requirements file. It may be in UTF-16, which PowerShell's `pip freeze >` writes."""
    with open(path, "rb") as file:
        data = file.read()
    return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace")


def what_is_lacking(text: str) -> Iterator[str]:
    """Yields a message for each part of a requirement that is not met."""
    from packaging.requirements import InvalidRequirement, Requirement  # slow to import, and seldom needed

    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if requirement is None or requirement.url:
        yield _("{text} is not the name of an installed package.").format(text=text)
    elif not requirement.marker or requirement.marker.evaluate({"extra": ""}):
        yield from _lacking(requirement, set())


def _lacking(requirement: "Requirement", seen: set[tuple[str, str]]) -> Iterator[str]:
    from packaging.requirements import Requirement

    name = requirement.name
    try:
        installed = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        yield _("{name} is not installed.").format(name=name)
        return
    if not requirement.specifier.contains(installed.version, prereleases=True):
        message = _("Version {version} of {name} is installed, but you asked for {wanted}.")
        yield message.format(name=name, version=installed.version, wanted=str(requirement.specifier))
    for extra in sorted(requirement.extras):
        if (name, extra) not in seen:
            seen.add((name, extra))
            for needed in map(Requirement, installed.requires or ()):
                if needed.marker and needed.marker.evaluate({"extra": extra}):
                    yield from _lacking(needed, seen)
