"""The policy file as frozen models."""

import itertools
from dataclasses import field
from pathlib import PurePosixPath
from typing import Annotated, Literal

from ares_kernel.language import _, known_language, languages
from ares_kernel.policy.limits import DottedName, Host, Many, PathText, Words
from ares_kernel.policy.limits import Limits as Limits
from ares_kernel.util.models import After, Before, Model, adapter, setting

FileAccess = Literal["read", "overwrite", "create", "delete", "execute"]
NetworkAccess = Literal["connect", "send", "receive"]


def leaves_folder(path: str) -> bool:
    return path.startswith(("/", "~")) or ".." in PurePosixPath(path).parts or ":" in path


def _one_argument(value: object) -> object:
    if isinstance(value, str) and " " in value:
        message = _("{value!r} could be one argument or several; write a list, like [-l, data]")
        raise ValueError(message.format(value=value))
    if isinstance(value, str):
        return value if value == "any" else [value]
    if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
        raise ValueError(_("write a list of arguments, or `any`"))
    return value


def _plain_names(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if leaves_folder(name) or not PurePosixPath(name).parts:
            message = _("{name!r} is not inside the notebook's folder; name a file or folder there")
            raise ValueError(message.format(name=name))
        if set(name) & set("*?"):
            raise ValueError(_("{name!r} is a pattern; name each file, or their folder").format(name=name))
    return tuple(PurePosixPath(name).as_posix() for name in names)


def _no_notebook(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name.endswith(".ipynb") and "/" not in name:
            message = _("nbgrader releases every notebook of the folder; move {name!r} to a private folder")
            raise ValueError(message.format(name=name))
    return names


def _apart_from_private(names: tuple[str, ...], private_names: tuple[str, ...]) -> tuple[str, ...]:
    for name, private in itertools.product(names, private_names):
        if PurePosixPath(name).is_relative_to(private) or PurePosixPath(private).is_relative_to(name):
            message = _("{name!r} overlaps the private {private!r}; keep them in separate folders")
            raise ValueError(message.format(name=name, private=private))
    return names


def _supported_language(name: str) -> str:
    if language := known_language(name):
        return language
    message = _("the language {name!r} is not available; write one of {languages}")
    raise ValueError(message.format(name=name, languages=", ".join(languages())))


def _inside_the_folder(sources: tuple[str, ...]) -> tuple[str, ...]:
    for source in sources:
        if leaves_folder(source):
            message = _("{source!r} leaves the notebook's folder; sources must lie inside it")
            raise ValueError(message.format(source=source))
    return sources


def _boolean_or_auto(value: object) -> object:
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    try:
        return adapter(bool).validate_python(value)
    except ValueError:
        raise ValueError(_("the value should be true, false or auto, not {given!r:.60}").format(given=value)) from None


def _private_needs_isolation(grading: "GradingPolicy", trusted: "Trusted") -> "GradingPolicy":
    if grading.private and not trusted.isolated:
        raise ValueError(_("private files need isolation; set trusted.isolated to true or auto"))
    return grading


class FileGrant(Model):
    """One entry of `allow.files`."""

    path: PathText = setting("A file or a folder tree, relative to the notebook's folder")
    access: Words[FileAccess] = setting("The permitted operations", min_length=1)


class NetworkGrant(Model):
    """One entry of `allow.network`."""

    host: Host = setting('A name or an address; "*" is any host')
    port: int = setting("A TCP port; 0 is any port", ge=0, le=65535)
    access: Words[NetworkAccess] = setting("The permitted operations", min_length=1)


class CommandGrant(Model):
    """One entry of `allow.commands`."""

    run: PathText = setting("The program: a name on PATH, or a path")
    args: Annotated[tuple[str, ...] | Literal["any"], Before(_one_argument)] = setting(
        'Its arguments; "*" matches one argument, and `any` matches any list', default=()
    )


class ThreadGrant(Model):
    """One entry of `allow.threads`."""

    kind: DottedName = setting('The class or function that starts the threads, or "*"', key="class")
    count: int = setting("Threads or worker processes that one cell may start", ge=0, le=10_000)


class Grants(Model):
    """An `allow` section as it is written. For trusted code, an omitted key (None) differs from an empty list."""

    files: Many[FileGrant] | None = setting("Files and folders; if omitted, the notebook's folder", default=None)
    network: Many[NetworkGrant] = setting("Outgoing TCP connections", default=())
    commands: Many[CommandGrant] = setting("Programs and their arguments", default=())
    threads: Many[ThreadGrant] | None = setting(
        "Threads and worker processes; if omitted, any number of threads", default=None
    )
    imports: Words[DottedName] = setting('Installed packages; "*" is all of them', default=())
    stdlib: Words[DottedName] | None = setting("Standard modules; if omitted, all of them", default=None)
    env: Words[str] = setting("Environment variables that are passed to the kernel", default=())


class Allow(Grants):
    """Grants in which an omitted key grants nothing, as for student code. Everything else is denied."""

    files: Many[FileGrant] = setting("Files and folders", default=())
    threads: Many[ThreadGrant] = setting("Threads and worker processes", default=())


class TrustedAllow(Model):
    """The `trusted` section of a named policy."""

    grants: Grants = setting("Additional rights of trusted code", default=Grants(), key="allow")

    @property
    def allow(self) -> Allow:
        """The grants that are listed, without the default rights that an omitted key gives."""
        return Allow(**{key: value for key, value in vars(self.grants).items() if value is not None})


class Trusted(TrustedAllow):
    """The `trusted` section of the file."""

    modules: Words[DottedName] = setting("The instructor's modules, by exact name", default=())
    isolated: Annotated[bool | Literal["auto"], Before(_boolean_or_auto)] = setting(
        "Confirm points in a separate process; `true` requires that for every test", default="auto"
    )


class GradingPolicy(Model):
    """The `grading` section."""

    strict: bool = setting(
        "A violation or excess output ends the whole cell, and a warning fails a test", default=False
    )
    private: Annotated[Words[PathText], After(_plain_names), After(_no_notebook)] = setting(
        "Files and folders in source/ that only the grader may read", default=()
    )
    shared: Annotated[Words[PathText], After(_plain_names), After(_apart_from_private, beside=("private",))] = setting(
        "Files and folders in source/ that are read in place, not copied", default=()
    )

    def is_private(self, name: str) -> bool:
        """`name` is a path relative to the notebook's folder."""
        return any(PurePosixPath(name).is_relative_to(private) for private in self.private)


class CellPolicy(Model):
    """The rules that apply while one cell runs."""

    allow: Allow = setting("What student code may do; everything else is denied", default=Allow())
    limits: Limits = setting("Resource limits", default=Limits())
    trusted: TrustedAllow = setting("The instructor's code", default=TrustedAllow())


class Policy(CellPolicy):
    """An ares.yaml file."""

    version: int = setting("The format version: 1", ge=1, le=1)
    language: Annotated[str, After(_supported_language)] | None = setting(
        "The language of messages for students, such as de; if omitted, the locale's", default=None
    )
    trusted: Trusted = setting("The instructor's code", default=Trusted())
    sources: Annotated[Many[PathText], After(_inside_the_folder)] = setting(
        "The folders that contain the student's own modules", default=(".",)
    )
    grading: Annotated[GradingPolicy, After(_private_needs_isolation, beside=("trusted",))] = setting(
        "Settings for grading, Validate and `ares run`", default=GradingPolicy()
    )
    policies: dict[str, CellPolicy] = field(
        default_factory=dict, metadata={"description": "Complete policies for single trusted cells"}
    )

    @property
    def is_isolated(self) -> bool:
        """Whether a kernel runs tests in the examiner. Grading sets this for each of its runs."""
        return self.trusted.isolated is True or bool(self.trusted.isolated and self.grading.private)
