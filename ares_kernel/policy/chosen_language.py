"""Finds a folder's language without validating its policy, which may be invalid."""

import logging
import re
from pathlib import Path

from ares_kernel.language import known_language, language_of_locale
from ares_kernel.policy import yaml_tree
from ares_kernel.policy.discovery import MAX_POLICY_BYTES, find_policy
from ares_kernel.util.errors import SetupError, read_bounded

log = logging.getLogger(__name__)

_LINE = re.compile(rb"""^language: *["']?([\w-]+)""", re.MULTILINE)


def language_in(folder: Path, given: Path | None = None) -> str:
    """Returns the policy's language, or else the locale's. Errors in a policy are reported in its own language."""
    name = ""
    try:
        if policy_file := find_policy(folder.resolve(), given):
            name = _named_in(policy_file)
    except (SetupError, OSError):
        log.debug("The policy's language cannot be read", exc_info=True)
    return known_language(name) or language_of_locale()


def _named_in(policy_file: Path) -> str:
    data = read_bounded(policy_file, MAX_POLICY_BYTES)
    try:
        tree = yaml_tree.parse(data, policy_file)[0]
    except SetupError:
        log.debug("The policy is not valid YAML; searching its lines for the language", exc_info=True)
        line = _LINE.search(data)
        return line[1].decode() if line else ""
    return str(tree.get("language")) if isinstance(tree, dict) else ""
