"""The policy file as frozen models."""

import itertools
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Annotated, Literal

from ares_kernel.language import _, known_language, languages
from ares_kernel.policy.limits import DottedName, Host, Many, PathText, Words
from ares_kernel.policy.limits import Limits as Limits
from ares_kernel.util.models import After, Before, Model, adapter

FileAccess = Literal["read", "overwrite", "create", "delete", "execute"]
NetworkAccess = Literal["connect", "send", "receive"]


def leaves_folder(path: str) -> bool:
    return path.startswith(("/", "~")) or ".." in PurePosixPath(path).parts or ":" in path


def _about(description: str, **rules: object) -> dict[str, object]:
    return {"description": description, **rules}


def _one_argument(value: object) -> object:
    if isinstance(value, str) and " " in value:
        raise ValueError(
            _("{value!r} could be one argument or several; write a list, like [-l, data]").format(value=value)
        )
    if isinstance(value, str):
        return value if value == "any" else [value]
    if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
        raise ValueError(_("write a list of arguments, or `any`"))
    return value


def _plain_names(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if leaves_folder(name) or not PurePosixPath(name).parts:
            raise ValueError(
                _("{name!r} is not inside the notebook's folder; name a file or folder there").format(name=name)
            )
        if set(name) & set("*?"):
            raise ValueError(_("{name!r} is a pattern; name each file, or their folder").format(name=name))
    return tuple(PurePosixPath(name).as_posix() for name in names)


def _no_notebook(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name.endswith(".ipynb") and "/" not in name:
            raise ValueError(
                _("nbgrader releases every notebook of the folder; move {name!r} to a private folder").format(name=name)
            )
    return names


def _apart_from_private(names: tuple[str, ...], private_names: tuple[str, ...]) -> tuple[str, ...]:
    for name, private in itertools.product(names, private_names):
        if PurePosixPath(name).is_relative_to(private) or PurePosixPath(private).is_relative_to(name):
            raise ValueError(
                _("{name!r} overlaps the private {private!r}; keep them in separate folders").format(
                    name=name, private=private
                )
            )
    return names


def _supported_language(name: str | None) -> str | None:
    if name is None:
        return None
    if language := known_language(name):
        return language
    raise ValueError(
        _("the language {name!r} is not available; write one of {languages}").format(
            name=name, languages=", ".join(languages())
        )
    )


def _inside_the_folder(sources: tuple[str, ...]) -> tuple[str, ...]:
    for source in sources:
        if leaves_folder(source):
            raise ValueError(
                _("{source!r} leaves the notebook's folder; sources must lie inside it").format(source=source)
            )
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


@dataclass(frozen=True, kw_only=True)
class FileGrant(Model):
    """One entry of `allow.files`."""

    path: PathText = field(metadata=_about("A file or a folder tree, relative to the notebook's folder"))
    access: Words[FileAccess] = field(metadata=_about("The permitted operations", min_length=1))


@dataclass(frozen=True, kw_only=True)
class NetworkGrant(Model):
    """One entry of `allow.network`."""

    host: Host = field(metadata=_about('A name or an address; "*" is any host'))
    port: int = field(metadata=_about("A TCP port; 0 is any port", ge=0, le=65535))
    access: Words[NetworkAccess] = field(metadata=_about("The permitted operations", min_length=1))


@dataclass(frozen=True, kw_only=True)
class CommandGrant(Model):
    """One entry of `allow.commands`."""

    run: PathText = field(metadata=_about("The program: a name on PATH, or a path"))
    args: Annotated[tuple[str, ...] | Literal["any"], Before(_one_argument)] = field(
        default=(), metadata=_about('Its arguments; "*" matches one argument, and `any` matches any list')
    )


@dataclass(frozen=True, kw_only=True)
class ThreadGrant(Model):
    """One entry of `allow.threads`."""

    kind: DottedName = field(metadata=_about('The class or function that starts the threads, or "*"', alias="class"))
    count: int = field(metadata=_about("Threads or worker processes that one cell may start", ge=0, le=10_000))


@dataclass(frozen=True, kw_only=True)
class Grants(Model):
    """An `allow` section as it is written. For trusted code, an omitted key (None) differs from an empty list."""

    files: Many[FileGrant] | None = field(
        default=None, metadata=_about("Files and folders; if omitted, the notebook's folder")
    )
    network: Many[NetworkGrant] = field(default=(), metadata=_about("Outgoing TCP connections"))
    commands: Many[CommandGrant] = field(default=(), metadata=_about("Programs and their arguments"))
    threads: Many[ThreadGrant] | None = field(
        default=None, metadata=_about("Threads and worker processes; if omitted, any number of threads")
    )
    imports: Words[DottedName] = field(default=(), metadata=_about('Installed packages; "*" is all of them'))
    stdlib: Words[DottedName] | None = field(default=None, metadata=_about("Standard modules; if omitted, all of them"))
    env: Words[str] = field(default=(), metadata=_about("Environment variables that are passed to the kernel"))


@dataclass(frozen=True, kw_only=True)
class Allow(Grants):
    """Grants in which an omitted key grants nothing, as for student code. Everything else is denied."""

    files: Many[FileGrant] = field(default=(), metadata=_about("Files and folders"))
    threads: Many[ThreadGrant] = field(default=(), metadata=_about("Threads and worker processes"))


@dataclass(frozen=True, kw_only=True)
class TrustedAllow(Model):
    """The `trusted` section of a named policy."""

    grants: Grants = field(default=Grants(), metadata=_about("Additional rights of trusted code", alias="allow"))

    @property
    def allow(self) -> Allow:
        """The grants that are listed, without the default rights that an omitted key gives."""
        return Allow(**{key: value for key, value in vars(self.grants).items() if value is not None})


@dataclass(frozen=True, kw_only=True)
class Trusted(TrustedAllow):
    """The `trusted` section of the file."""

    modules: Words[DottedName] = field(default=(), metadata=_about("The instructor's modules, by exact name"))
    isolated: Annotated[bool | Literal["auto"], Before(_boolean_or_auto)] = field(
        default="auto",
        metadata=_about("Confirm points in a separate process; `true` requires that for every test"),
    )


@dataclass(frozen=True, kw_only=True)
class GradingPolicy(Model):
    """The `grading` section."""

    strict: bool = field(
        default=False,
        metadata=_about("A violation or excess output ends the whole cell, and a warning fails a test"),
    )
    private: Annotated[Words[PathText], After(_plain_names), After(_no_notebook)] = field(
        default=(), metadata=_about("Files and folders in source/ that only the grader may read")
    )
    shared: Annotated[Words[PathText], After(_plain_names), After(_apart_from_private, beside=("private",))] = field(
        default=(), metadata=_about("Files and folders in source/ that are read in place, not copied")
    )

    def is_private(self, name: str) -> bool:
        """`name` is a path relative to the notebook's folder."""
        return any(PurePosixPath(name).is_relative_to(private) for private in self.private)


@dataclass(frozen=True, kw_only=True)
class CellPolicy(Model):
    """The rules that apply while one cell runs."""

    allow: Allow = field(default=Allow(), metadata=_about("What student code may do; everything else is denied"))
    limits: Limits = field(default=Limits(), metadata=_about("Resource limits"))
    trusted: TrustedAllow = field(default=TrustedAllow(), metadata=_about("The instructor's code"))


@dataclass(frozen=True, kw_only=True)
class Policy(CellPolicy):
    """An ares.yaml file."""

    version: int = field(metadata=_about("The format version: 1", ge=1, le=1))
    language: Annotated[str | None, After(_supported_language)] = field(
        default=None, metadata=_about("The language of messages for students, such as de; if omitted, the locale's")
    )
    trusted: Trusted = field(default=Trusted(), metadata=_about("The instructor's code"))
    sources: Annotated[Many[PathText], After(_inside_the_folder)] = field(
        default=(".",), metadata=_about("The folders that contain the student's own modules")
    )
    grading: Annotated[GradingPolicy, After(_private_needs_isolation, beside=("trusted",))] = field(
        default=GradingPolicy(), metadata=_about("Settings for grading, Validate and `ares run`")
    )
    policies: dict[str, CellPolicy] = field(
        default_factory=dict, metadata=_about("Complete policies for single trusted cells")
    )

    @property
    def is_isolated(self) -> bool:
        """Whether a kernel runs tests in the examiner. Grading sets this for each of its runs."""
        return self.trusted.isolated is True or bool(self.trusted.isolated and self.grading.private)

    def named(self, name: str | None) -> CellPolicy:
        return self if name is None else self.policies[name]
