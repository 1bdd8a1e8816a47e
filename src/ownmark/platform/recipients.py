"""Who gets a copy."""

import unicodedata
from collections.abc import Iterable

from ownmark.errors import UsageError
from ownmark.media.sources import File
from ownmark.platform import lists

PUBLIC = "public"
MAX_NAME_LENGTH = 200


def tidy(name: str, what: str = "recipient") -> str:
    """One spelling for names that look the same."""
    name = unicodedata.normalize("NFC", name).strip()
    unprintable = any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name)
    if unprintable or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise UsageError(
            f"{name[:60]!r} is no {what}: use 1 to {MAX_NAME_LENGTH} characters on one line."
        )
    return name


def resolve(to: str | Iterable[str] | None, column: str | int | None = None) -> list[str]:
    """Each recipient once, in order. An item @FILE stands for the names in that file."""
    items = [PUBLIC] if to is None else [to] if isinstance(to, str) else list(map(str, to))
    if column is not None and not any(item.startswith("@") for item in items):
        raise UsageError("--column is for a list of recipients. Add --to @FILE.")
    found = (lists.read(File.of(i[1:]).path, column) if i[:1] == "@" else [i] for i in items)
    names = list(dict.fromkeys(tidy(name) for listed in found for name in listed))
    if not names:
        raise UsageError("The list of recipients is empty.")
    return names
