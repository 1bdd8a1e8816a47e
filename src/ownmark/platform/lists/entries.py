"""Each row below a list's heading as a recipient, or as an error that names the row."""

import math
from contextlib import suppress
from typing import NamedTuple

from ownmark.media.sheets import Record
from ownmark.platform.lists import words
from ownmark.platform.lists.columns import SAMPLE_ROWS
from ownmark.platform.lists.layout import (
    Layout,
    is_unbroken,
    is_wordier,
    shapes_of,
    stands_as_heading,
)
from ownmark.platform.lists.words import Shape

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
    known = set(map(words.plain, names))
    for row, name in zip(body, names, strict=True):
        if fault := _fault(row, name, layout, known):
            raise layout.sheet.error(row, fault)
    if odd := _set_apart(body, names):
        text = f"{words.quoted(odd.filled[0])} is set apart, as a note or a heading would be"
        raise layout.sheet.error(odd, f"{text}. {_NO_RECIPIENT}")
    if short := _shifted(layout, body):
        raise layout.sheet.error(
            short,
            f"{words.quoted(', '.join(short.filled))} has fewer cells than the heading, so its "
            "name could be in another column. Give it a delimiter for each empty cell",
        )
    if group := _group_title(body, names):
        raise layout.sheet.error(
            group,
            f"{words.quoted(group.filled[0])} is alone in its row, as the title of a group would "
            "be. Delete the row, or fill in another cell if it is a recipient",
        )
    if (index := _total(body, names)) is not None:
        text = f"{words.quoted(names[index])} has the sum of the rows above it, as a total would"
        raise layout.sheet.error(body[index], f"{text}. {_NO_RECIPIENT}")
    cells = list(enumerate(heading.cells if heading else ()))
    naming = {n for n, cell in cells if words.names_people(cell)}
    personal = {n for n, cell in cells if words.heads(words.PERSONAL_NUMBER, cell)}
    rows = zip(body, names, strict=True)
    return [_entry(row, name, layout, naming, personal) for row, name in rows]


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
    group = words.subtotal_of(name)
    subtotal = group and (group in names or Shape.NUMBER in shapes_of(row).values())
    if words.is_footer(name) or subtotal:
        return f"{words.quoted(name)} could be a total or a footer. {_NO_RECIPIENT}"
    if words.is_footer(cells[0]) and words.shape_of(name) is Shape.NUMBER:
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


def _shifted(layout: Layout, body: list[Record]) -> Record | None:
    """The first short line of text that may lack a cell before its name, and not one after it."""
    place = min(layout.columns or (0,))
    if not (place and layout.heading) or layout.sheet.title:
        return None
    widest = max((len(row.cells) for row in body[:SAMPLE_ROWS]), default=0)
    width = min(max(shapes_of(layout.heading)) + 1, widest)
    whole = [shapes_of(row) for row in body[:SAMPLE_ROWS] if len(row.cells) >= width]
    seen = {pair for shapes in whole for pair in shapes.items()}

    def fits(row: Record, gap: int) -> bool:
        """Whether its cells are like those of whole rows, if the missing one is at `gap`."""
        return all((n + (n >= gap), shape) in seen for n, shape in shapes_of(row).items())

    for row in body:
        if len(row.cells) < width:
            own = (place, words.shape_of(row.cell(place))) in seen
            before = all(pair in seen for pair in shapes_of(row).items() if pair[0] < place)
            if not (own and before) or any(fits(row, gap) for gap in range(place)):
                return row
    return None


def _group_title(body: list[Record], names: list[str]) -> Record | None:
    """The first name alone in its row that heads fuller rows, and does not just lack details."""
    lone = [len(row.filled) == 1 for row in body]
    heads = [n for n in range(len(body) - 1) if lone[n] and not lone[n + 1]]
    people = [name for name, alone in zip(names, lone, strict=True) if not alone]
    if len(people) < 2:
        return None
    if lone[0] and len(heads) == sum(lone) > 1:
        return body[0]
    forms = set(map(_form, people))
    brief = all(several for several, _ in forms)
    quiet = not any(capitals for _, capitals in forms)
    for index in heads:
        several, capitals = _form(names[index])
        if (brief and not several) or (quiet and capitals):
            return body[index]
    return None


def _form(name: str) -> tuple[bool, bool]:
    """Whether it has several words, and whether it is in capitals."""
    return " " in name, name.isupper()


def _total(body: list[Record], names: list[str]) -> int | None:
    """The index of a row that adds up a column. Since 1, 2, 3 does too, its name must be odd."""
    odd = {n for n, name in enumerate(names) if n > 1 and words.starts_as_total(name)}
    numeric = len(body) > 2 and words.shape_of(names[-1]) is Shape.NUMBER
    if numeric and not any(map(str.isdecimal, names[:-1])):
        odd.add(len(body) - 1)
    sums: dict[int, float] = {}
    for index, row in enumerate(body[: max(odd, default=-1) + 1]):
        for place, cell in enumerate(row.cells):
            with suppress(ValueError):
                number = float(cell.strip("$€£ "))
                if index in odd and number and math.isclose(number, sums.get(place, 0)):
                    return index
                sums[place] = sums.get(place, 0) + number
    return None


def _entry(row: Record, name: str, layout: Layout, naming: set[int], personal: set[int]) -> Entry:
    """With an address, rows may differ in amounts and dates, as one person's orders do."""
    mailed = [cell.casefold() for cell in row.cells if "@" in cell]
    addresses = frozenset(each for cell in mailed for each in words.EMAIL.findall(cell))
    cells = row.filled
    if addresses and naming:
        texts = {n for n, shape in shapes_of(row).items() if shape is Shape.TEXT}
        # A name that is an address stands for that mailbox, whatever else its rows say.
        telling = naming if words.EMAIL.search(name) else naming | personal | texts
        cells = list(filter(None, map(row.cell, sorted(telling))))
    details = tuple(cell for cell in cells if cell != name) if len(row.filled) > 1 else ()
    return Entry(name, layout.sheet.where(row), addresses, details, str(layout.sheet.path))
