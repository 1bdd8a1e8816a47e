"""From a picture in the pattern's own frame to one score a slot. No copy's bits are seen."""

from dataclasses import dataclass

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
    deviation = cv2.sqrt(cv2.blur(detail * detail, (5, 5)) + 0.15)
    return np.asarray(detail / (deviation * cv2.sqrt(deviation)), np.float32)


def demodulate(cleaned: Plane, template: Template, corner: tuple[int, int] | None = None) -> Chips:
    """Read a residual that starts on a tile's corner. The pilot finds which, unless it is given."""
    chips = cv2.sepFilter2D(cleaned, -1, _HALF_BAND, _HALF_BAND)[::2, ::2]
    chips = np.pad(chips, [(0, -side % CHIPS) for side in chips.shape])
    rows, columns = (side // CHIPS for side in chips.shape)
    tiles = chips.reshape(rows, CHIPS, columns, CHIPS).swapaxes(1, 2).reshape(rows * columns, -1)
    row, column = np.divmod(np.arange(len(tiles)), columns)

    pilots = tiles[:, template.pilot_chips]
    by_carrier = pilots @ template.pilot_carriers / (np.linalg.norm(pilots) + 1e-9)
    fits = np.zeros((LAYOUT, LAYOUT), np.float32)
    for down, across, agreement in zip(row, column, by_carrier, strict=True):
        fits += agreement[np.roll(template.layout, (-down, -across), (0, 1))]
    if corner is None:
        near = (np.arange(LAYOUT) + 2) % LAYOUT < _NEAR + 2
        favoured = (fits + _NEAR_BONUS * np.outer(near, near)).ravel()
        order = np.argsort(-favoured)[:64]
        order = order[favoured[order] > 0.85 * favoured[order[0]] - 1e-6]
        starts = np.stack(np.divmod(order, LAYOUT)[::-1], 1)
    else:
        starts = np.array([corner]) // TILE % LAYOUT

    left, top = starts[0]
    carriers = template.carriers[template.layout[(top + row) % LAYOUT, (left + column) % LAYOUT]]
    scores = np.bincount(template.slots, np.einsum("tc,tc->c", tiles, carriers))
    return Chips(np.asarray(scores, np.float64), float(fits[top, left]), starts * TILE)
