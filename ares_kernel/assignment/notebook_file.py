"""Reads a notebook file."""

import json
import warnings
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from ares_kernel.util.errors import SetupError, read_bounded

MAX_BYTES = 100 * 10**6
MAX_CELLS = 5000


def read_notebook(path: Path) -> NotebookNode:
    return parse_notebook(read_bounded(path, MAX_BYTES), path)


def parse_notebook(data: bytes, path: Path | str) -> NotebookNode:
    """Parses and validates a notebook. `path` is only used in error messages."""
    if len(data) > MAX_BYTES:
        raise SetupError.at(path, None, f"the file is larger than the limit of {MAX_BYTES:,} bytes")
    if not data.strip():
        raise SetupError.at(path, None, "the file is empty")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = json.loads(data)
            as_stored = nbformat.versions[tree["nbformat"]].to_notebook_json(tree, minor=0)
            notebook: NotebookNode = nbformat.convert(as_stored, 4)
        if not all(map(_is_well_formed, notebook.cells)):
            raise TypeError("a cell is damaged")
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise SetupError.at(path, error.lineno, f"this is not a notebook: it is not valid JSON ({cause})") from None
    except UnicodeError:
        raise SetupError.at(path, None, "this is not a notebook: it is not UTF-8 text") from None
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError, nbformat.ValidationError) as error:
        raise SetupError.at(path, None, f"this is JSON, but not a notebook in a known format ({error!s:.80})") from None
    if len(notebook.cells) > MAX_CELLS:
        raise SetupError.at(path, None, f"it has more than the limit of {MAX_CELLS:,} cells")
    return notebook


def _is_well_formed(cell: NotebookNode) -> bool:
    tags = cell.metadata.get("tags", [])
    flags = cell.metadata.get("nbgrader", {})
    return all(isinstance(text, str) for text in [cell.cell_type, cell.source, *tags]) and isinstance(flags, dict)
