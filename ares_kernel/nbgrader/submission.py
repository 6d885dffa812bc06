"""Reads a student's folder. Nothing in it is changed, and no link in it is followed."""

import fnmatch
import os
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.nbgrader.jobs import Files, regular_files
from ares_kernel.policy.errors import SetupError
from ares_kernel.trust.notebook_file import read_notebook

MOST_BYTES = 10**9


@dataclass
class Submission:
    notebooks: dict[str, NotebookNode] = field(default_factory=dict)
    files: Files = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)  # the cause, by the notebook's name
    notes: list[str] = field(default_factory=list)


def read_submission(folder: Path, names: Collection[str], ignore: Collection[str]) -> Submission:
    if folder.is_symlink():
        raise SetupError("the submission's folder is a link")
    files, others = regular_files(folder, ignore)
    if sum(path.stat().st_size for path in files.values()) > MOST_BYTES:
        raise SetupError(f"the files are larger than the limit of {MOST_BYTES:,} bytes")
    if "timestamp.txt" in others:
        raise SetupError("timestamp.txt is a link or a special file")
    found = Submission(notes=[f"{name} was left out: it is a link or a special file" for name in others[:20]])
    found.files = {name: path for name, path in files.items() if not fnmatch.fnmatch(name, "*.ipynb")}
    # Some systems save an accent as two characters.
    notebooks = {unicodedata.normalize("NFC", name): path for name, path in files.items() if name not in found.files}
    for name in names:
        file = unicodedata.normalize("NFC", f"{name}.ipynb")
        try:
            if file not in notebooks:
                there = ", ".join(sorted(notebooks)[:5]) or "no notebook"
                raise SetupError(
                    f"{file} is a link" if file in others else f"{file} is missing; the folder has {there}"
                )
            found.notebooks[name] = read_notebook(notebooks[file])
        except SetupError as error:
            found.unreadable[name] = str(error).replace(f"{folder}{os.sep}", "")
    return found
