"""Finds the policy that applies to a folder."""

import os
from pathlib import Path

from ares_kernel.course import course_of, marked_root, source_of_submission
from ares_kernel.language import _
from ares_kernel.util.errors import SetupError

POLICY_NAMES = ("ares.yaml", "ares.yml")
MAX_POLICY_BYTES = 100_000
SEAL_NAME = "ares.seal"


def find_policy(folder: Path, given: Path | None = None) -> Path | None:
    """Returns the given file, or else the one named by ARES_POLICY, or else the nearest one.

    For a submission, the search starts at the assignment's source, so a policy from the student is never used.
    """
    if named := given or os.environ.get("ARES_POLICY"):
        return Path(os.path.abspath(os.path.expanduser(named)))
    return nearest_policy(source_of_submission(folder) or folder)


def nearest_policy(folder: Path) -> Path | None:
    for place in searched_folders(folder):
        found = [place / name for name in POLICY_NAMES if os.path.lexists(place / name)]
        if len(found) > 1:
            raise SetupError.at(place, None, _("both ares.yaml and ares.yml are here; remove one, or name one"))
        if found:
            return found[0]
    return None


def searched_folders(folder: Path) -> list[Path]:
    """Returns the folders from this one up to the project or course root. Without a root, only this one."""
    chain = [folder, *folder.parents]
    root = marked_root(folder)
    if root is None and (course := course_of(folder)):
        root = course.root
    return chain[: chain.index(root) + 1] if root and root in chain else [folder]
