"""Which columns of a table hold the names, by their headings and by what lies under them."""

from ownmark.media.sheets import Record
from ownmark.platform.lists import words
from ownmark.platform.lists.reading import Sheet
from ownmark.platform.lists.words import Rank, Shape

SAMPLE_ROWS = 200

Columns = tuple[int, ...]
"""The place of the names, or those of the first and the last name."""


def candidates(heading: Record, wanted: str | None) -> dict[Columns, Rank]:
    cells = list(enumerate(heading.cells))
    if wanted is not None:
        return {(n,): Rank.RECIPIENT for n, cell in cells if words.names_column(cell, wanted)}
    found: dict[Columns, Rank] = {(n,): rank for n, cell in cells if (rank := words.rank_of(cell))}
    first = [n for n, cell in cells if words.heads(words.FIRST_NAME, cell)]
    last = [n for n, cell in cells if words.heads(words.LAST_NAME, cell)]
    names = [n for (n,), rank in found.items() if rank in (Rank.NAME, Rank.TRANSLATED)]
    if first and last:  # a column of whole names goes before these
        return found | ({} if names else {(first[0], last[0]): Rank.NAME})
    if (first or last) and len(names) == 1:  # `Name` is then the other half
        del found[names[0],]
        return found | {((first or names)[0], (last or names)[0]): Rank.NAME}
    return found


def chosen(sheet: Sheet, heading: Record, body: list[Record], wanted: str | None) -> Columns:
    found = candidates(heading, wanted)
    undated = {c: rank for c, rank in found.items() if not _is_mostly(Shape.DATE, body, c[0])}
    found = undated or found
    others = [rank for rank in found.values() if rank is not Rank.TO]
    spans = any(words.heads(words.FROM, cell) for cell in heading.cells)
    for columns, rank in found.items():
        # Beside `from`, or above numbers, `to` may as well end a period or a journey.
        if rank is Rank.TO and others and (spans or _is_mostly(Shape.NUMBER, body, columns[0])):
            found[columns] = max(min(others), Rank.TO)
    best = [each for each, rank in found.items() if rank == min(found.values())]
    places = {each[0] for each in best}
    if wanted is None and len(best[0]) == 1:
        places |= _rivals(heading, body, best[0][0], found)
    if len(places) > 1:
        headings = " or ".join(heading.cells[n] or f"column {n + 1}" for n in sorted(places))
        numbers = " or ".join(f"--column {n + 1}" for n in sorted(places))
        raise sheet.error(heading, f"the names could be under {headings}. Choose with {numbers}")
    return best[0]


def _rivals(
    heading: Record, body: list[Record], place: int, found: dict[Columns, Rank]
) -> set[int]:
    """The other columns that may hold the names, where the table belies the best heading."""
    cells, rank = heading.cells, words.rank_of(heading.cells[place])
    others = {n for n in range(len(cells)) if n != place and not _is_mostly(Shape.DATE, body, n)}
    texts = {n for n in others if _is_mostly(Shape.TEXT, body, n)}
    if all(words.is_yes_or_no(row.cell(place)) for row in body if row.cell(place)):
        return texts | {each[0] for each in found}
    # A table is about what its first columns are about: passengers, say, or orders.
    subjects = {n for n in others if n < place and cells[n] and not words.is_detail(cells[n])}
    if rank is Rank.TO and not _is_mostly(Shape.EMAIL, body, place):
        journey = any(words.heads(words.FROM, cell) for cell in cells)
        undetailed = {n for n in texts if not words.is_detail(cells[n])}
        return (undetailed if journey else texts & subjects) - {each[0] for each in found}
    if rank is Rank.NAME and _is_mostly(Shape.NUMBER, body, place):
        return {each[0] for each in found}
    if rank is Rank.NAME and any(not words.names_party(cells[n]) for n in subjects):
        return {n for n in texts if words.heads(words.CUSTOMER, cells[n])}
    return set()


def _is_mostly(shape: Shape, body: list[Record], place: int) -> bool:
    shapes = [words.shape_of(row.cell(place)) for row in body[:SAMPLE_ROWS] if row.cell(place)]
    return 2 * shapes.count(shape) >= len(shapes) > 0
