"""Who gets a copy: names, and files that list them."""

import csv
import io
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from ownmark.errors import UsageError

PUBLIC = "public"
MAX_NAME_LENGTH = 200
MAX_LIST_BYTES = 64 << 20
_HEADINGS = ("recipient", "recipients", "to", "name", "names")


def tidy(name: str, what: str = "recipient") -> str:
    """One spelling for names that look the same."""
    name = unicodedata.normalize("NFC", name).strip()
    unprintable = any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name)
    if unprintable or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise UsageError(
            f"{name[:60]!r} is no {what}: use 1 to {MAX_NAME_LENGTH} characters on one line."
        )
    return name


def resolve(to: str | Iterable[str] | None) -> list[str]:
    """Each recipient once, in order. An item @FILE stands for the names in that file."""
    items = [PUBLIC] if to is None else [to] if isinstance(to, str) else list(map(str, to))
    lists = (_read(Path(item[1:]).expanduser()) if item[:1] == "@" else [item] for item in items)
    names = list(dict.fromkeys(tidy(name) for listed in lists for name in listed))
    if not names:
        raise UsageError("The list of recipients is empty.")
    return names


def _read(path: Path) -> list[str]:
    try:
        if path.stat().st_size > MAX_LIST_BYTES:
            raise UsageError(f"{path} is past the limit of {MAX_LIST_BYTES >> 20} MiB for a list.")
        text = path.read_text("utf-8-sig")
        if path.suffix.lower() in (".csv", ".tsv"):
            rows = _table(text)
        else:
            rows = [[line.strip()] for line in text.splitlines()]
    except OSError as error:
        raise UsageError(f"The list {path} cannot be read: {error.strerror}.") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise UsageError(f"{path} is not UTF-8 text. Save the list as CSV UTF-8.") from error

    rows = [row for row in rows if any(row)]
    # The names stand under a heading, which a title may precede.
    for heading in _HEADINGS:
        for start, row in enumerate(rows[:5], 1):
            if heading in (cells := [cell.casefold() for cell in row]):
                column = cells.index(heading)
                return [r[column] for r in rows[start:] if len(r) > column and r[column]]
    if len({column for row in rows for column, cell in enumerate(row) if cell}) > 1:
        raise UsageError(f"{path} has several columns. Head the one to use 'recipient'.")
    return [cell for row in rows for cell in row if cell]


def _table(text: str) -> list[list[str]]:
    def parsed(delimiter: str) -> list[list[str]]:
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in rows]

    def fit(rows: list[list[str]]) -> tuple[int, int]:
        """The heading's row shows the delimiter. If it is one cell, a comma is part of a name."""
        headed = (len(row) for row in rows[:9] if set(_HEADINGS) & set(map(str.casefold, row)))
        columns, split = max(headed, default=0), sum(len(row) > 1 for row in rows)
        return columns, -split if columns == 1 else split

    return max(map(parsed, ",;\t"), key=fit)
