"""Tables as people save them: any usual delimiter, decimal commas, a title, empty cells."""

import csv
import io
import os
import re
from functools import partial
from pathlib import Path
from typing import Any

from ownmark.datasets.stated import listed
from ownmark.errors import DataError, UsageError, cause
from ownmark.media import sheets, workbooks

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")
MAX_BYTES = 1 << 30
_COMMA = re.compile(r"[-+]?([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?([eE][-+]?\d+)?")
_POINT = re.compile(r"[-+]?([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d+)?([eE][-+]?\d+)?")


def is_table(data: object) -> bool:
    return isinstance(data, str | os.PathLike) and Path(data).suffix.lower() in SUFFIXES


def read(path: Path, target: str) -> Any:
    """A data frame, under the first line that has `target` among its cells."""
    import pandas

    try:
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"{path} is past the limit of {MAX_BYTES >> 30} GiB for a table.")
        if path.suffix.lower() == ".parquet":
            return pandas.read_parquet(path)
        text, delimiter = _from_heading(_text_of(path, target), target, path)
        # An empty row would turn whole numbers into fractions.
        text = re.sub(rf"^[ {re.escape(delimiter)}]*\n", "", text, flags=re.MULTILINE)
        options: dict[str, Any] = {
            "skipinitialspace": True,
            "index_col": False,
            "low_memory": False,
        }
        frame = pandas.read_csv(io.StringIO(text), sep=delimiter, **options)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror or cause(error)}.") from error
    except (ValueError, csv.Error) as error:
        raise DataError(f"{path} is not a table that can be read: {cause(error)}") from error
    frame = frame.rename(columns=str.strip)
    if target not in frame:
        frame = frame.rename(columns=lambda name: target if _alike(name, target) else name)
    frame = frame[frame[target].notna()]  # such as a row of units
    unheaded = [name for name in frame if re.fullmatch(r"Unnamed: \d+", name)]
    spare = [name for name in unheaded if frame[name].isna().all() or name == "Unnamed: 0"]
    kept = frame.drop(columns=spare)  # empty, or the index that pandas writes
    return kept.apply(lambda column: _numbers(column, delimiter, path))


def split(frame: Any, target: str, name: str) -> tuple[Any, Any]:
    """The inputs and the labels, of the rows that have one."""
    if target not in frame:
        raise DataError(_no_such_column(name, target, list(frame)))
    frame = frame[frame[target].notna()]
    return frame.drop(columns=target), frame[target]


def need_target(data: object, target: str | None) -> str:
    if target is None:
        shown = data if isinstance(data, str | Path) else "The data frame"
        raise UsageError(f"{shown} is a table. Name its column of labels with --target.")
    return target


def _text_of(path: Path, target: str) -> str:
    """Of a workbook, the sheet that has the column."""
    if path.suffix.lower() != ".xlsx":
        return sheets.text_of(path)
    book = workbooks.rows_of(path)
    headed = [
        title
        for title, rows in book.items()
        if any(_heads(target, row) for row in rows[: sheets.TITLE_LINES])
    ]
    if len(headed) > 1:
        raise DataError(
            f"In {path}, the sheets {listed(headed)} each have a column {target!r}. Save the one "
            "to use by itself."
        )
    rows = book[headed[0]] if headed else next(iter(book.values()), [])
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


def _heads(target: str, cells: list[str]) -> bool:
    return any(_alike(each, target) for each in cells) and sum(map(bool, cells)) > 1


def _from_heading(text: str, target: str, path: Path) -> tuple[str, str]:
    if found := sheets.heading(text, partial(_heads, target)):
        return text[found.start :], found.delimiter
    lines = ([cell for cell in each.cells if cell] for each in sheets.first_lines(text))
    tidy = (cells for cells in lines if not any(";" in cell for cell in cells))
    raise DataError(_no_such_column(path, target, max(tidy, key=len, default=[])))


def _alike(name: str, target: str) -> bool:
    return name.casefold() == target.casefold()


def _no_such_column(name: object, target: str, columns: list[str]) -> str:
    shown = ", ".join(map(str, columns[:40]))[:600]
    return f"{name} has no column {target!r} for --target. It has: {shown or 'nothing'}."


def _numbers(column: Any, delimiter: str, path: Path) -> Any:
    """Text that is all numbers, with a decimal comma or with its thousands set apart."""
    if not len(cells := column.dropna()) or not all(isinstance(each, str) for each in cells):
        return column
    plain = column.str.normalize("NFKC").str.replace(" ", "").str.replace("\N{MINUS SIGN}", "-")
    point, comma = (all(map(each.fullmatch, plain.dropna())) for each in (_POINT, _COMMA))
    if point and comma and delimiter != ";" and plain.str.contains(",").any():
        raise DataError(
            f"In {path}, the commas in the column {column.name!r} could mark decimals or "
            "thousands. Save it with plain numbers."
        )
    if comma and plain.str.contains(",").any():
        return plain.str.replace(".", "").str.replace(",", ".").astype(float)
    return plain.str.replace(",", "").astype(float) if point else column.str.strip()
