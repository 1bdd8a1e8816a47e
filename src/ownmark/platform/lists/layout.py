"""Where a list's title ends, which row is its heading, and which rows are its body."""

from dataclasses import dataclass

from ownmark.errors import UsageError
from ownmark.media.sheets import TITLE_LINES, Record
from ownmark.platform.lists import words
from ownmark.platform.lists.columns import SAMPLE_ROWS, Columns, candidates, chosen
from ownmark.platform.lists.reading import Sheet
from ownmark.platform.lists.words import Shape

_MOST_TITLE_ROWS = 4  # above a heading of one cell


@dataclass(frozen=True)
class Layout:
    sheet: Sheet
    title: list[Record]
    heading: Record | None
    body: list[Record]
    columns: Columns | None  # none where each row has one cell, wherever that lies


def of(sheet: Sheet, wanted: str | None) -> Layout:
    """`wanted` is the heading, or the number from 1, that --column gives."""
    if (index := heading_of(sheet.rows, wanted)) is not None:
        return _headed(sheet, index, wanted)
    rows = _uncommented(sheet.rows)
    if wanted is not None and any(map(_is_wide, rows)):
        rows = _table_rows(sheet, sheet.rows)
    start = next((n for n, row in enumerate(rows) if _is_wide(row)), None)
    begins = ", ".join(rows[start or 0].filled)[:300] if rows else ""
    if wanted is not None and not (wanted.isdecimal() and int(wanted)):
        raise UsageError(
            f"{sheet.path} has no column {wanted!r} for --column. It begins: {begins}."
        )
    if start is None and wanted in (None, "1"):
        return _one_column(sheet, rows)
    if wanted is None:
        raise sheet.error(
            rows[start or 0],
            f"there are several columns: {begins}. Choose one with --column HEADING, or with "
            "--column 1 if they have no headings. If all are names, put each on a line",
        )
    return _numbered(sheet, rows, start or 0, int(wanted) - 1)


def heading_of(rows: list[Record], wanted: str | None) -> int | None:
    """The index of the row that heads the names. One of several cells goes before one alone."""
    found = [n for n, row in enumerate(rows[:TITLE_LINES]) if _could_head(row, wanted)]
    found = [n for n in found if _is_wide(rows[n])] or [
        n for n in found if len(_uncommented(rows[:n])) <= _MOST_TITLE_ROWS
    ]
    if not found:
        return None
    first = found[0]  # which may be a title, as `Customers` is above `Name`
    return first + 1 if first + 1 in found and rows[first + 1].cells != rows[first].cells else first


def _could_head(row: Record, wanted: str | None) -> bool:
    cells = row.filled
    if len(cells) == 1 and words.is_comment(cells[0]):
        return False
    stated = len(cells) == 2 and cells[0].endswith(":") and not cells[1].endswith(":")  # To: Sales
    data = stated or Shape.EMAIL in map(words.shape_of, cells)
    return (wanted is not None or not data) and bool(candidates(row, wanted))


def _headed(sheet: Sheet, index: int, wanted: str | None) -> Layout:
    heading, title = sheet.rows[index], _uncommented(sheet.rows[:index])
    body = _table_rows(sheet, sheet.rows[index + 1 :])
    columns = chosen(sheet, heading, body, wanted)
    if body:
        _check_title(sheet, title, heading, body, columns[0])
        # A lone `Customers` could be the title of a table whose own heading is not understood.
        sure = (
            wanted is not None or _is_wide(heading) or words.plain(heading.filled[0]) == "recipient"
        )
        if not sure and (_is_wide(body[0]) or "," in body[0].filled[0]):
            _check_first_row(sheet, body, columns[0])
        _check_second_heading(sheet, heading, body)
    return Layout(sheet, title, heading, body, columns)


def _check_second_heading(sheet: Sheet, heading: Record, body: list[Record]) -> None:
    """Exports put each column's question or type under its heading."""
    first, *rest = body[:SAMPLE_ROWS]
    if list(map(words.folded, first.filled)) == list(map(words.folded, heading.filled)):
        return  # A heading that is only repeated is passed over.
    pairs = zip(heading.cells, first.cells, strict=False)
    echoes = [words.plain(own) in words.plain(cell) for own, cell in pairs if own and cell]
    if (
        _is_wide(first)
        and (all(echoes) or len(set(first.filled)) == 1)
        and stands_as_heading(first, rest)
    ):
        text = f"{words.quoted(', '.join(first.filled))} could be a second heading"
        raise sheet.error(first, f"{text}. Delete the row, or move it down if it is a recipient")


def _check_title(
    sheet: Sheet, title: list[Record], heading: Record, body: list[Record], place: int
) -> None:
    """Rows above the heading that are like those below it may be recipients, as after a sort."""
    first = body[0]
    alike = [
        row for row in title if shapes_of(row) == shapes_of(first) and row.filled[0][-1] != ":"
    ]
    touching = [row for n, row in enumerate(reversed(alike), 1) if row.number + n == heading.number]
    mailed = alike and Shape.EMAIL in shapes_of(first).values()
    if len(touching) == 1 and not _is_wide(first):  # one line is a title, unless it is like a name
        cells = [row.cell(place) for row in (*touching, heading, *body[:SAMPLE_ROWS])]
        in_order = len(cells) > 3 and cells == sorted(cells, key=str.casefold)
        one_word = " " not in cells[0] and not words.title_words(cells[0])
        touching = touching if in_order or (one_word and not words.is_heading(cells[0])) else []
    if mailed or touching:
        raise sheet.error(
            alike[0],
            f"{words.quoted(alike[0].cell(place))} lies above the heading in row {heading.number}, "
            "and could be a recipient. Move the heading to the top, or delete what is above it",
        )


