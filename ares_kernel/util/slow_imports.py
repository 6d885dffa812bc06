"""Avoids a slow import in Ares's own programs."""

import sys


def skip_format_checkers() -> None:
    """Where JupyterLab is installed, jsonschema spends seconds on a grammar for URIs, which nbformat never checks."""
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
