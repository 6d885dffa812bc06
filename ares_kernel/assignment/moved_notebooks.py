"""Guesses which folder a notebook without a policy was moved from.

The result is only used as advice to the user: no policy is loaded from that folder.
"""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from ares_kernel.assignment.seal import read_seal
from ares_kernel.policy.discovery import SEAL_NAME
from ares_kernel.util.errors import SetupError, read_bounded

log = logging.getLogger(__name__)

MARK = "ares"  # the key in a released notebook's metadata; its `folder` entry is the assignment's folder
_MAX_BYTES = 50 * 10**6
_MAX_FOLDERS = 100  # the most child folders, and the most sibling folders, that are searched


def needed_folder(folder: Path) -> str | None:
    """Returns the original folder of the notebook for which Jupyter Server started this kernel."""
    name = os.path.basename(os.environ.get("JPY_SESSION_NAME", ""))
    return folder_of(folder / name) if name.endswith(".ipynb") else None


def folder_of(notebook: Path) -> str | None:
    """Returns the folder recorded in the notebook at release, or else a nearby folder whose seal lists it."""
    try:
        return _noted_in(notebook) or next(map(str, _sealed_nearby(notebook)), None)
    except (SetupError, OSError, ValueError, RecursionError):
        log.debug("Cannot determine the original folder of %s", notebook, exc_info=True)
        return None


def _noted_in(notebook: Path) -> str | None:
    value: object = json.loads(read_bounded(notebook, _MAX_BYTES))
    for key in ("metadata", MARK, "folder"):  # a student can put anything there
        value = value.get(key) if isinstance(value, Mapping) else None
    return value[:200] if isinstance(value, str) else None


def _sealed_nearby(notebook: Path) -> Iterator[Path]:
    here = notebook.parent
    below = islice(here.glob("*/"), _MAX_FOLDERS)
    beside = islice(here.parent.glob("*/"), _MAX_FOLDERS)
    for place in (*here.parents, *sorted(below), *sorted(beside)):
        seal = place / SEAL_NAME
        if place != here and os.path.isfile(seal) and notebook.name in read_seal(seal).notebooks:
            yield place
