"""Find the places in a picture where the ring may be, however small a part of it they are.

The picture is cut into overlapping blocks at each halving, and each block's spectrum is searched
for the ring at every turn and size. No copy's bits are seen.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from math import ceil, prod

import cv2
import numpy as np
from numpy.typing import NDArray

from ownmark.media.brightness import Picture, Plane, Reduced, Size, Window
from ownmark.schemes.ring.alignment import Aligner
from ownmark.schemes.ring.search import LogPolar, Maps, Spectrum
from ownmark.schemes.ring.template import RADIUS, TILE, Template
from ownmark.schemes.ring.views import View

_BLOCK, _STRIDE, _PADDING = 320, 240, 1.6
_STRIP = 16  # blocks of a row that are read at once
_HALVINGS, _LEAST_SIDE = 5, 128

# A block's level is about 40 by chance. Most copies are pasted upright, and many at their own size.
_UPRIGHT_BONUS, _SAME_SIZE_BONUS = 7, 6
_CLEAR_LEVEL, _FAINT_LEVEL = 58, 46
_FAINT_BLOCKS = 3
_LEAST_STRENGTH = 8.5
_CELL, _LEAST_CELLS = 32, 4


@dataclass(frozen=True)
class Region:
    """A block, and the map under which its spectrum looks most like the ring."""

    window: Window
    factor: int  # the picture's pixels to one of those in which the ring was seen
    linear: Maps
    level: int

    def maps(self, *_: object) -> Maps:
        """Serve as a finder that proposes this one map."""
        return self.linear[None]

    def lies_in(self, window: Window) -> bool:
        """Return whether its middle is inside that window."""
        left, top, width, height = self.window
        x, y = left + width // 2 - window.left, top + height // 2 - window.top
        return 0 <= x < window.width and 0 <= y < window.height


def most_regions(size: Size) -> int:
    """Return the number of blocks, which bounds what `regions` can give."""
    return sum(prod(len(_starts(side, factor)) for side in size) for factor in _factors(size))


def regions(picture: Picture, template: Template) -> list[Region]:
    """Return each block that shows the ring clearly, and the best few that show it faintly."""
    found = sorted(_blocks(picture, template), key=lambda each: -each.level)
    return found[: sum(each.level >= _CLEAR_LEVEL for each in found) + _FAINT_BLOCKS]


def marked_view(picture: Picture, region: Region, template: Template) -> View | None:
    """Return the rectangle near a block that holds the ring, if the ring's phases confirm it.

    The rest of the block would only add noise, and the rest of the copy adds evidence.
    """
    block, ring = View.of(picture, region.window, region.factor), template.peaks / TILE
    noise = block.spectrum.noise(ring @ region.linear.T)
    proposals = Aligner(block.cleaned, template).proposals(region.linear, noise)
    alignment = max(proposals, key=lambda each: each.strength)
    if alignment.strength < _LEAST_STRENGTH:
        return None
    around = View.of(picture, _grown(region.window, picture.size), region.factor)
    shift = np.subtract(around.window[:2], region.window[:2]) / region.factor
    corner = alignment.warp[0] + (shift - alignment.centre) @ alignment.linear
    expected = cv2.warpAffine(
        template.ring * np.float32(alignment.polarity),
        np.c_[alignment.linear.T, corner],
        around.cleaned.shape[::-1],
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_WRAP,
    )
    return around.cropped(_best_rectangle(around.cleaned, np.asarray(expected, np.float32)))


def _blocks(picture: Picture, template: Template) -> Iterator[Region]:
    ring = template.peaks / TILE
    for factor in _factors(picture.size):
        if factor > 1 and not isinstance(picture, Reduced):
            picture = Reduced.if_small(picture, factor)
        grid = _grid(factor > 1)
        right_angles, same_size = grid.upright(ring)
        for window, cleaned in _cleaned_blocks(picture, factor):
            totals = grid.totals(Spectrum.of(cleaned, _PADDING), ring)
            totals[:, right_angles] += _UPRIGHT_BONUS
            totals[:, right_angles, same_size] += _SAME_SIZE_BONUS
            if (level := int(totals.max())) >= _FAINT_LEVEL:
                yield Region(window, factor, grid.best(totals, ring, 1)[0], level)


def _cleaned_blocks(picture: Picture, factor: int) -> Iterator[tuple[Window, Plane]]:
    """Yield each block that is not one flat colour, with its residual."""
    lefts, tops = (_starts(side, factor) for side in picture.size)
    width, height = (min(_BLOCK * factor, side) for side in picture.size)
    for top in tops:
        for first in range(0, len(lefts), _STRIP):
            row = lefts[first : first + _STRIP]
            strip = View.of(picture, Window(row[0], top, row[-1] + width - row[0], height), factor)
            for left in row:
                columns = slice((left - row[0]) // factor, (left - row[0] + width) // factor)
                if np.ptp(strip.brightness[::2, columns]) > 0:
                    yield Window(left, top, width, height), strip.cleaned[:, columns]


@cache
def _grid(halved: bool) -> LogPolar:
    """Each halving covers an octave of sizes. The full size also covers copies that were shrunk."""
    return LogPolar.suiting(_BLOCK, RADIUS / 1.55, RADIUS / (0.7 if halved else 0.35))


def _factors(size: Size) -> list[int]:
    return [2**n for n in range(_HALVINGS) if n == 0 or min(size) >= _LEAST_SIDE * 2**n]


def _starts(side: int, factor: int) -> list[int]:
    spare = max(side - _BLOCK * factor, 0)
    count = 1 + ceil(spare / (_STRIDE * factor) - 0.2)
    return [round(each) for each in np.linspace(0, spare, count)]


def _grown(window: Window, size: Size) -> Window:
    width, height = min(2 * window.width, size[0]), min(2 * window.height, size[1])
    left = min(max(window.left - window.width // 2, 0), size[0] - width)
    top = min(max(window.top - window.height // 2, 0), size[1] - height)
    return Window(left, top, width, height)


def _best_rectangle(cleaned: Plane, expected: Plane) -> Window:
    """Return the rectangle of cells in which the two correlate most significantly."""
    rows, columns = (max(side // _CELL, 1) for side in cleaned.shape)

    def sums(values: Plane) -> NDArray[np.float64]:
        """Return the sums of all rectangles, by their top, bottom, left and right."""
        table = cv2.integral(cv2.resize(values, (columns, rows), interpolation=cv2.INTER_AREA))
        bands = table[None] - table[:, None]
        return np.asarray(bands[:, :, None] - bands[..., None], np.float64)

    fits = sums(cleaned * expected) / np.sqrt(np.abs(sums(cleaned * cleaned)) + 1e-6)
    top, bottom, left, right = np.ogrid[tuple(map(slice, fits.shape))]
    large = (bottom - top >= min(_LEAST_CELLS, rows)) & (right - left >= min(_LEAST_CELLS, columns))
    edges = np.unravel_index(np.where(large, fits, -np.inf).argmax(), fits.shape)
    y, end_y = (int(each) * cleaned.shape[0] // rows for each in edges[:2])
    x, end_x = (int(each) * cleaned.shape[1] // columns for each in edges[2:])
    return Window(x, y, end_x - x, end_y - y)
