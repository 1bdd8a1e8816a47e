"""Rows of text from a CSV or a workbook, as people save them."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from datetime import date, time
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ownmark.errors import DataError, cause

DELIMITERS = ",;\t|"
TITLE_LINES = 20
MAX_WORKBOOK_BYTES = 256 << 20  # unpacked
_MOST_COLUMNS = 1024
_FENCE = re.compile(r"^```\w*$", re.MULTILINE)  # as pasted from a chat

Row = list[str]


class Heading(NamedTuple):
    start: int  # in the text
    delimiter: str
    cells: Row


def text_of(path: Path) -> str:
    try:
        return _FENCE.sub("", path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error


def rows_of(text: str, delimiter: str) -> Iterator[Row]:
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return ([cell.strip() for cell in row] for row in rows)


def first_lines(text: str) -> Iterator[Heading]:
    """Each line that could be the heading, under each delimiter. A title may come before it."""
    start = 0
    for line in islice(io.StringIO(text), TITLE_LINES):
        for delimiter in DELIMITERS:
            yield Heading(start, delimiter, next(rows_of(line, delimiter), []))
        start += len(line)


def heading(text: str, wanted: Callable[[Row], object]) -> Heading | None:
    """The first that is wanted and has several cells, which shows the delimiter."""
    return next((h for h in first_lines(text) if len(h.cells) > 1 and wanted(h.cells)), None)


def workbook(path: Path) -> dict[str, list[Row]]:
    """Each visible sheet that holds anything. A formula gives the value that was saved with it."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if sum(m.file_size for m in zipfile.ZipFile(file).infolist()) > MAX_WORKBOOK_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_WORKBOOK_BYTES >> 20} MiB")
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {s.title: _cells(s) for s in book.worksheets if s.sheet_state == "visible"}
    except Exception as error:  # its parsers raise every kind of exception on damaged input
        raise DataError(f"{path} cannot be read as an xlsx workbook: {cause(error)}.") from error
    return {title: rows for title, rows in sheets.items() if any(map(any, rows))}


def _cells(sheet: Any) -> list[Row]:
    sheet.reset_dimensions()  # which other programs often state wrongly
    return [[_shown(cell) for cell in row[:_MOST_COLUMNS]] for row in sheet.iter_rows()]


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, date | time):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, int | float) and not isinstance(value, bool) and value % 1 == 0:
        digits = cell.number_format
        return str(int(value)).zfill(len(digits) if set(digits) == {"0"} else 0)
    return "" if value is None else str(value).strip()
