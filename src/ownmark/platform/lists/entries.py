"""Each row below a list's heading as a recipient, or as an error that names the row."""

import math
from contextlib import suppress
from typing import NamedTuple

from ownmark.media.sheets import Record
from ownmark.platform.lists import words
from ownmark.platform.lists.layout import Layout, is_unbroken, is_wordier, stands_as_heading

_NO_RECIPIENT = "Delete the row and, if it is a recipient, give that name with --to"
_NEARBY_ROWS = 10


class Entry(NamedTuple):
    name: str
    where: str = "--to"
    addresses: frozenset[str] = frozenset()  # the e-mail addresses in its row
    details: tuple[str, ...] = ()  # the cells of its row that could tell it from a namesake
    source: str = ""  # its list


def entries_of(layout: Layout) -> list[Entry]:
    heading = layout.heading
    repeated = heading and list(map(words.folded, heading.filled))
    body = [row for row in layout.body if list(map(words.folded, row.filled)) != repeated]
    names = _unbulleted([_name(row, layout) for row in body])
    known = set(names)
    for row, name in zip(body, names, strict=True):
        if fault := _fault(row, name, layout, known):
            raise layout.sheet.error(row, fault)
    if odd := _set_apart(body, names):
        text = f"{words.quoted(odd.filled[0])} is set apart, as a note or a heading would be"
        raise layout.sheet.error(odd, f"{text}. {_NO_RECIPIENT}")
    if len(body) > 2 and _sums_up(body, names):
        text = f"{words.quoted(names[-1])} has the sum of the rows above it, as a total would"
        raise layout.sheet.error(body[-1], f"{text}. {_NO_RECIPIENT}")
    naming = [
        n for n, cell in enumerate(heading.cells if heading else ()) if words.names_people(cell)
    ]
    return [_entry(row, name, layout, naming) for row, name in zip(body, names, strict=True)]


def _name(row: Record, layout: Layout) -> str:
    if layout.columns is None:
        return row.filled[0]
    if len(layout.columns) == 1:
        return row.cell(layout.columns[0])
    first, last = map(row.cell, layout.columns)
    if faulty := [half for half in (first, last) if half and words.fault_of(half)]:
        return faulty[0]  # to be reported
    if f" {first}".endswith(f" {last}") and first != last:  # `Name` held the whole name
        return first
    return last if last.startswith(f"{first} ") else f"{first} {last}".strip()


def _unbulleted(names: list[str]) -> list[str]:
    """Without bullets if all have one, and without numbers if they count from 1."""
    marks = [words.BULLET.match(name) for name in names]
    if len(names) > 1 and all(m and m[1] in (None, str(n)) for n, m in enumerate(marks, 1)):
        return [words.BULLET.sub("", name, count=1) for name in names]
    return names


def _fault(row: Record, name: str, layout: Layout, names: set[str]) -> str | None:
    heading, cells = layout.heading, row.filled
    if row.hidden:
        return (
            f"{words.quoted(name or cells[0])} is hidden or filtered out. Show the row to include "
            "it, or copy the visible rows to a new workbook"
        )
    if set(row.struck) & set(layout.columns or row.struck):
        return f"{words.quoted(name)} is struck out. Delete the row, or remove the line through it"
    if heading and not layout.sheet.title and _is_misaligned(row, heading):
        return (
            f"{words.quoted(', '.join(cells))} does not have the columns of the heading in row "
            f"{heading.number}. Use its delimiter, and put quotes around a cell that holds one"
        )
    if words.is_footer(name) or words.subtotal_of(name) in names:
        return f"{words.quoted(name)} could be a total or a footer. {_NO_RECIPIENT}"
    if words.is_footer(cells[0]) and words.shape_of(name) is words.Shape.NUMBER:
        return f"{words.quoted(cells[0])} could be a total or a footer. {_NO_RECIPIENT}"
    if not name:
        return f"{words.quoted(', '.join(cells))} has no name. Fill it in, or delete the row"
    if words.rank_of(name) or (len(cells) > 1 and all(map(words.is_heading, cells[:2]))):
        return (
            f"{words.quoted(name)} could be another heading. Keep one table in the list, under "
            "one heading. If it is a recipient, give that name with --to instead"
        )
    return (fault := words.fault_of(name)) and f"{words.quoted(name)} {fault}"


def _is_misaligned(row: Record, heading: Record) -> bool:
    """Whether a line of text has more cells than the heading, or another delimiter."""
    unsplit = len(row.cells) == 1 < len(heading.filled) and (
        ";" in row.cells[0] or any(row.cells[0].count(d) == len(heading.cells) - 1 for d in ",|")
    )
    return unsplit or any(row.cells[len(heading.cells) :])


def _set_apart(body: list[Record], names: list[str]) -> Record | None:
    """The first row that differs in form from the recipients around it."""
    if len(body) < 2:
        return None
    gaps = [False, *(not is_unbroken(body[n : n + 2]) for n in range(len(body) - 1))]
    lone = [len(row.filled) == 1 for row in body]
    only_gap, only_lone = (len(body) > 2 and each[-1] and sum(each) == 1 for each in (gaps, lone))
    if ((only_gap and all(lone)) or only_lone) and is_wordier(names[-1], names[:-1]):
        return body[-1]
    if all(lone):
        return None
    spaced = len(body) > 2 and all(gaps[1:])
    plain = any(not row.bold for row in body)
    for index, row in enumerate(body):
        apart = gaps[index] and not spaced
        if lone[index] and (apart or (row.bold and plain)):
            return row
        if apart and stands_as_heading(row, body[max(index - _NEARBY_ROWS, 0) : index]):
            return row
    return None


def _sums_up(body: list[Record], names: list[str]) -> bool:
    """Whether the last row adds up a column. Since 1, 2, 3 does too, its name must be odd."""
    *above, last = body
    *others, name = names
    unlike = words.shape_of(name) is words.Shape.NUMBER and not any(map(str.isdecimal, others))
    if not (unlike or words.starts_as_total(name)):
        return False
    for place, cell in enumerate(last.cells):
        with suppress(ValueError):
            if float(cell) and math.isclose(float(cell), sum(float(r.cell(place)) for r in above)):
                return True
    return False


def _entry(row: Record, name: str, layout: Layout, naming: list[int]) -> Entry:
    """With an address, the cells that name a person are enough. Orders, say, may then differ."""
    mailed = [cell.casefold() for cell in row.cells if "@" in cell]
    addresses = frozenset(each for cell in mailed for each in words.EMAIL.findall(cell))
    cells = filter(None, map(row.cell, naming)) if addresses and naming else row.filled
    details = tuple(cell for cell in cells if cell != name) if len(row.filled) > 1 else ()
    return Entry(name, layout.sheet.where(row), addresses, details, str(layout.sheet.path))
