"""Whether a mark lies on the picture that it was made for, or was moved onto another."""

import io
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import ceil, log2
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ownmark.media.brightness import Plane, Size, Window, shrunk
from ownmark.media.images import as_bytes
from ownmark.schemes.ring.reading import Reading
from ownmark.schemes.ring.template import LAYOUT, TILE

ALIKE = 0.25
"""The least share of comparable patches that must agree."""

_LONGEST, _LEAST_SHRINK = 1024, 4
_PATCH = 16  # cells along a side
_BOX = np.full(5, 0.2)  # not cv2.blur, whose running sum would spread one NaN along a row
_AGREEING, _LEAST_CONTRAST, _LEAST_PATCHES = 0.6, 1.0, 6


def shrink_for(size: Size) -> int:
    return int(min(max(2 ** ceil(log2(max(size) / _LONGEST)), _LEAST_SHRINK), TILE))


@dataclass(frozen=True)
class Glimpse:
    """A suspect in the pattern's frame, in the finest cells that any thumbnail has."""

    cells: Plane  # NaN where it has no pixels
    corners: NDArray[np.int64]

    @classmethod
    def of(cls, reading: Reading) -> "Glimpse":
        cells = _cells(reading.rectified, _LEAST_SHRINK)
        if reading.inside is not None:
            cells[_cells(reading.inside.astype(np.float32), _LEAST_SHRINK) < 1] = np.nan
        return cls(cells, reading.chips.corners)


class Likeness(NamedTuple):
    agreeing: float  # the share of comparable patches that show the source
    corner: tuple[int, int]  # where the glimpse starts in the thumbnail, in its cells


@dataclass(frozen=True)
class Thumbnail:
    """A source, in cells of `shrink` pixels of the pattern: too coarse to hold any of the mark."""

    content: bytes  # the power of two that `shrink` is, then a JPEG

    @classmethod
    def of(cls, working: Plane) -> "Thumbnail":
        shrink = shrink_for((working.shape[1], working.shape[0]))
        return cls.shown(_cells(working, shrink), shrink)

    @classmethod
    def shown(cls, cells: Plane, shrink: int) -> "Thumbnail":
        file = io.BytesIO()
        Image.fromarray(as_bytes(cells)).save(file, "JPEG", quality=90)
        return cls(bytes([int(log2(shrink))]) + file.getvalue())

    @property
    def shrink(self) -> int:
        return int(2 ** self.content[0])

    @cached_property
    def cells(self) -> Plane:
        return np.asarray(Image.open(io.BytesIO(self.content[1:])), np.float32)

    def corners(self, glimpse: Glimpse) -> list[tuple[int, int]]:
        """Return the cells of the source at which the glimpse may start, likeliest first."""
        period, (rows, columns) = LAYOUT * TILE // self.shrink, self.cells.shape
        height, width = np.multiply(glimpse.cells.shape, _LEAST_SHRINK) // self.shrink
        return [
            (x, y)
            for left, top in (glimpse.corners // self.shrink).tolist()
            for x, y in product(
                range(left - period, columns, period), range(top - period, rows, period)
            )
            if x > -width and y > -height
        ]

    def likeness(self, glimpse: Glimpse) -> Likeness | None:
        """Return where most patches show the source, or None where too few show anything."""
        seen = _cells(glimpse.cells, self.shrink // _LEAST_SHRINK)
        if min(seen.shape) < _PATCH:
            return None
        shares = ((_agreement(self.cells, seen, *each), each) for each in self.corners(glimpse))
        found = (Likeness(share, corner) for share, corner in shares if share is not None)
        return max(found, key=lambda each: each.agreeing, default=None)


def detail_of(cells: Plane) -> Plane:
    """Return the local detail. Any two pictures may share a gradient."""
    return np.asarray(cells - cv2.sepFilter2D(cells, -1, _BOX, _BOX), np.float32)


def _cells(plane: Plane, shrink: int) -> Plane:
    rows, columns = (max(side // shrink, 1) for side in plane.shape)
    return shrunk(plane[: rows * shrink, : columns * shrink], (columns, rows))


def _agreement(source: Plane, seen: Plane, left: int, top: int) -> float | None:
    x, y = max(left, 0), max(top, 0)
    width = min(source.shape[1], left + seen.shape[1]) - x
    height = min(source.shape[0], top + seen.shape[0]) - y
    if min(width, height) < _PATCH:
        return None
    ours = _patches(source[Window(x, y, width, height).slices])
    theirs = _patches(seen[Window(x - left, y - top, width, height).slices])
    contrast = ours.std(1)
    comparable = (contrast > _LEAST_CONTRAST) & np.isfinite(theirs).all(1)
    if comparable.sum() < _LEAST_PATCHES:
        # A blank source under a busy suspect is a clear difference too.
        busy = np.nan_to_num(theirs.std(1)) > 6 * _LEAST_CONTRAST
        return 0 if busy.sum() >= max(_LEAST_PATCHES, len(busy) / 2) else None
    ours, theirs = ours[comparable], theirs[comparable]
    correlations = (ours * theirs).mean(1) / (contrast[comparable] * theirs.std(1) + 1e-9)
    # One band of a scene may be dark where the others are bright.
    return float(np.mean(np.abs(correlations) > _AGREEING))


def _patches(cells: Plane) -> Plane:
    """(patches, cells) of local detail."""
    view = np.lib.stride_tricks.sliding_window_view(detail_of(cells), (_PATCH, _PATCH))
    patches = view[:: _PATCH // 2, :: _PATCH // 2].reshape(-1, _PATCH**2)
    return np.asarray(patches - patches.mean(1, keepdims=True), np.float32)
