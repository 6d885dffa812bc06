"""Grades an Otter-Grader assignment from its autograder zip, with Otter's own parsers and point rules."""

import zipfile
from pathlib import Path

CONFIG_NAME = "otter_config.json"


def is_autograder(path: Path) -> bool:
    """Recognises the zip file of `otter assign` or `otter generate`, or its unpacked folder."""
    return (path / CONFIG_NAME).is_file() or path.suffix.lower() == ".zip" or zipfile.is_zipfile(path)
