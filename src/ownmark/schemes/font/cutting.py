"""Cut a picture into glyphs, with no original: where each is, how large, and on which baseline."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ownmark.media.brightness import Plane
from ownmark.schemes.font.weights import shipped

EM = 18
"""The size at which the cutter sees text, in pixels. It copes with two thirds to one and a half."""

STRIDE = 2
CHANNELS = 7
"""Whether a glyph's centre is here; its x and y; log em; width, height and baseline in em."""

_SURE = 0.35
_TILE, _OVERLAP = 768, 32


@dataclass(frozen=True)
class Cuts:
    """In pixels, where a pixel's centre is at whole numbers."""

    centres: NDArray[np.float32]  # (n, 2), of the ink's box
    ems: NDArray[np.float32]
    sizes: NDArray[np.float32]  # (n, 2)
    baselines: NDArray[np.float32]
    sureness: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.ems)


def darkness(brightness: Plane, em: float) -> Plane:
    """How much darker than the paper around it each pixel is, as a share."""
    calm = np.asarray(cv2.blur(brightness, (int(em / 7) | 1,) * 2))
    paper = _spread(cv2.erode(_highest(calm, em, 5), np.ones((5, 5), np.uint8)), brightness)
    return np.asarray((paper - brightness) / np.maximum(paper, 16), np.float32)


def ink_of(brightness: Plane, em: float) -> Plane:
    """Dark strokes from 0 to about 1, whatever the paper's shade, the light or the ink's colour."""
    dark = darkness(brightness, em)
    darkest = _highest(dark, em, 9)
    floor = max(0.4 * float(np.percentile(darkest, 99)), 0.05)
    return dark / _spread(np.maximum(darkest, floor), dark)


def cut(ink: Plane) -> Cuts:
    found = [np.zeros((0, CHANNELS), np.float32)]
    for top in range(0, ink.shape[0], _TILE):
        for left in range(0, ink.shape[1], _TILE):
            x, y = max(left - _OVERLAP, 0), max(top - _OVERLAP, 0)
            rows = _peaks(ink[y : top + _TILE + _OVERLAP, x : left + _TILE + _OVERLAP])
            rows[:, 1:3] += x, y
            within = rows[:, 1:3] - (left, top)
            found.append(rows[((within > -STRIDE) & (within < _TILE + STRIDE)).all(1)])
    rows = _distinct(np.concatenate(found))
    centres, ems = rows[:, 1:3], EM * np.exp(rows[:, 3])
    sizes = np.maximum(rows[:, 4:6], 0.05) * ems[:, None]
    return Cuts(centres, ems, sizes, centres[:, 1] + rows[:, 6] * ems, rows[:, 0])


def cells(
    ink: Plane, centres: NDArray[np.floating], spans: NDArray[np.floating], side: int
) -> Plane:
    """(n, side, side): a square of each span around each centre."""
    steps = ((np.arange(side) - (side - 1) / 2) / side * spans[:, None]).astype(np.float32)
    x, y = (centres[:, axis, None].astype(np.float32) + steps for axis in (0, 1))
    return sampled(ink, *np.broadcast_arrays(x[:, None, :], y[:, :, None]))


def sampled(plane: Plane, x: Plane, y: Plane) -> Plane:
    """Its values at these places, which have one row for each glyph. Outside it they are 0."""
    rows, most = len(x), 30_000  # OpenCV's limit on a side
    parts = [
        cv2.remap(plane, *(each.reshape(rows, -1)[at : at + most] for each in (x, y)), 1)  # type: ignore[call-overload]
        for at in range(0, rows, most)
    ]
    shape = (*x.shape, *plane.shape[2:])
    return np.asarray(np.concatenate(parts) if rows else [], np.float32).reshape(shape)


def _distinct(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """Without those whose centre is well inside a surer glyph, such as a radical of a character."""
    if len(rows) < 2:
        return rows
    near = KDTree(rows[:, 1:3]).query(rows[:, 1:3], min(4, len(rows)))[1][:, 1:]
    other = rows[near]
    reach = 0.42 * EM * np.exp(other[..., 3:4]) * other[..., 4:6]
    inside = (np.abs(other[..., 1:3] - rows[:, None, 1:3]) < reach).all(2)
    return np.asarray(rows[~(inside & (other[..., 0] > rows[:, :1])).any(1)])


def _peaks(ink: Plane) -> NDArray[np.float32]:
    inked = cv2.compare(ink, np.full_like(ink, 0.5), cv2.CMP_GT)
    left, top, width, height = cv2.boundingRect(inked)
    if not width:
        return np.zeros((0, CHANNELS), np.float32)
    padded = np.pad(ink[top : top + height, left : left + width], 12)
    padded = np.pad(padded, [(0, -side % 4) for side in padded.shape])
    maps = shipped("cutter")(padded[None, None])[0]
    sureness = maps[0] = 1 / (1 + np.exp(-maps[0].clip(-30, 30)))
    y, x = np.nonzero((sureness >= cv2.dilate(sureness, np.ones((3, 3)))) & (sureness > _SURE))
    rows = maps[:, y, x].T
    rows[:, 1:3] = (rows[:, 1:3] + np.c_[x, y] + 0.5) * STRIDE - 0.5 + (left - 12, top - 12)
    return np.asarray(rows)


def _highest(plane: NDArray[Any], em: float, side: int) -> Plane:
    """On a grid of a third of an em, over a square of `side` cells."""
    step = max(1, round(em / 3))
    cells = cv2.dilate(plane, np.ones((step, step), np.uint8))
    size = [-(-each // step) for each in plane.shape[::-1]]
    cells = cv2.resize(cells, size, interpolation=cv2.INTER_NEAREST)
    return np.asarray(cv2.dilate(cells, np.ones((side, side), np.uint8)))


def _spread(cells: NDArray[Any], like: Plane) -> Plane:
    return np.asarray(cv2.resize(cv2.blur(cells, (3, 3)), like.shape[::-1]))
