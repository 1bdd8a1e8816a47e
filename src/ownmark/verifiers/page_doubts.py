"""Say, for each page of a suspect, why finding nobody in it would say nothing."""

from collections import defaultdict
from collections.abc import Sequence
from math import log2

from ownmark.schemes.font.informed import Reading
from ownmark.schemes.font.preparing import MIN_GLYPHS
from ownmark.significance import Rule
from ownmark.verifiers.page_reading import READABLE_AREA, PictureFacts, Seen

ILLEGIBLE = "It shows text that is too small or too unclear for a copy to be named."

_ROOM = 1.25  # A reading clears a suspect only if it is worth this many accusations.
_CLEAR_WORTH = 0.7  # the bits in each glyph of a sharp picture


def page_doubts(seen: Seen, rule: Rule) -> dict[int, str]:
    """Return them by the picture's number, for those that were read."""
    found: dict[int, list[Reading]] = defaultdict(list)
    for places in seen.pages:
        found[places[0].picture].append(places[0])
    needed = _ROOM * log2(rule.candidates / rule.alpha)
    characters = sum(each.characters for each in seen.pictures.values())
    doubts = {n: _doubt(found[n], each, needed, characters) for n, each in seen.pictures.items()}
    return {number: doubt for number, doubt in doubts.items() if doubt}


def _doubt(
    found: Sequence[Reading], facts: PictureFacts, needed: float, characters: int
) -> str | None:
    if not found and facts.area < READABLE_AREA:
        return "It is too small to read. A page is found from about 100x100 pixels of text."
    glyphs, worth = sum(len(each.slots) for each in found), sum(each.worth for each in found)
    twinned = any(each.twinned for each in found)
    # A title page or a shared heading has few glyphs, but a sharp one shows that none is a twin.
    plain = not twinned and worth > _CLEAR_WORTH * glyphs and characters >= glyphs + MIN_GLYPHS
    if found and worth < needed and not plain:
        return f"Its {glyphs} marked glyphs are too few or too unclear to name a recipient."
    if twinned:
        return "It shows twin fonts, but too little of any one copy's mark to name a recipient."
    return ILLEGIBLE if facts.illegible else None
