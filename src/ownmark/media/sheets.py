"""Rows of text from a CSV, as people save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ownmark.errors import DataError

DELIMITERS = ",;\t|"
TITLE_LINES = 20
_FENCE = re.compile(r"^```\w*$", re.MULTILINE)  # as pasted from a chat

Row = list[str]


class Record(NamedTuple):
    """A row with its number. A workbook adds how it is shown, by the places of its cells."""

    number: int  # from 1, as a spreadsheet or an editor counts
    cells: Row
    hidden: bool = False  # by hand or by a filter
    bold: tuple[int, ...] = ()
    struck: tuple[int, ...] = ()

    def cell(self, place: int) -> str:
        return self.cells[place] if place < len(self.cells) else ""

    @property
    def filled(self) -> Row:
        return list(filter(None, self.cells))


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
