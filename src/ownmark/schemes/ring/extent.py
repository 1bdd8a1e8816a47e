"""Where in a suspect the marked picture lies, and how much of the suspect it makes up."""

from dataclasses import dataclass
from math import prod, sqrt
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ownmark.media.brightness import Grey, Picture, Plane, Size, reduced, shrunk, whole
from ownmark.media.images import Pixels, as_bytes
from ownmark.schemes.ring.likeness import Thumbnail, detail_of
from ownmark.schemes.ring.reading import Reading

_SIDE = 768
_MOST_READ = 20_000_000  # pixels of a scene, which is on disk
_KNOTS = 32  # along each side
_NEAR = (11, 11)
_SAME, _OTHER = 0.6, 0.3  # correlations
_BLANK, _PLAIN, _BUSY = 0.2, 1.0, 2.5  # contrasts, in grey levels
_WHOLLY = 0.8
_LEAST_COMPARED = 400  # cells


class Extent(NamedTuple):
    region: tuple[int, int, int, int]  # left, top, right and bottom, in the suspect's pixels
    share: float  # of the suspect, apart from its blank margins
    agreeing: float  # the share of the source's frame that shows the source


@dataclass(frozen=True)
class Overview:
    """A whole suspect in small, and where a reading places each part of it."""

    size: Size  # of the suspect
    pixels: Pixels
    knots: Plane  # (rows, columns, 2): evenly spread points, in the reading's rectified frame
    density: float  # the pattern's pixels to one of `pixels`

    @classmethod
    def of(cls, picture: Picture, reading: Reading) -> "Overview | None":
        """Return None for a scene that is too large to go through for this alone."""
        if not isinstance(picture, Grey) and prod(picture.size) > _MOST_READ:
            return None
        size = reduced(picture.size, max(max(picture.size) / _SIDE, 1))
        shares = (np.mgrid[:_KNOTS, :_KNOTS].reshape(2, -1)[::-1].T + 0.5) / _KNOTS
        in_view = (shares * picture.size - reading.view.window[:2]) / reading.view.factor - 0.5
        # A bent warp holds only where it was fitted. Past the view, it is continued in a line.
        within = in_view.clip(0, Grey(reading.view.brightness).size)
        knots = reading.in_rectified(within) + (in_view - within) @ reading.alignment.linear
        return cls(
            picture.size,
            as_bytes(picture.brightness(whole(picture), size)),
            knots.reshape(_KNOTS, _KNOTS, 2).astype(np.float32),
            picture.size[0] / size[0] / sqrt(abs(np.linalg.det(reading.done))),
        )

    def extent(self, thumbnail: Thumbnail, corner: tuple[int, int]) -> Extent | None:
        """Lay the source over the suspect, and see where the two agree.

        `corner` is where the rectified frame starts in the thumbnail. Return None if too little
        of it can be compared.
        """
        seen, source, covered = self._overlaid(thumbnail, corner)
        seen, source = detail_of(seen), detail_of(source)
        contrast, expected = (np.sqrt(_nearby(each * each).clip(0)) for each in (seen, source))
        agreement = np.abs(_nearby(seen * source)) / (contrast * expected + 1e-6)
        same = covered & (agreement > _SAME) & (expected > _PLAIN)
        other = covered & (agreement < _OTHER) & (np.maximum(contrast, expected) > _BUSY)
        if same.sum() + other.sum() < _LEAST_COMPARED:
            return None
        # A place that is too plain to tell is taken to be like the rest of the source's frame.
        ours = same.sum() / (same.sum() + other.sum())
        outside = (~covered & (np.abs(seen) > _BLANK)).sum()
        box = _bounds(same if 0 < ours < _WHOLLY else covered) * np.tile(self.size, 2)
        left, top, right, bottom = map(round, box)
        share = ours * covered.sum() / (covered.sum() + outside)
        return Extent((left, top, right, bottom), round(float(share), 2), float(ours))

    def _overlaid(
        self, thumbnail: Thumbnail, corner: tuple[int, int]
    ) -> tuple[Plane, Plane, NDArray[np.bool_]]:
        """Return both in the suspect's frame, as fine as the coarser, and where the source is."""
        knots = (self.knots + 0.5) / thumbnail.shrink + np.array(corner, np.float32)
        cells = self.density / thumbnail.shrink
        seen = shrunk(self.pixels, reduced(Grey(self.pixels).size, max(1 / cells, 1)))
        source = shrunk(thumbnail.cells, reduced(Grey(thumbnail.cells).size, max(cells, 1)))
        knots = knots * np.divide(source.shape, thumbnail.cells.shape)[::-1].astype(np.float32)
        places = _enlarged(knots, Grey(seen).size)
        covered = ((places >= 0) & (places <= source.shape[::-1])).all(2)
        laid = cv2.remap(source, places - 0.5, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        return seen, np.asarray(laid, np.float32), np.asarray(covered)


def _enlarged(knots: Plane, size: Size) -> Plane:
    """Interpolate between the knots, and go on in a line past the outermost."""
    for axis, length in enumerate(size[::-1]):
        at = (np.arange(length, dtype=np.float32) + 0.5) * _KNOTS / length - 0.5
        before = at.astype(int).clip(0, _KNOTS - 2)
        weight = np.expand_dims((at - before).astype(np.float32), (1 - axis, 2))
        knots = knots.take(before, axis) * (1 - weight) + knots.take(before + 1, axis) * weight
    return np.ascontiguousarray(knots, np.float32)


def _nearby(values: Plane) -> Plane:
    return np.asarray(cv2.blur(values, _NEAR), np.float32)


def _bounds(mask: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return the box round all but stray cells, as shares of the width and height."""
    rows, columns = (np.flatnonzero(n > 0.1 * n.max()) for n in (mask.sum(1), mask.sum(0)))
    box = np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1], np.float64)
    return np.asarray(box / np.tile(mask.shape[::-1], 2))
