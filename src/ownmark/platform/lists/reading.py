"""From a list's file to its rows, each with its number and with tidy cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ownmark.errors import UsageError
from ownmark.media import sheets, workbooks
from ownmark.media.sheets import Record
from ownmark.platform.lists import words

MAX_BYTES = 64 << 20
MAX_LINES = 1 << 20  # as in a spreadsheet
MAX_LINE_LENGTH = 100_000

_BY_LINE = "\x1f"  # as a delimiter
_SAMPLE_LINES = 200
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_RULER = re.compile(r"(?=.*[-=_]{3})[-=_:+ ]+")


@dataclass(frozen=True)
class Sheet:
    path: Path
    rows: list[Record]  # only those that hold anything
    title: str = ""  # in a workbook

    def where(self, row: Record) -> str:
        return f"row {row.number} of {self.path}" + f" ({self.title})" * bool(self.title)

    def error(self, row: Record, text: str) -> UsageError:
        return UsageError(f"In {self.where(row)}, {text}.")


def sheets_of(path: Path, wanted: str | None) -> list[Sheet]:
    suffix = path.suffix.lower()
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is past the limit of {MAX_BYTES >> 20} MiB for a list.")
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise UsageError(f"{path} cannot be read. Save it as xlsx, or as CSV UTF-8.")
    if suffix in (".xlsx", ".xlsm"):
        book = workbooks.records_of(path)
    else:
        book = {"": _text_records(path, wanted)}
    found = (Sheet(path, list(_tidied(records)), title) for title, records in book.items())
    return [each for each in found if each.rows]


def _text_records(path: Path, wanted: str | None) -> list[Record]:
    text = re.sub(r"\Asep=.(?=\n)", "", sheets.text_of(path))
    text = re.sub("[\v\f\x85\u2028\u2029]", "\n", text)  # line breaks of word processors
    if (
        text.count("\n") > MAX_LINES
        or sum(map(text.count, sheets.DELIMITERS)) > workbooks.MAX_CELLS
    ):
        raise UsageError(
            f"{path} is past the limit of {MAX_LINES:,} lines or {workbooks.MAX_CELLS:,} cells."
        )
    lines = text.split("\n")
    if max(map(len, lines)) > MAX_LINE_LENGTH:
        raise UsageError(f"{path} has a line past the limit of {MAX_LINE_LENGTH:,} characters.")
    filled = list(islice(filter(str.strip, lines), _SAMPLE_LINES))
    if len(filled) == 1 and wanted is None and (pasted := _pasted(filled[0])):
        return [Record(lines.index(filled[0]) + 1, [name]) for name in pasted]
    if delimiter := _delimiter(filled, path.suffix.lower() in (".csv", ".tsv"), wanted):
        return list(_parsed(lines, delimiter, path))
    bare = (re.sub(r'^"([^"]*)"$', r"\1", line.strip().rstrip(";,")) for line in lines)
    return [Record(number, [line]) for number, line in enumerate(bare, 1) if line]


def _pasted(line: str) -> list[str]:
    """The names on a list of one line, if that is as an e-mail's To line has them."""
    for delimiter in ";,":
        cells = re.findall(rf'(?:"[^"]*"|[^"{delimiter}])+', re.sub("^To: ", "", line))
        cells = [cell.replace('"', "") for cell in cells if cell.strip()]
        addresses = {len(words.EMAIL.findall(cell)) for cell in cells}
        named = addresses <= {0, 1} and delimiter == ";" and "; " in line
        if len(cells) > 1 and (addresses == {1} or named) and not any(map(words.rank_of, cells)):
            return cells
    return []


def _delimiter(lines: list[str], tabular: bool, wanted: str | None) -> str | None:
    """None for a name a line, taken as it is. `tabular` is whether the file is named as a table."""
    lines = [line for line in lines if not words.is_comment(line)] or lines
    tables = {
        each: [next(sheets.rows_of(_INVISIBLE.sub("", line), each), []) for line in lines]
        for each in (*";\t,|", _BY_LINE)
    }

    def split(delimiter: str) -> int:
        return sum(len(row) > 1 for row in tables[delimiter])

    def headed(delimiter: str) -> bool:
        top = tables[delimiter][: sheets.TITLE_LINES]
        own = (row for row in top if len(row) > 1 or delimiter == _BY_LINE)
        return any(words.names_column(cell, wanted) for row in own for cell in row)

    if candidates := list(filter(headed, ";\t,|")):
        return max(candidates, key=split)
    # Names have commas, as in "Smith, Jo", but seldom a semicolon and never a tab.
    plainest = max(";\t", key=split)
    if 2 * split(plainest) > len(lines) or any("\t" in line.strip() for line in lines[1:]):
        return plainest
    numbered = wanted is not None and wanted.isdecimal()
    if tabular and headed(_BY_LINE):
        return _BY_LINE
    return max(";\t,|", key=split) if tabular or (numbered and wanted != "1") else None


def _parsed(lines: list[str], delimiter: str, path: Path) -> Iterator[Record]:
    """A record may span lines, but not by a stray quote, which would swallow the rows after it."""
    lines = [*lines, ""]  # so that a quote left open on the last line spans two as well
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            if len(spanned := lines[start : reader.line_num]) > 1:
                _check_quotes(spanned, delimiter, len(cells))
            if cells:
                yield Record(start + 1, cells)
            start = reader.line_num
    except csv.Error:
        raise UsageError(
            f"In row {start + 1} of {path}, {words.quoted(lines[start])} has a quote that is not "
            "closed on its line, or a cell that is too long. Close the quote, or delete it."
        ) from None


def _check_quotes(lines: list[str], delimiter: str, cells: int) -> None:
    text = re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', "\n".join(lines))
    list(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True))
    if cells > 1 and all(line.count(delimiter) == cells - 1 for line in lines):
        raise csv.Error("each line is a whole row")


def _tidied(records: Iterable[Record]) -> Iterator[Record]:
    for record in records:
        cells = [cell and _tidy(cell) for cell in record.cells]
        if not all(map(_RULER.fullmatch, filter(None, cells))):
            yield record._replace(cells=cells)


def _tidy(cell: str) -> str:
    """A line break stays, as it may part two names."""
    lines = (" ".join(line.split()) for line in _INVISIBLE.sub("", cell).split("\n"))
    return "\n".join(filter(None, lines))
