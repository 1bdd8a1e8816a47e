"""From a picture in the pattern's own frame to one score a slot. No copy's bits are seen."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ownmark.media.brightness import Plane
from ownmark.schemes.ring.template import CHIPS, LAYOUT, PILOT, TEST_BITS, TILE, Template

_HALF_BAND = np.array([-0.06, 0, 0.31, 0.5, 0.31, 0, -0.06], np.float32)
_NEAR = 5  # tiles. A photo ends within this many of the plane's corner
_NEAR_BONUS = 0.8


@dataclass(frozen=True)
class Chips:
    scores: NDArray[np.float64]  # one a slot
    pilot: float  # in standard deviations of chance
    corners: NDArray[np.int64]  # (n, 2): where in the plane the picture may start, likeliest first

    @property
    def test(self) -> NDArray[np.float64]:
        return self.scores[:TEST_BITS]

    @property
    def address(self) -> NDArray[np.float64]:
        return self.scores[TEST_BITS:PILOT]


def residual(brightness: Plane) -> Plane:
    """The pattern's band, weighted by how little of the picture's own detail is near."""
    detail = cv2.GaussianBlur(brightness - cv2.GaussianBlur(brightness, (5, 5), 0.75), (5, 5), 0.7)
    deviation = np.sqrt(cv2.blur(detail * detail, (5, 5)) + 0.15)
    return np.asarray(detail / (deviation * np.sqrt(deviation)), np.float32)


def demodulate(cleaned: Plane, template: Template, corner: tuple[int, int] | None = None) -> Chips:
    """Read a residual that starts on a tile's corner. The pilot finds which, unless it is given."""
    tiles = tiles_of(cv2.sepFilter2D(cleaned, -1, _HALF_BAND, _HALF_BAND)[::2, ::2], CHIPS)
    pilots = tiles[..., template.pilot_chips]
    by_carrier = pilots @ template.pilot_carriers / (np.linalg.norm(pilots) + 1e-9)
    fits = np.zeros((LAYOUT, LAYOUT), np.float32)
    for down, across in np.ndindex(tiles.shape[:2]):
        fits += by_carrier[down, across][np.roll(template.layout, (-down, -across), (0, 1))]
    if corner is None:
        near = (np.arange(LAYOUT) + 2) % LAYOUT < _NEAR + 2
        favoured = (fits + _NEAR_BONUS * np.outer(near, near)).ravel()
        order = np.argsort(-favoured)[:64]
        order = order[favoured[order] > 0.85 * favoured[order[0]] - 1e-6]
        starts = np.stack(np.divmod(order, LAYOUT)[::-1], 1)
    else:
        starts = np.array([corner]) // TILE % LAYOUT

    left, top = starts[0]
    scores = np.bincount(template.slots, despread(tiles, template, starts[0] * TILE))
    return Chips(np.asarray(scores, np.float64), float(fits[top, left]), starts * TILE)


def tiles_of(cells: NDArray[Any], side: int) -> Plane:
    """(rows, columns, all the values of `side` by `side` cells). Zeros fill the last ones."""
    cells = np.pad(
        cells, [(0, -each % side) for each in cells.shape[:2]] + [(0, 0)] * (cells.ndim - 2)
    )
    rows, columns = (each // side for each in cells.shape[:2])
    return cells.reshape(rows, side, columns, -1).swapaxes(1, 2).reshape(rows, columns, -1)


def despread(tiles: Plane, template: Template, corner: NDArray[np.int64]) -> Plane:
    """The sum of the tiles, each times its carrier."""
    rows, columns = (
        np.arange(n) + start // TILE for n, start in zip(tiles.shape, corner[::-1], strict=False)
    )
    carriers = template.carriers[template.layout[np.ix_(rows % LAYOUT, columns % LAYOUT)]]
    return np.asarray(np.einsum("rcv,rcv->v", tiles, carriers))
