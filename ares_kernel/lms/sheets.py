"""Reads a CSV file, and writes it again in the same form."""

import csv
import io
import re
from dataclasses import dataclass

_BOM = "\ufeff"
_MIN_COLUMNS = 3
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


def number_in(cell: str) -> float | None:
    """Reads a number with either decimal mark."""
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell.strip()) else None


def is_formula(cell: str) -> bool:
    """Moodle writes a lone hyphen for a missing date, which no spreadsheet runs."""
    text = cell.strip()
    return text.startswith(("=", "+", "-", "@")) and text != "-" and number_in(text) is None


@dataclass(frozen=True)
class Sheet:
    """A table without empty rows. Every row is at least as long as the header."""

    header: list[str]
    rows: list[list[str]]
    separator: str
    line_end: str
    has_bom: bool

    def text(self, rows: list[list[str]]) -> str:
        lines = []
        for row in (self.header, *rows):
            line = io.StringIO()
            csv.writer(line, delimiter=self.separator).writerow(row)  # its own line end makes it quote \r and \n
            lines.append(line.getvalue().removesuffix("\r\n") + self.line_end)
        return (_BOM if self.has_bom else "") + "".join(lines)


def parse_sheet(text: str) -> Sheet | None:
    """Uses the separator that gives the widest header. Titles above the header are dropped, as no LMS accepts them."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # a cell can contain a student's essay
    sheets = filter(None, (_parse(text, separator) for separator in ",;\t"))
    return max(sheets, key=lambda sheet: len(sheet.header), default=None)


def _parse(text: str, separator: str) -> Sheet | None:
    reader = csv.reader(io.StringIO(text.removeprefix(_BOM), newline=""), delimiter=separator)
    rows = (row for row in reader if "".join(row).strip())
    for _, header in zip(range(10), rows, strict=False):
        if sum(map(bool, header)) >= _MIN_COLUMNS:
            padded = [row + [""] * (len(header) - len(row)) for row in rows]
            line_end = "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"
            return Sheet(header, padded, separator, line_end, text.startswith(_BOM))
    return None
