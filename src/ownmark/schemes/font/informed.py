"""The informed reader: score each glyph of a page that is laid over the picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from ownmark.media.brightness import Size
from ownmark.schemes.font import fitting, record
from ownmark.schemes.font.bits import NO_BIT, Slots
from ownmark.schemes.font.placing import Placement
from ownmark.schemes.font.search import Library, Rows
from ownmark.schemes.font.views import View

Scores = NDArray[np.float64]

_MISREAD = 0.002  # the chance that a glyph is not what the fit takes it for
_LEAST_GLYPHS = 8
_STRETCH, _STRETCH_ODDS = 31, 30  # glyphs in a row, and the log odds that show them to be twins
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
    worth: float  # the bits that they would tell, were this a copy
    twinned: bool  # whether its glyphs are twins at all, rather than the source's
    size: Size  # of the picture
    matrices: NDArray[np.float32]  # from each glyph's em to the picture
    characters: int  # how many of the picture's characters are this page's
    picture: int = 0  # which of the suspect's pages that is
    preview: bytes = b""  # the picture as a small JPEG, if one was kept


def summed(readings: Sequence[Reading]) -> tuple[Slots, Scores]:
    """A bit counts once, however often it is seen."""
    slots, rows = np.unique(np.concatenate([r.slots for r in readings]), return_inverse=True)
    total = np.bincount(rows, np.concatenate([each.scores for each in readings]))
    return slots, total.clip(np.log(_MISREAD), -np.log(_MISREAD))


def read_places(library: Library, view: View, rivals: list[Placement]) -> list[Reading]:
    """Read one page of the picture at every place where the same text stands."""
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
    twin, variance = measured.twin[marked], measured.variance[marked]
    scores, worth, twinned = _scored(twin, variance, shapes[rows])
    if not twinned and (copied := _stretches_of_twins(twin, variance)).any():
        own_scores = _scored(twin[copied], variance[copied], shapes[rows[copied]])
        if own_scores[2]:
            rows, (scores, worth, twinned) = rows[copied], own_scores
    glyphs, matrices = placement.glyphs[rows], placement.matrices[rows].astype(np.float32)

    size = view.brightness.shape[1], view.brightness.shape[0]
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
        characters = round(len(placement.cuts) * len(kept) / len(rows))
        seen = scores[kept], float(worth[kept].sum()), twinned, size, matrices[kept], characters
        readings += [Reading(document, number, there, slots, *seen)] * (len(kept) >= _LEAST_GLYPHS)
    return readings


def _stretches_of_twins(twin: Scores, variance: Scores) -> NDArray[np.bool_]:
    """Return which glyphs lie in a run of twins, on a page that is mostly the source's.

    Scored with the others, a few lines of a copy would be lost in their noise.
    """
    spread = variance * max(np.median(twin**2 / variance) / 0.455, 1) + 0.04
    plain, either = (-0.5 * (np.abs(twin) - size) ** 2 / spread for size in (0, 1))
    odds = np.logaddexp(either - np.log(2), -5) - np.logaddexp(plain, -5)
    sure = uniform_filter1d(odds, _STRETCH, mode="constant") * _STRETCH > _STRETCH_ODDS
    return np.asarray(maximum_filter1d(sure, _STRETCH // 2))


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
