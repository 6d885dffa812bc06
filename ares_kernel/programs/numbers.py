"""Finds the numbers in a program's output. docs/reference/run-cell.md lists the rules."""

import re
from collections.abc import Iterator

_EXPONENT = r"(?:[eE][-+]?\d{1,3}(?!\d))?"
# A sign counts unless it stands between two operands, as in 3-5. Digits inside a word, as in x2, are not a number.
_RUN = re.compile(rf"(?:(?<![\w)\]%.])([-+]))?[$€£]?(?<!\w)((?:\d+(?:[.,]\d+)*|(?<!\.)\.\d+){_EXPONENT})", re.ASCII)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_THOUSANDS_WITH_POINTS = re.compile(r"[1-9]\d{0,2}((\.\d{3})+,\d+|(\.\d{3}){2,})")
_DECIMAL_COMMA = re.compile(rf"\d+,\d+{_EXPONENT}")
_MAX_DIGITS = 4000  # Python refuses to convert more


def numbers_in(text: str) -> list[int | float]:
    text = text.replace("\N{MINUS SIGN}", "-")
    found: list[int | float] = []
    for match in _RUN.finditer(text):
        sign, digits = match.groups()
        is_in_list = text[match.start() - 1 : match.start()] in ("(", "[", "{") and text[match.end() :][:1] in ")]}"
        for position, part in enumerate(_parts(digits, is_in_list)):
            number = int(part) if part.isdecimal() and len(part) < _MAX_DIGITS else float(part)
            found.append(-number if sign == "-" and position == 0 else number)
    return found


def _parts(digits: str, is_in_list: bool) -> Iterator[str]:
    """Splits a run of digits, commas and points into numbers, each in Python's notation."""
    if _THOUSANDS.fullmatch(digits) and not is_in_list:
        yield digits.replace(",", "")
    elif (_DECIMAL_COMMA.fullmatch(digits) or _THOUSANDS_WITH_POINTS.fullmatch(digits)) and not is_in_list:
        yield digits.replace(".", "").replace(",", ".")
    else:
        for part in digits.split(","):
            yield from part.split(".") if part.count(".") > 1 else [part]  # a date or a version
