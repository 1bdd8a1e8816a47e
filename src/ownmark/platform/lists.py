"""The names in a list of recipients: text, CSV or xlsx."""

import csv
import re
from pathlib import Path

from ownmark import progress
from ownmark.errors import DataError, UsageError, cause
from ownmark.media import sheets
from ownmark.media.sheets import Row

MAX_BYTES = 64 << 20
_HEADINGS = ("recipient", "recipients", "to", "name", "names")  # the likeliest first
_OTHERS = re.compile(r"(customer|client|reader|licensee|recipient)(s|[ _]name)?|company|e-?mail")
_ALWAYS_BY_LINE = "\x1f"  # as a delimiter
_INVISIBLE = " \u200b\u200e\u200f\u2060\ufeff"
_FAILED_FORMULA = re.compile(r"#(N/A|[A-Z/0]+[!?])")


def read(path: Path, column: str | int | None) -> list[str]:
    wanted = None if column is None else _folded(str(column))
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is past the limit of {MAX_BYTES >> 20} MiB for a list.")
        rows = _rows(path, wanted)
    except OSError as error:
        raise UsageError(f"The list {path} cannot be read: {error.strerror}.") from error
    except (DataError, csv.Error) as error:
        raise UsageError(
            cause(error) if isinstance(error, DataError) else f"{path}: {error}"
        ) from None
    rows = [[" ".join(cell.split()).strip(_INVISIBLE) for cell in row] for row in rows]
    names = _names(rows, wanted, path)
    if failed := next(filter(_FAILED_FORMULA.fullmatch, names), None):
        raise UsageError(f"{path} has {failed}, a formula that failed, among its names.")
    if names:
        progress.note(f"Recipients in {path}: {len(set(names)):,}, from {names[0]} to {names[-1]}.")
    return names


def _rows(path: Path, wanted: str | None) -> list[Row]:
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise UsageError(f"{path} cannot be read. Save it as xlsx, or as CSV UTF-8.")
    if suffix in (".xlsx", ".xlsm"):
        book = sheets.workbook(path)
        headed = {title: rows for title, rows in book.items() if _heading(rows, wanted, path)}
        if len(book := headed or book) > 1:
            raise UsageError(
                f"{path} has several sheets that could be the list: {', '.join(book)}. "
                "Save the right one alone, or name its column with --column."
            )
        return next(iter(book.values()), [])

    text = re.sub(r"\Asep=.\n", "", sheets.text_of(path))
    if found := sheets.heading(text, lambda cells: _columns(cells, wanted)):
        return list(sheets.rows_of(text[found.start :], found.delimiter))
    lines = [line.strip() for line in text.splitlines()]
    filled = [line for line in lines if line]
    if suffix in (".csv", ".tsv"):
        whole = list(sheets.rows_of(text, _ALWAYS_BY_LINE))
        # Under a heading of one cell, a comma is part of a name.
        if _heading(whole, wanted, path):
            return whole
    elif not all(re.search("[;\t]", line) for line in filled[1:] or filled):
        return [[line.rstrip(";,")] for line in lines]
    tables = (list(sheets.rows_of(text, each)) for each in ";\t,|"[: 4 if suffix == ".csv" else 2])
    rows = max(tables, key=lambda rows: sum(len(row) > 1 for row in rows))
    pasted = len(filled) == 1 and wanted is None  # as from an e-mail's To line
    return [[cell] for row in rows for cell in row] if pasted else rows


def _names(rows: list[Row], wanted: str | None, path: Path) -> list[str]:
    if found := _heading(rows, wanted, path):
        start, place = found
        return _filled_cells(rows[start + 1 :], place)
    filled = [row for row in rows if any(row)]
    wide = [row for row in filled if sum(map(bool, row)) > 1]
    first = ", ".join(filter(None, (wide or filled or [[]])[0]))[:300]
    if wanted is not None and not (wanted.isdecimal() and int(wanted)):
        raise UsageError(f"{path} has no column {wanted!r} for --column. It begins: {first}.")
    if wanted is not None:
        body = filled[filled.index(wide[0]) :] if wide else filled  # less any title
        body = body[1:] if body and _columns(body[0], None) else body
        return _filled_cells(body, int(wanted) - 1)
    if wide:
        raise UsageError(
            f"{path} has several columns, and begins: {first}. Choose one with --column HEADING, "
            "or with --column 1 if they have no headings."
        )
    return _untitled(["".join(row) for row in rows], path)


def _filled_cells(rows: list[Row], place: int) -> list[str]:
    return [row[place] for row in rows if len(row) > place and row[place]]


def _heading(rows: list[Row], wanted: str | None, path: Path) -> tuple[int, int] | None:
    """Its row and its column. Above it there may be a title, but no list of names."""
    found = [
        (sum(map(bool, row)) < 2, places[0][0], number, places)
        for number, row in enumerate(rows[: sheets.TITLE_LINES])
        if (places := _columns(row, wanted))
        and (
            sum(map(bool, row)) > 1
            or sum(map(any, rows[:number])) < (2 if places[0][0] >= len(_HEADINGS) else 5)
        )
    ]
    if not found:
        return None
    *_, number, places = min(found, key=lambda each: (each[0], each[1] if each[0] else 0, each[2]))
    if len(best := [place for rank, place in places if rank == places[0][0]]) > 1:
        both = " or ".join(rows[number][place] for place in best)
        raise UsageError(f"The names in {path} could be under {both}. Choose with --column.")
    return number, best[0]


def _columns(cells: Row, wanted: str | None) -> list[tuple[int, int]]:
    """The rank and the place of each cell that could head the names, the best first."""

    def rank(cell: str) -> int | None:
        if wanted is not None:
            return 0 if cell == wanted and not wanted.isdecimal() else None
        if cell in _HEADINGS:
            return _HEADINGS.index(cell)
        return len(_HEADINGS) + ("mail" in cell) if _OTHERS.fullmatch(cell) else None

    ranks = (rank(_folded(cell)) for cell in cells)
    return sorted((each, place) for place, each in enumerate(ranks) if each is not None)


def _untitled(lines: list[str], path: Path) -> list[str]:
    """With no heading, only its form tells a title from the first name."""
    names = [line for line in lines if line and not line.startswith("# ")]
    if len(names) < 2:
        return names
    if names[0].endswith(":"):
        return names[1:]
    body = lines[lines.index(names[0]) + 1 : len(lines) - lines[::-1].index(names[-1])]
    apart = not body[0] and all(body[body.index(names[1]) :])
    words = len(names[0].split())
    if apart and words > max(len(name.split()) for name in names[1:]):
        raise UsageError(
            f"In {path}, {names[0]!r} could be a title or a recipient. Delete it, or the empty "
            "line after it, or put the line 'recipient' above the names."
        )
    return names


def _folded(cell: str) -> str:
    return " ".join(cell.casefold().split()).strip(f"{_INVISIBLE}:")
