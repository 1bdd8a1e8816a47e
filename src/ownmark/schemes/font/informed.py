"""The informed reader: find the page, lay it over the picture, and score each glyph."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product

import numpy as np
from numpy.typing import NDArray

from ownmark.media.brightness import Plane, Size, reduced, shrunk
from ownmark.media.images import as_bytes
from ownmark.schemes.font import fitting, record
from ownmark.schemes.font.bits import NO_BIT, Slots
from ownmark.schemes.font.placing import Placement, placements
from ownmark.schemes.font.search import Library, Rows
from ownmark.schemes.font.views import View, views

Scores = NDArray[np.float64]

_MISREAD = 0.002  # the chance that a glyph is not what the fit takes it for
_LEAST_GLYPHS, _PREVIEW_SIDE = 8, 520
_NOISES = np.array(list(product([0, 0.6, 0.8, 1], np.geomspace(0.4, 25, 13), [0.01, 0.04, 0.12])))
"""How large d is in this picture; and its variance, as a factor and a floor."""


@dataclass(frozen=True)
class Reading:
    """The marked glyphs of one page."""

    document: int
    page: int
    glyphs: Rows  # counted within the document
    slots: Slots
    scores: Scores  # the log odds that each one's bit is 1
    worth: Scores  # the bits that each would tell, were this a copy
    twinned: bool  # whether its glyphs are twins at all, rather than the source's
    size: Size  # of the picture
    preview: NDArray[np.uint8]
    matrices: NDArray[np.float64]  # from each glyph's em to the picture
    picture: int = 0  # which of the suspect's pages that is


def read(library: Library, brightness: Plane, ways: int | None = None) -> list[list[Reading]]:
    """For each page in the picture, its reading at every place where the same text stands.

    `ways` limits the guesses at its orientation and the size of its text.
    """
    for number, window in enumerate(islice(views(brightness), ways)):
        likely = number == 0 or window.whole is window or any(placements(library, window))
        found = list(placements(library, window.whole)) if likely else []
        if readings := [each for rivals in found if (each := _places(library, window, rivals))]:
            return readings
    return []


def summed(readings: Sequence[Reading]) -> tuple[Slots, Scores]:
    """A bit counts once, however often it is seen."""
    slots, rows = np.unique(np.concatenate([r.slots for r in readings]), return_inverse=True)
    total = np.bincount(rows, np.concatenate([each.scores for each in readings]))
    return slots, total.clip(np.log(_MISREAD), -np.log(_MISREAD))


def _places(library: Library, view: View, rivals: list[Placement]) -> list[Reading]:
    readings: list[Reading] = []
    for placement in rivals:
        if not any(_covers(library, each, placement) for each in readings):
            readings += _readings(library, view, placement)
    return readings


def _covers(library: Library, reading: Reading, placement: Placement) -> bool:
    """Whether it has nearly all that the placement puts in the picture, in the same places."""
    own = placement.glyphs - library.starts[placement.document]
    origins, size = placement.matrices[:, 2], reading.size
    _, here, there = np.intersect1d(own, reading.glyphs, return_indices=True)
    apart = np.linalg.norm(origins[here] - reading.matrices[there, 2], axis=1)
    same = (apart < 0.2 * record.ems_of(reading.matrices[there])).sum()
    inside = ((origins >= 0) & (origins < size)).all(1).sum()
    return bool(reading.document == placement.document and same >= 0.9 * inside)


def _readings(library: Library, view: View, placement: Placement) -> list[Reading]:
    own = placement.glyphs - library.starts[placement.document]
    layout = library.layout(placement.document)
    shapes = library.indexes[placement.document].shapes[own]
    measured = fitting.measure(view.brightness, layout, shapes, placement.matrices)
    marked = layout.slots[own[measured.rows]] != NO_BIT
    rows = measured.rows[marked]
    if len(rows) < _LEAST_GLYPHS:
        return []
    glyphs = placement.glyphs[rows]
    scores, worth, twinned = _scored(measured.twin[marked], measured.variance[marked], shapes[rows])

    size = view.brightness.shape[1], view.brightness.shape[0]
    preview = as_bytes(shrunk(view.brightness, reduced(size, max(max(size) / _PREVIEW_SIDE, 1))))
    readings = []
    for shift in (0, *library.repeats(glyphs)):
        same = library.shapes.take(glyphs + shift, mode="clip") == library.shapes[glyphs]
        middle = int(np.clip(np.median(glyphs[same]) + shift, 0, len(library.shapes) - 1))
        page, document = library.page_around(middle), library.document_of(middle)
        kept = np.flatnonzero(same & (glyphs + shift >= page.start) & (glyphs + shift < page.stop))
        there = glyphs[kept] + shift - library.starts[document]
        slots = library.layout(document).slots[there]
        kept, there, slots = (each[slots != NO_BIT] for each in (kept, there, slots))
        pages = library.indexes[document].pages
        number = int(np.searchsorted(pages, middle - library.starts[document], "right")) - 1
        seen = scores[kept], worth[kept], twinned, size, preview, placement.matrices[rows[kept]]
        readings += [Reading(document, number, there, slots, *seen)] * (len(kept) >= _LEAST_GLYPHS)
    return readings


def _scored(twin: Scores, variance: Scores, shapes: Rows) -> tuple[Scores, Scores, bool]:
    """Noise is never quite white, so its real size is fitted, with d as -1 or 1 by chance."""
    twin, kinds = twin.clip(-4, 4), np.unique(shapes, return_inverse=True)[1]
    sizes, factors, floors = _NOISES.T[..., None]
    sample = slice(None, None, len(twin) // 600 + 1)
    for _ in range(2):
        spreads = factors * variance[sample] + floors
        ways = [-0.5 * (twin[sample] - sign * sizes) ** 2 / spreads for sign in (-1, 1)]
        fits = np.logaddexp(np.logaddexp(*ways) - 0.5 * np.log(spreads), np.log(_MISREAD)).sum(1)
        best = fits.argmax()
        size, spread = sizes[best], factors[best] * variance + floors[best]
        # A renderer or a printer leans each shape its own way.
        errors = twin - size * np.tanh(size * twin / spread)
        weights = 1 / (spread + size**2 * np.minimum(spread, 1))
        twin = (
            twin
            - (np.bincount(kinds, weights * errors) / (np.bincount(kinds, weights) + 15))[kinds]
        )
    odds = 2 * (size or 1) * twin / spread
    scores = np.sign(odds) * -np.logaddexp(-np.abs(odds), np.log(_MISREAD)).clip(max=0)
    worth = 1 - np.exp(-0.6 / spread)  # near the capacity of a sign in Gaussian noise
    return scores, worth, bool(fits[best] > fits[sizes[:, 0] == 0].max() + 4)
