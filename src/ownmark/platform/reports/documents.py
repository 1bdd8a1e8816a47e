"""The reports on a document. Only the owner's shows the page or the suspect."""

import base64
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ownmark.media.pdf.master import Master
from ownmark.media.pdf.rendering import pages_of
from ownmark.platform.reports import inline, page
from ownmark.schemes.font import record
from ownmark.schemes.font.bits import Code
from ownmark.schemes.font.informed import Reading
from ownmark.schemes.font.preparing import Marks
from ownmark.verifiers.documents import Examination, Hit
from ownmark.verifiers.findings import Finding
from ownmark.verifiers.shelf import Shelf

_DPI, _MARGIN = 110, 14
_SURE = 2.2  # log odds: nine to one
_GRADES = (
    ("agrees", "#1668c7", 0.42),
    ("leans towards it", "#1668c7", 0.16),
    ("leans against it", "#e8710a", 0.25),
    ("disagrees", "#e8710a", 0.6),
)


def render(
    finding: Finding, shelf: Shelf, examination: Examination, private: bool, figures: dict[str, Any]
) -> str:
    """Each match gets a section, with its own page against its own copy.

    `figures` has the parts of the same suspect that hold a picture's copy.
    """
    hits = {hit.draw.copy_id: hit for hit in reversed(examination.hits)}
    sections = [
        {
            "match": match,
            "agreeing": int((hit.signs * hit.scores > 0).sum()),
            "shown": _shown(shelf, hit.held, hit) if private and hit.held else None,
        }
        for match in {each.copy: each for each in reversed(finding.matches)}.values()
        if (hit := hits.get(match.copy))
    ][::-1]
    found = examination.readings
    return page(
        "document",
        finding,
        shelf.ledger,
        copies=examination.copies,
        documents=len(shelf.records),
        sections=sections,
        unmatched=_shown(shelf, found, None) if private and found and not sections else None,
        private=private,
        figures=figures if private else {},
        has_page=bool(found),
    )


def _shown(shelf: Shelf, readings: Sequence[Reading], hit: Hit | None) -> dict[str, Any]:
    reading = readings[0]
    packed = shelf.master(reading.document)
    content = record.unpacked(Marks, packed).plain or record.unpacked(Master, packed).pdf
    with pages_of(content, "The original") as pages:
        picture, scale = pages.picture(reading.page, _DPI)
    size = np.array(picture.shape[::-1]) / scale
    quads = _quads(shelf, reading)
    corners = quads.reshape(-1, 2)
    low, high = corners.min(0) - _MARGIN, corners.max(0) + _MARGIN
    return {
        "number": reading.page + 1,
        "page": inline(picture),
        "size": size.round(2).tolist(),
        "outline": _path(cv2.convexHull(corners.astype(np.float32)).reshape(1, -1, 2)),
        "close_up": " ".join(f"{v:.1f}" for v in (*low, *(high - low))),
        "suspect": base64.b64encode(reading.preview).decode(),
        "grades": _graded(shelf, hit, reading, quads) if hit else [],
    }


def _quads(shelf: Shelf, reading: Reading) -> NDArray[np.float64]:
    """(glyphs, 4, 2), on the page."""
    layout = shelf.library.layout(reading.document)
    shapes = shelf.library.indexes[reading.document].shapes[reading.glyphs]
    (left, top), (right, bottom) = np.moveaxis(record.boxes_of(layout.windows[shapes]), 0, 2)
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    matrices = layout.matrices[reading.glyphs]
    return np.stack([record.on_page(np.stack(each, 1), matrices) for each in corners], 1)


def _graded(
    shelf: Shelf, hit: Hit, reading: Reading, quads: NDArray[np.float64]
) -> list[dict[str, Any]]:
    signs = Code(reading.slots).signs(hit.draw.key(shelf.key), hit.draw.patterns)
    grades = np.digitize(-signs * reading.scores, [-_SURE, 0, _SURE])
    return [
        {"name": name, "colour": colour, "opacity": opacity, "count": len(own), "path": _path(own)}
        for grade, (name, colour, opacity) in enumerate(_GRADES)
        for own in [quads[grades == grade]]
    ]


def _path(polygons: NDArray[Any]) -> str:
    one = "M" + "%.1f %.1f " * polygons.shape[1] + "z"
    return str(one * len(polygons) % tuple(polygons.ravel().tolist()))
