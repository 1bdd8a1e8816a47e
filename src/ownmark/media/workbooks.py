"""Rows of text from an xlsx workbook, at a cost that follows its content and not its extent."""

import warnings
import zipfile
from collections.abc import Iterator
from datetime import date, time
from functools import cache
from pathlib import Path
from typing import Any

from ownmark.errors import DataError, cause
from ownmark.media import zips
from ownmark.media.sheets import Record, Row

MAX_BYTES = 256 << 20  # unpacked
MAX_EXPANSION = 100  # of a large workbook. Real ones reach about 20
MAX_CELLS = 20_000_000  # with the empty ones that lie before a filled one
UNCALCULATED = "#UNCALCULATED!"  # stands for a formula that was saved without its value
_LARGE = 4 << 20
_MOST_COLUMNS = 1024


def rows_of(path: Path) -> dict[str, list[Row]]:
    """The same as `records_of`, with only the values."""
    return {
        title: [["" if cell == UNCALCULATED else cell for cell in each.cells] for each in records]
        for title, records in records_of(path).items()
    }


def records_of(path: Path) -> dict[str, list[Record]]:
    """The filled rows of each visible sheet that has some. A formula gives its saved value."""
    import openpyxl

    sheets: dict[str, list[Record]] = {}
    cells = 0
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            _check_size(zipfile.ZipFile(file), path.stat().st_size)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            for sheet in (each for each in book.worksheets if each.sheet_state == "visible"):
                for record in _records(sheet):
                    sheets.setdefault(sheet.title, []).append(record)
                    if (cells := cells + len(record.cells)) > MAX_CELLS:
                        raise ValueError(f"it is past the limit of {MAX_CELLS:,} cells")
    except Exception as error:  # its parsers raise every kind of exception on damaged input
        raise DataError(f"{path} cannot be read as an xlsx workbook: {cause(error)}.") from error
    return sheets


def _check_size(archive: zipfile.ZipFile, packed: int) -> None:
    for member in archive.infolist():
        zips.check_method(member)
    size = sum(member.file_size for member in archive.infolist())
    if size > min(MAX_BYTES, max(_LARGE, MAX_EXPANSION * packed)):
        raise ValueError(
            f"it unpacks to {size >> 20:,} MiB, past the limit of {MAX_BYTES >> 20} MiB or "
            f"{MAX_EXPANSION} times its size"
        )


def _records(sheet: Any) -> Iterator[Record]:
    """openpyxl's public rows make up every absent row and cell, and omit which rows are hidden."""
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    class Parser(WorkSheetParser):  # type: ignore[misc]
        def parse_cell(self, element: Any) -> Any:
            cell = super().parse_cell(element)
            empty = cell["value"] is None and cell["data_type"] != "str"
            if empty and element.find(FORMULA_TAG) is not None:
                cell["value"] = UNCALCULATED
            return cell

    @cache
    def style(number: int) -> tuple[str, bool, bool]:
        cell = ReadOnlyCell(sheet, 1, 1, None, style_id=number)
        return cell.number_format, bool(cell.font.b), bool(cell.font.strike)

    book = sheet.parent
    formats = book.epoch, book._date_formats, book._timedelta_formats
    with sheet._get_source() as source:
        parser = Parser(source, sheet._shared_strings, True, *formats)
        for number, found in parser.parse():
            stated = parser.row_dimensions.pop(str(number), {})
            own = {each["column"] - 1: each for each in found if each["column"] <= _MOST_COLUMNS}
            styles = {
                n: style(c["style_id"] or 0) for n, c in own.items() if c["value"] is not None
            }
            texts = {place: _shown(own[place]["value"], each[0]) for place, each in styles.items()}
            if any(texts.values()):
                yield Record(
                    number,
                    [texts.get(place, "") for place in range(max(own) + 1)],
                    hidden=stated.get("hidden") in ("1", "true") or stated.get("ht") == "0",
                    bold=tuple(place for place, (_, bold, _) in styles.items() if bold),
                    struck=tuple(place for place, (*_, struck) in styles.items() if struck),
                )


def _shown(value: Any, number_format: str) -> str:
    if isinstance(value, date | time):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, int | float) and not isinstance(value, bool) and value % 1 == 0:
        return str(int(value)).zfill(len(number_format) if set(number_format) == {"0"} else 0)
    return str(value).strip()
