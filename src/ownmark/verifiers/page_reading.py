"""Read every page of a suspect for the ledger's documents. No copy's bits take part."""

import io
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from ownmark.media.brightness import Plane, reduced, shrunk
from ownmark.media.images import as_bytes
from ownmark.schemes.font import record
from ownmark.schemes.font.informed import Reading
from ownmark.schemes.font.scanning import Scan, scan
from ownmark.schemes.font.search import Library
from ownmark.verifiers.pages import Pages

READABLE_AREA = 100**2
"""In fewer pixels, finding no page says nothing."""

_POOLED_GLYPHS = 20_000  # These are enough to name ten copies that were mixed.
_ENOUGH_OF_ONE = 500
_SMALL_EM = 10
_PREVIEW_SIDE, _MOST_PREVIEWS = 520, 200


@dataclass(frozen=True)
class PictureFacts:
    area: int
    characters: int  # in all its text, ours or not
    illegible: bool


@dataclass(frozen=True)
class Seen:
    """What a suspect shows of the ledger's documents."""

    suspect: Pages  # without its pictures
    pages: list[list[Reading]]
    pictures: dict[int, PictureFacts]  # of those that were read


def look(library: Library, suspect: Pages) -> Seen:
    """Read one picture at a time, and keep only the scores and a few small previews."""
    pages: list[list[Reading]] = []
    facts: dict[int, PictureFacts] = {}
    previews = twins = 0
    for number, drawn in suspect.pictures:
        found, picture = _scan_closely(library, suspect, number, drawn)
        facts[number] = PictureFacts(picture.size, found.characters, found.illegible)
        own = sum(max(len(each.slots) * each.twinned for each in places) for places in found.pages)
        preview = b""
        if found.pages and (own or not pages) and previews < _MOST_PREVIEWS:
            preview, previews = _preview(picture), previews + 1
        for places in found.pages:
            pages.append([replace(each, picture=number, preview=preview) for each in places])
        if suspect.intact and (twins := twins + own) >= _ENOUGH_OF_ONE:
            break
    return Seen(replace(suspect, pictures=(), enlarged=None), pages, facts)


def trials(pages: list[list[Reading]]) -> dict[int, list[list[Reading]]]:
    """Return, by document, the groups of readings to score against each copy.

    They are each place that a page may be, the pages together, and those that show twins
    together. The last keeps pages of the source from drowning a few weak ones of a copy.
    """
    tried: dict[int, list[list[Reading]]] = defaultdict(list)
    together: dict[int, list[Reading]] = defaultdict(list)
    for places in pages:
        for reading in places:
            tried[reading.document].append([reading])
        for document, first in {each.document: each for each in reversed(places)}.items():
            together[document].append(first)
    for document, readings in together.items():
        twinned = [each for each in readings if each.twinned]
        for chosen in (readings, twinned) if len(twinned) < len(readings) else (readings,):
            tried[document] += [pool for pool in _pools(chosen) if len(pool) > 1]
    return tried


def _pools(readings: list[Reading]) -> Iterator[list[Reading]]:
    pool: list[Reading] = []
    for reading in readings:
        pool.append(reading)
        if sum(len(each.slots) for each in pool) >= _POOLED_GLYPHS:
            yield pool
            pool = []
    yield pool


def _scan_closely(
    library: Library, suspect: Pages, number: int, drawn: Plane
) -> tuple[Scan, Plane]:
    """Draw a page again with more pixels, if its text was too small the first time."""
    found = scan(library, drawn)
    small = any(np.median(record.ems_of(each[0].matrices)) < _SMALL_EM for each in found.pages)
    wanted = small or found.illegible or drawn.size < READABLE_AREA
    if wanted and suspect.enlarged and (larger := suspect.enlarged(number)) is not None:
        again = scan(library, larger)
        if again.pages or not found.pages:
            return again, larger
    return found, drawn


def _preview(picture: Plane) -> bytes:
    size, file = (picture.shape[1], picture.shape[0]), io.BytesIO()
    small = shrunk(picture, reduced(size, max(max(size) / _PREVIEW_SIDE, 1)))
    Image.fromarray(as_bytes(small)).save(file, "JPEG", quality=85)
    return file.getvalue()