def _numbered(sheet: Sheet, rows: list[Record], start: int, place: int) -> Layout:
    """`start` is the index of the first row that has several cells."""
    title, body = rows[:start], rows[start:]
    if all(place >= len(row.cells) for row in body):
        raise UsageError(f"{sheet.path} has no column {place + 1} for --column.")
    if body[0].cell(place) and (
        words.is_heading(body[0].cell(place)) or sum(map(words.is_heading, body[0].filled)) > 1
    ):
        return Layout(sheet, title, body[0], body[1:], (place,))
    if title and title[-1].cell(place) and title[-1].number + 1 == body[0].number:
        lone = title[-1].cell(place)
        if not (lone.endswith(":") or words.title_words(lone) or words.is_heading(lone)):
            raise _title_or_name(sheet, title[-1], lone)
    _check_first_row(sheet, body, place)
    return Layout(sheet, title, None, body, (place,))


def _one_column(sheet: Sheet, rows: list[Record]) -> Layout:
    title = rows[:1] if len(rows) > 1 and rows[0].filled[0].endswith(":") else []
    heading = rows[0] if rows and words.rank_of(rows[0].filled[0]) else None  # with --column 1
    body = rows[1:] if title or heading else rows
    if len(rows) == 1 and words.could_be_several(rows[0].filled[0]):
        line = words.quoted(rows[0].filled[0])
        raise sheet.error(
            rows[0],
            f"{line} could be several recipients. Put each on a line, or put the line "
            "'recipient' above it",
        )
    if len(body) > 1 and not (title or heading):
        _check_fields(sheet, body)
        _check_first_row(sheet, body, None)
    return Layout(sheet, title, heading, body, None)


def _check_fields(sheet: Sheet, body: list[Record]) -> None:
    """Lines of `key: value`, as in a vCard or in YAML, describe people and are not their names."""
    keys = {row.number: words.key_of(row.filled[0]) for row in body[:SAMPLE_ROWS]}
    fields = [row for row in body[:SAMPLE_ROWS] if keys[row.number]]
    if 2 * len(fields) > len(keys) and len({keys[row.number] for row in fields}) > 1:
        raise sheet.error(
            fields[0],
            f"{words.quoted(fields[0].filled[0])} is a field of a record, as in a vCard. Export "
            "the list as CSV. If these lines are names, put the line 'recipient' above them",
        )


def _check_first_row(sheet: Sheet, body: list[Record], place: int | None) -> None:
    """With no heading that is understood, it must be like the others to pass for a recipient."""
    first, *rest = body[:SAMPLE_ROWS]
    name, *names = (r.filled[0] if place is None else r.cell(place) for r in (first, *rest))
    if not rest:
        return
    own = {word for cell in first.filled for word in words.title_words(cell)}
    shared = {word for row in rest for cell in row.filled for word in words.title_words(cell)}
    worded = own - shared or words.is_heading(name)
    bold = first.bold and not any(row.bold for row in rest)
    apart = first.number + 1 < rest[0].number and is_unbroken(rest)
    if worded or stands_as_heading(first, rest) or bold or (apart and is_wordier(name, names)):
        raise _title_or_name(sheet, first, name)


def _title_or_name(sheet: Sheet, row: Record, name: str) -> UsageError:
    return sheet.error(
        row,
        f"{words.quoted(name)} could be a heading, a title or a recipient. Delete the row if it is "
        "no recipient. If it is one, put a row above it with 'recipient' over the names",
    )


def stands_as_heading(row: Record, others: list[Record]) -> bool:
    """Whether it has text in a column where the others all have addresses, say, or all numbers."""
    theirs = [shapes_of(each) for each in others]
    columns = (
        {each.get(n) for each in theirs} for n, s in shapes_of(row).items() if s is Shape.TEXT
    )
    return any(len(shapes) == 1 and not shapes & {Shape.TEXT, None} for shapes in columns)


def is_unbroken(rows: list[Record]) -> bool:
    """Whether no empty row lies among them."""
    return rows[-1].number - rows[0].number < len(rows)


def is_wordier(text: str, names: list[str]) -> bool:
    return len(text.split()) > max(len(name.split()) for name in names)


def shapes_of(row: Record) -> dict[int, Shape]:
    return {place: words.shape_of(cell) for place, cell in enumerate(row.cells) if cell}


def _is_wide(row: Record) -> bool:
    return len(row.filled) > 1


def _table_rows(sheet: Sheet, rows: list[Record]) -> list[Record]:
    """Less comments. In a table, `# ` may as well begin a cell, as in `# 1 Nails`."""
    kept = []
    for row in rows:
        if words.is_comment(cell := row.filled[0]):
            numbered = cell[2].isdecimal()
            if numbered != _is_wide(row):
                raise sheet.error(
                    row,
                    f"{words.quoted(', '.join(row.filled))} could be a comment or a recipient. "
                    "Delete the row, or the space after its #",
                )
            if not numbered:
                continue
        kept.append(row)
    return kept


def _uncommented(rows: list[Record]) -> list[Record]:
    return [row for row in rows if not words.is_comment(row.filled[0])]
