"""The paper's reader: cut a whole page into characters, and decode each one with no original."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ownmark.media.brightness import Plane
from ownmark.schemes.font import bits, cutting
from ownmark.schemes.font.bits import LINE, Slots
from ownmark.schemes.font.deformation import EM, SIDE
from ownmark.schemes.font.views import View, views
from ownmark.schemes.font.weights import Network

LINE_SHIFTS = (0, -1, 1, -2, 2)
"""A header that is missed, or a rule taken for text, moves the count of lines."""

TURNS = 4
"""The most ways up that one picture is read."""

_MOST_ODDS, _BATCH = 4, 256
_LEAST_EM, _MOST_BEND = 12, 0.15
_MISCUT = 0.004  # the chance at each glyph that the count of its line goes wrong


@dataclass(frozen=True)
class Page:
    """The characters of one picture, in no order."""

    cells: Plane
    slots: Slots
    centres: NDArray[np.float64]  # in the picture
    across: NDArray[np.float64]  # the direction of its lines there
    fault: str | None  # why a copy that looked like this could be missed

    def odds(self, decoder: Network) -> NDArray[np.float64]:
        """The log odds that each one's bit is 1."""
        batches = (self.cells[at : at + _BATCH] for at in range(0, len(self.cells), _BATCH))
        return np.concatenate([decoder(batch)[:, 0] for batch in batches], dtype=np.float64)

    def scores(self, decoder: Network) -> NDArray[np.float64]:
        """Less, the likelier that a glyph before it in its line was miscut."""
        trust = (1 - _MISCUT) ** (self.slots % LINE)
        return np.asarray(np.tanh(self.odds(decoder).clip(-_MOST_ODDS, _MOST_ODDS) / 2) * trust)


def cut(brightness: Plane) -> Iterator[Page]:
    """Each way up that looks right, the likeliest first. Chinese looks much the same inverted."""
    tried = list(islice(views(brightness), TURNS))
    merits = [float(np.mean(each.cuts.sureness**4)) for each in tried]
    for view, merit in zip(tried, merits, strict=True):
        if merit > 0.75 * max(merits) and len((view := _levelled(view.whole)).cuts) > 1:
            yield _page(view)


def _page(view: View) -> Page:
    cuts = view.cuts
    near = KDTree(cuts.centres).query(cuts.centres, min(9, len(cuts)))[1]
    ems, em = np.median(cuts.ems[near], 1), min(view.em, EM)
    factor = em / cutting.EM
    cells = framed(view.picture(em), (cuts.centres + 0.5) * factor - 0.5, ems * factor)
    spans = cuts.centres[:, :1] + cuts.sizes[:, :1] * (-0.5, 0.5)
    slots, angle = bits.slots_of(spans, cuts.baselines, ems), np.radians(view.degrees)
    centres, across = view.in_picture(cuts.centres), np.r_[np.cos(angle), np.sin(angle)]
    return Page(cells, slots, centres, across, _fault(view, slots, centres))


def _fault(view: View, slots: Slots, centres: NDArray[np.float64]) -> str | None:
    if view.em < _LEAST_EM:
        return "its text is too small"
    margins = np.minimum(centres, view.brightness.shape[::-1] - centres)
    if (margins.min(1) < 1.5 * view.em).sum() >= 8:
        return "its text runs up to the edge"
    lines = np.unique(slots // LINE, return_inverse=True)[1]
    levels = np.bincount(lines, view.cuts.baselines) / np.bincount(lines)
    if np.median(np.abs(view.cuts.baselines - levels[lines])) > _MOST_BEND * cutting.EM:
        return "its lines are not straight"
    return None


def framed(brightness: Plane, centres: NDArray[np.floating], ems: NDArray[np.floating]) -> Plane:
    """(n, 1, SIDE, SIDE): each glyph as the decoder takes it."""
    em = float(np.median(ems))
    ink = cutting.ink_of(brightness, em)
    if em > 1.15 * EM:
        ink = np.asarray(cv2.GaussianBlur(ink, (0, 0), 0.4 * np.sqrt((em / EM) ** 2 - 1)))
    return cutting.cells(ink, centres, ems * SIDE / EM, SIDE)[:, None]


def _levelled(view: View) -> View:
    """With level baselines, to a twentieth of a degree, and at the size that the cutter likes."""
    cuts, angles = view.cuts, np.arange(-50, 51) / 20
    if len(cuts) < 2:
        return view
    heights = cuts.baselines - np.tan(np.radians(angles))[:, None] * cuts.centres[:, 0]
    gaps = np.diff(np.sort(heights, axis=1), axis=1) / cutting.EM
    best = float(angles[np.minimum(gaps, 0.2).sum(1).argmin()])
    turn, off = best * (abs(best) > 0.11), float(np.median(cuts.ems)) / cutting.EM
    if not turn and abs(off - 1) < 0.04:
        return view
    return replace(view, degrees=view.degrees + turn, em=view.em * off)
