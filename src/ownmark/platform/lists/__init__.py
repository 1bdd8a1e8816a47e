"""The people on a list of recipients: text, CSV or xlsx.

Every row is accounted for. It is a recipient, or plainly a title, a heading or a comment. A row
that could be either stops the job, with its number, its value and the fix.

`reading` gives the rows, `layout` finds the heading, `columns` chooses under it, and `entries`
checks each row below it. `words` holds the vocabulary that they share.
"""

from pathlib import Path

from ownmark import progress
from ownmark.errors import DataError, UsageError
from ownmark.platform.lists import layout, reading, words
from ownmark.platform.lists.columns import SAMPLE_ROWS
from ownmark.platform.lists.entries import Entry, entries_of

__all__ = ["Entry", "read"]


def read(path: Path, column: str | int | None) -> list[Entry]:
    wanted = None if column is None else words.folded(str(column))
    try:
        sheets = reading.sheets_of(path, wanted)
    except OSError as error:
        raise UsageError(f"The list {path} cannot be read: {error.strerror}.") from error
    except DataError as error:
        raise UsageError(str(error)) from None
    likely = [each for each in sheets if layout.heading_of(each.rows, wanted) is not None] or sheets
    if len(likely) > 1:
        titles = ", ".join(each.title for each in likely)
        raise UsageError(
            f"{path} has several sheets that could be the list: {titles}. "
            "Save the right one alone, or name its column with --column."
        )
    for other in sheets if wanted is None else ():
        if other is not likely[0] and _holds_names(other):
            raise other.error(
                other.rows[0],
                f"{words.quoted(other.rows[0].filled[0])} could begin a list, and so could the "
                f"sheet {likely[0].title}. Save the right sheet alone. If that is "
                f"{likely[0].title}, you may instead give its heading with --column",
            )
    found = layout.of(likely[0], wanted) if likely else None
    if not (found and (entries := entries_of(found))):
        raise UsageError(f"The list {path} is empty.")
    count, first, last = len({each.name for each in entries}), entries[0].name, entries[-1].name
    told = f"Recipients in {path}: {count:,}, from {first} to {last}."
    if found.heading and found.columns and len(found.heading.filled) > 1:
        told += f" Taken from: {' and '.join(map(found.heading.cell, found.columns))}."
    if repeats := len(entries) - count:
        told += f" Rows that repeat a name: {repeats:,}."
    if found.title:
        told += f" Taken for a title: {words.quoted(' / '.join(r.filled[0] for r in found.title))}."
    if others := [each.title for each in sheets if each is not likely[0]]:
        told += f" Sheets that were not used: {', '.join(others)}."
    progress.note(told)
    return entries


def _holds_names(sheet: reading.Sheet) -> bool:
    """Whether a sheet with no known heading could be a list, and not notes or a table of things."""
    first, *rest = rows = sheet.rows[:SAMPLE_ROWS]
    if any(words.Shape.EMAIL in layout.shapes_of(row).values() for row in rest):
        return True
    if len(first.filled) > 1 and layout.stands_as_heading(first, rest):
        return any(map(words.names_party, first.filled))
    return 2 * sum(any(map(words.could_be_name, row.filled)) for row in rows) >= len(rows)
