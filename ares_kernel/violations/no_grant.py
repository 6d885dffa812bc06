"""The reasons for not suggesting a grant. The messages name no file, so that similar cases can be grouped."""

import re
from enum import Enum

from ares_kernel.language import N_, _

_OTHER_COMPUTER = re.compile(
    r"(^|/)[A-Za-z]:[\\/]|^\\\\|^~[\\/]|^/(Users|Volumes|content|kaggle|cygdrive|storage/emulated|mnt/[a-z])(/|$)"
)
_HOME = re.compile(r"/(home|root|Users)(/|$)")
_SYSTEM = re.compile(r"/(bin|boot|dev|etc|lib\w*|proc|run|sbin|sys|usr|var)(/|$)|/(tmp|opt|srv|mnt|media)?$")
_SHARED_DATA = re.compile(r"/usr/(local/)?share/[^/]+")  # such as word lists
INSTALLS = re.compile(r"\b(pip3?|conda|mamba|apt|apt-get|brew)\b[^#;]{0,40}\binstall\b")


class NoGrant(Enum):
    """Each reason has a heading for the report, and the advice that a card gives instructors instead of a grant."""

    OTHER_COMPUTER = (
        "using a path on the student's own computer",
        N_("no grant would help: the path is on another computer, and the code must use one in the notebook's folder"),
    )
    SPELLING = (
        "using a file name with the wrong case or slashes",
        N_("no grant would help: the file is spelt otherwise, which macOS or Windows forgives, unlike this system"),
    )
    MISSING = ("using a file that is not there", N_("no grant would help: there is no such file or folder here"))
    HOME = (
        "using a home folder",
        N_("keep this closed, as it is in a home folder; put what the exercise needs beside the notebook"),
    )
    SYSTEM = ("using a system folder", N_("keep this closed, as it belongs to the system"))
    COURSE = (
        "using one of the course's own places",
        N_("keep this closed, as it can hold solutions, grades or other students' work"),
    )
    WRITES_OUTSIDE = (
        "writing outside the notebook's folder",
        N_("keep this closed, as all students would share it; the code can write beside the notebook or use tempfile"),
    )
    NO_PACKAGE = (
        "importing a package that is not installed",
        N_("no grant would help: that package is not installed here"),
    )
    NAME_TAKEN = (
        "importing a file that has the name of one of Python's modules",
        N_("no grant would help: Python would import its own module, and not the student's file"),
    )
    NO_PROGRAM = (
        "running a program that is not installed",
        N_("no grant would help: that program is not installed here"),
    )
    INSTALLING = (
        "installing packages",
        N_("no grant would help: a notebook cannot install packages; install what the exercise needs beforehand"),
    )
    ANY_CODE = (
        "running a shell or an interpreter",
        N_("keep this closed, as a shell or an interpreter runs code that Ares cannot check"),
    )
    DOWNLOADING = (
        "downloading with a program",
        N_("a grant for the program would not be enough; put the files that the exercise needs beside the notebook"),
    )
    MACHINE_SERVICE = (
        "connecting to a link-local address",
        N_("keep this closed, as such an address can give out the machine's credentials"),
    )

    def __init__(self, doing: str, remedy: str) -> None:
        self.doing = doing
        self.english_remedy = remedy  # as it is stored in records

    @property
    def remedy(self) -> str:
        return _(self.english_remedy)


def by_name_alone(path: str) -> NoGrant | None:
    """Returns the reason that follows from the path's text alone, without accessing the disk."""
    if _OTHER_COMPUTER.search(path):
        return NoGrant.OTHER_COMPUTER
    if _HOME.match(path):
        return NoGrant.HOME
    if _SYSTEM.match(path) and not _SHARED_DATA.match(path):
        return NoGrant.SYSTEM
    return None
