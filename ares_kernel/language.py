"""Translates the messages that students read, using gettext.

    _("reading {path}").format(path=path)
    ngettext("Ran {count} cell.", "Ran {count} cells.", count).format(count=count)
    LOST = N_("The kernel was restarted.")  # at import no language is chosen yet, so show it as _(LOST)

A message is a whole sentence with named placeholders. A translation keeps its English text, even through `format`, `+`
and `joined`. Grading uses the English text, so points and causes are the same in every language.
"""

import contextlib
import functools
import os
import re
import string
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gettext import GNUTranslations

ENGLISH = "en"
CATALOGUES = os.path.join(os.path.dirname(__file__), "data", "locale")
CATALOGUE_NAME = "ares"

_process_language = ENGLISH
_block_language: ContextVar[str | None] = ContextVar("language", default=None)


class _LocalNumbers(string.Formatter):
    """Writes numbers with the separators of the current language."""

    def format_field(self, value: object, format_spec: str) -> str:
        text = format(value, format_spec)
        return local_number(text) if isinstance(value, int | float) else text


class Translated(str):
    """A translated message that also carries its English text."""

    english: str

    def format(self, *args: object, **values: object) -> str:
        plain = {name: english(value) if isinstance(value, str) else value for name, value in values.items()}
        return translated(_LocalNumbers().vformat(self, args, values), self.english.format(*args, **plain))

    def __add__(self, other: str) -> str:
        return joined("", [self, other])

    def __radd__(self, other: str) -> str:
        return joined("", [other, self])


def translated(text: str, in_english: str) -> str:
    return in_english if text == in_english else _pair(text, in_english)


def _pair(text: str, in_english: str) -> Translated:
    message = Translated(text)
    message.english = in_english
    return message


def english(text: str) -> str:
    return text.english if isinstance(text, Translated) else text


def joined(separator: str, parts: Iterable[str]) -> str:
    """Like `separator.join(parts)`, but it keeps the English text."""
    texts = list(parts)
    return translated(separator.join(texts), separator.join(map(english, texts)))


def _(message: str) -> str:
    catalogue = _catalogue(current_language())
    return _pair(catalogue.gettext(message), message) if catalogue and message else message


def ngettext(singular: str, plural: str, count: int) -> str:
    message = singular if count == 1 else plural
    catalogue = _catalogue(current_language())
    return _pair(catalogue.ngettext(singular, plural, count), message) if catalogue else message


def N_(message: str) -> str:
    """Marks a message for the catalogue, and leaves it to `_` to translate it later."""
    return message


def local_number(number: str) -> str:
    """Converts the separators in a number that Python has formatted. `format` does this for a message's numbers."""
    # Translators: this shows how your language groups thousands and marks decimals. Change only the two separators.
    example = _("1,000.5")
    return translated(number.translate({ord(","): example[1], ord("."): example[5]}), number)


def current_language() -> str:
    return _block_language.get() or _process_language


def use_language(language: str) -> None:
    """Sets the language for all threads of a one-notebook process. It reads the catalogue before the guard starts."""
    global _process_language
    _catalogue(language)
    _process_language = language


@contextlib.contextmanager
def speaking(language: str) -> Iterator[None]:
    """Sets the language for this thread inside a `with` block, in a process that serves several assignments."""
    token = _block_language.set(language)
    try:
        yield
    finally:
        _block_language.reset(token)


def languages() -> list[str]:
    return sorted([ENGLISH, *(name for name in os.listdir(CATALOGUES) if os.path.isfile(_file_of(name)))])


def known_language(name: str) -> str | None:
    """Returns the supported language that matches a name such as de, de-AT or de_DE.UTF-8, or None."""
    if not (match := re.fullmatch(r"([a-z]{2,3})(?:[_-]([a-z0-9]+))?(?:[.@].*)?", name.lower())):
        return None
    language, region = match.groups()
    candidates = [f"{language}_{region.upper()}", language] if region else [language]
    return next((each for each in candidates if each == ENGLISH or os.path.isfile(_file_of(each))), None)


def language_of_locale() -> str:
    """Returns the user's language from the environment variables that gettext reads, in the same order."""
    preferences = next(filter(None, map(os.environ.get, ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"))), "")
    return next(filter(None, map(known_language, preferences.split(":"))), ENGLISH)


def _file_of(language: str) -> str:
    return os.path.join(CATALOGUES, language, "LC_MESSAGES", f"{CATALOGUE_NAME}.mo")


@functools.cache
def _catalogue(language: str) -> "GNUTranslations | None":
    if language == ENGLISH:
        return None
    import gettext

    with open(_file_of(language), "rb") as file:
        return gettext.GNUTranslations(file)
