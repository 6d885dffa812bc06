"""The result of checking code rules, and its error message."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ares_kernel.language import ENGLISH, N_, _, joined, speaking
from ares_kernel.rules import host
from ares_kernel.rules.names import OPERATORS
from ares_kernel.violations.errors import RuleBroken
from ares_kernel.violations.record import Place, Violation, as_text

Action = Literal["forbid", "require", "max_steps", "untraced"]

# Each entry has two messages: one for a forbidden construct, and one for a required construct.
_CONSTRUCTS = {
    "for": (N_("this answer may not use a `for` loop"), N_("this answer has to use a `for` loop")),
    "while": (N_("this answer may not use a `while` loop"), N_("this answer has to use a `while` loop")),
    "loop": (N_("this answer may not use a loop"), N_("this answer has to use a loop")),
    "comprehension": (N_("this answer may not use a comprehension"), N_("this answer has to use a comprehension")),
    "recursion": (N_("this answer may not use recursion"), N_("this answer has to use recursion")),
    "class": (N_("this answer may not use a class"), N_("this answer has to use a class")),
    "slice": (N_("this answer may not use a slice"), N_("this answer has to use a slice")),
    "f-string": (N_("this answer may not use an f-string"), N_("this answer has to use an f-string")),
}
_OPERATOR = (N_("this answer may not use the operator `{word}`"), N_("this answer has to use the operator `{word}`"))
_NAME = (N_("this answer may not use `{word}`"), N_("this answer has to use `{word}`"))


@dataclass(frozen=True)
class Breach:
    """One broken rule."""

    action: Action
    word: str
    place: Place | None

    def error(self, message: str = "") -> RuleBroken:
        """Builds the error.

        A sandbox shows its card, and grading reads its English text. A stock kernel shows only the text.
        """
        with speaking(ENGLISH if host.current else _language_with_no_sandbox()):
            error = RuleBroken(as_text(self._card(message)).partition(": ")[2])
        error.card = self._card(message)
        return error

    def _card(self, message: str) -> Violation:
        hints = []
        if self.action == "require":
            hints.append(_("It was not found in the code that ran."))
        elif self.action == "max_steps":
            hints.append(_("A step is one line of your code that runs. Look for a way that does less work."))
        elif self.action == "untraced":
            hints.append(_("This happens after `sys.settrace`, or after your code has caught a RecursionError."))
        elif self.word == "loop":
            hints.append(_("`for`, `while` and comprehensions all count as loops."))
        explanation = joined("\n", [message, *hints])
        return Violation("RuleBroken", "rules", self.action, self.word, self._summary(), explanation, place=self.place)

    def _summary(self) -> str:
        if self.action == "untraced":
            return _("the rules could not be checked, because your code has turned off the checking")
        if self.action == "max_steps":
            return _("this answer may take at most {steps} steps").format(steps=self.word)
        forbidden, required = _CONSTRUCTS.get(self.word, _OPERATOR if self.word in OPERATORS.values() else _NAME)
        sentence = forbidden if self.action == "forbid" else required
        return _(sentence).format(word=self.word)


def _language_with_no_sandbox() -> str:
    from ares_kernel.policy.reading import language_in  # slow to import, and seldom needed

    return language_in(Path())


@dataclass
class Seen:
    """The counts for a block, which are filled in when the block ends."""

    steps: int = 0  # executed lines of the student's code
    depth: int = 0  # the greatest nesting depth of calls to the student's functions


@dataclass(frozen=True)
class Verdict:
    """The first rule that was broken, if any, and the counts."""

    breach: Breach | None
    steps: int = 0
    depth: int = 0
