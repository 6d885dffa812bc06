"""Runs the static check on code that is about to be executed."""

import ast
import logging
import os
from collections.abc import Mapping

from ares_kernel.kernel.output.cards import Cards
from ares_kernel.static.check import StaticCheck, in_namespace
from ares_kernel.static.uses import MAX_NODES, CodeSummary, TooLarge
from ares_kernel.trust.places import Places
from ares_kernel.violations import wording
from ares_kernel.violations.record import Violation

log = logging.getLogger(__name__)


class CellChecker:
    """Checks cells on the watched thread. If `static` is None, it finds no violations."""

    def __init__(
        self, static: StaticCheck | None, namespace: Mapping[str, object], places: Places, cards: Cards
    ) -> None:
        self._static = static
        self._namespace = namespace
        self._places = places
        self._cards = cards

    def check_cell(self, body: list[ast.stmt], filename: str, policy: str | None) -> Violation | None:
        """Returns the violation that prevents a student's cell from starting, if there is one."""
        if self._static and (summary := self._summary(self._static, body)):
            findings = self._static.findings(summary, self._places.origin(filename), self._typed(filename), policy)
            return next(findings, None)
        return None

    def check_statements(self, body: list[ast.stmt], filename: str) -> Violation | None:
        if self._static and (summary := self._summary(self._static, body)):
            findings = self._static.top_level_findings(summary, self._places.origin(filename), self._typed(filename))
            return next(findings, None)
        return None

    def _typed(self, filename: str) -> str:
        return self._places.typed.get(filename, "").lstrip("\n")

    def _summary(self, static: StaticCheck, body: list[ast.stmt]) -> CodeSummary | None:
        try:
            static.note_folder(os.getcwd())
            return CodeSummary(ast.Module(body, []), in_namespace(self._namespace))
        except TooLarge:
            self._cards.note(wording.too_large(MAX_NODES))
        except (RecursionError, FileNotFoundError):  # scopes are nested too deeply, or the folder was deleted
            log.debug("The static check failed, so only the guard checks this cell", exc_info=True)
        return None
