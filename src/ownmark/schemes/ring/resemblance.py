"""Whether a suspect is a shrunken version of a source. It is never evidence against anybody.

It only tells a picture that is unrelated from one that is ours but too small to read.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ownmark.media.brightness import Grey, Picture, Plane, reduced, shrunk, whole
from ownmark.schemes.ring.likeness import Thumbnail, detail_of

READABLE_SCALE = 0.55
"""A copy that is smaller than this, against its pattern, is often not named once compressed."""

ZOOMS = (1.0, 0.8)  # of a source, whose edges may have been cropped away
CELLS = 16

_SIDE, _FINE_CELLS = 128, 32
_FINE_ZOOMS = [0.96**n for n in range(12)]
_ALIKE = 0.5
_FLAT = 3  # grey levels


@dataclass(frozen=True)
class Outline:
    """A suspect in small, without any flat border."""

    cells: Plane
    side: float  # the shorter of what remains, in the suspect's pixels

    @classmethod
    def of(cls, picture: Picture) -> "Outline":
        factor = max(min(picture.size) / _SIDE, max(picture.size) / _SIDE / 8, 1)
        cells = np.nan_to_num(picture.brightness(whole(picture), reduced(picture.size, factor)))
        rows, columns = (np.flatnonzero(np.ptp(cells, axis) > _FLAT) for axis in (1, 0))
        if len(rows) and len(columns):
            cells = cells[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return cls(cells, min(cells.shape) * factor)

    def descriptors(self, count: int = CELLS) -> Plane:
        """Return one for each right angle and mirroring."""
        square = _described(self.cells, 1, count)
        turns = [np.rot90(each, n) for each in (square, square.T) for n in range(4)]
        return np.asarray(np.reshape(turns, (len(turns), -1)), np.float32)

    def scale_against(self, source: Thumbnail) -> float | None:
        """Return its size over that of the source's pattern, or None if it shows something else."""
        theirs = self.descriptors(_FINE_CELLS).reshape(-1, _FINE_CELLS, _FINE_CELLS)

        def fit(zoom: float) -> float:
            factor = min(source.cells.shape) * zoom / _FINE_CELLS
            ours = _damped(shrunk(source.cells, reduced(Grey(source.cells).size, factor)))
            fits = (cv2.matchTemplate(ours, each, cv2.TM_CCORR_NORMED) for each in theirs)
            return max(float(np.abs(each).max()) for each in fits)

        best, zoom = max((fit(each), each) for each in _FINE_ZOOMS)
        return self.side / (pattern_side(source) * zoom) if best > _ALIKE else None


def pattern_side(source: Thumbnail) -> int:
    """Return its shorter side, in the pattern's pixels."""
    return int(min(source.cells.shape) * source.shrink)


def descriptors_of(source: Thumbnail) -> NDArray[np.int8]:
    """Return one for each zoom. A length of 1 is stored as 255."""
    described = np.array([_described(source.cells, zoom, CELLS).ravel() for zoom in ZOOMS])
    return np.asarray(np.rint(255 * described).clip(-127, 127), np.int8)


def _described(cells: Plane, zoom: float, count: int) -> Plane:
    """Return the detail of the middle square, with a length of 1."""
    side = max(round(min(cells.shape) * zoom), 1)
    top, left = ((each - side) // 2 for each in cells.shape)
    damped = _damped(shrunk(cells[top : top + side, left : left + side], (count, count)))
    return np.asarray(damped / (np.linalg.norm(damped) + 1e-3), np.float32)


def _damped(cells: Plane) -> Plane:
    """Return the detail, with strong edges damped so that no few of them decide."""
    detail = detail_of(cells)
    return np.asarray(np.tanh(detail / (np.abs(detail).mean() + 0.1)), np.float32)
