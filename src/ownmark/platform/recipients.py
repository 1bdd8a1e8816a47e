"""Who gets a copy."""

import unicodedata
from collections.abc import Iterable

from ownmark.errors import UsageError
from ownmark.media.sources import File
from ownmark.platform import lists
from ownmark.platform.lists import Entry, words

PUBLIC = "public"
MAX_NAME_LENGTH = 200

# Cyrillic and Greek letters that pass for Latin ones in either case, then dashes and quotes.
_LOOK_ALIKES = str.maketrans(
    "авекмнорстухіјѕ" "αβεζηικμνορτυχ" "‐‒–—−‘’ʼ`“”",  # noqa: RUF001
    "abekmhopctyxijs" "abezhikmnoptyx" "-----''''\"\"",
)  # fmt: skip


def tidy(name: str, what: str = "recipient") -> str:
    """One spelling for names that look the same."""
    name = unicodedata.normalize("NFC", name).strip()
    unprintable = any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name)
    if unprintable or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise UsageError(
            f"{name[:60]!r} is no {what}: use 1 to {MAX_NAME_LENGTH} characters on one line."
        )
    return name


def one_recipient(name: str) -> str:
    """The tidy name that a new copy is made for."""
    if words.has_several_addresses(name := tidy(name)):
        raise UsageError(f"{name!r} has the addresses of several recipients. Give each separately.")
    return name


def resolve(to: str | Iterable[str] | None, column: str | int | None = None) -> list[str]:
    """Each recipient once, in order. An item @FILE stands for the names in that file."""
    items = [PUBLIC] if to is None else [to] if isinstance(to, str) else list(map(str, to))
    if column is not None and not any(item.startswith("@") for item in items):
        raise UsageError("--column is for a list of recipients. Add --to @FILE.")
    people: dict[str, list[Entry]] = {}  # by appearance, the first entry of each list
    for item in items:
        listed = lists.read(File.of(item[1:]).path, column) if item[:1] == "@" else [Entry(item)]
        for entry in map(_tidied, listed):
            earlier = people.setdefault(_appearance(entry.name), [])
            for other in earlier:
                _check_same_person(other, entry)
            if all(other.source != entry.source for other in earlier):
                earlier.append(entry)
    if not people:
        raise UsageError("The list of recipients is empty.")
    return [entries[0].name for entries in people.values()]


def _tidied(entry: Entry) -> Entry:
    try:
        name = one_recipient(entry.name)
    except UsageError as error:
        raise UsageError(f"In {entry.where}, {error}") from None
    if not _appearance(name):
        raise UsageError(f"In {entry.where}, the name {name!a} is invisible. Type it again.")
    return entry._replace(name=name)


def _check_same_person(one: Entry, other: Entry) -> None:
    """A name comes twice only for one person. Two who shared a copy could not be told apart."""
    if one.name != other.name:
        show = repr if one.name.casefold() == other.name.casefold() else ascii
        raise UsageError(
            f"{show(one.name)} in {one.where} and {show(other.name)} in {other.where} look alike. "
            "Spell them the same if they are one recipient, and clearly apart if they are two."
        )
    if one.source == other.source:
        told = [[cell.casefold() for cell in each.details] for each in (one, other)]
        two = told[0] != told[1] or one.addresses != other.addresses
    else:  # they have only e-mail addresses to compare
        two = bool(one.addresses and other.addresses) and not one.addresses & other.addresses
    if two:
        first, second = (
            ", ".join(dict.fromkeys((*each.details, *sorted(each.addresses))))[:200] or "alone"
            for each in (one, other)
        )
        raise UsageError(
            f"{one.name!r} is in {one.where} ({first}) and in {other.where} ({second}), and they "
            "would share one copy. Make the names differ if they are two people, and delete one "
            "row if they are one. Or choose a --column that tells them apart."
        )


def _appearance(name: str) -> str:
    """The same for names that differ only in case, spacing, invisible marks or twin letters."""
    text = unicodedata.normalize("NFKC", name).casefold()
    if not text.isascii():
        text = "".join(letter for letter in text if unicodedata.category(letter) != "Cf")
    return " ".join(text.translate(_LOOK_ALIKES).split())
