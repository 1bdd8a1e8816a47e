"""Ways to see a picture as upright dark text of the cutter's size. No original is needed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from ownmark.media.brightness import Plane, reduced, shrunk
from ownmark.schemes.font import cutting
from ownmark.schemes.font.cutting import Cuts

LEAST_EM = 6
_WINDOW = 320  # the side that is cut to try a guess, in the cutter's pixels
_MOST_PIXELS = 8_000_000
_LEAST_CUTS = 8
_LEVEL = 1.5  # degrees that need no turning


@dataclass(frozen=True)
class View:
    brightness: Plane  # of the whole picture, with the text dark
    em: float
    degrees: float
    around: NDArray[np.float64] | None = None  # only the window around this point

    @cached_property
    def frame(self) -> tuple[NDArray[np.float64], tuple[int, int]]:
        """The (2, 3) map from the picture's pixels to the view's, and the view's size."""
        linear = cv2.getRotationMatrix2D((0, 0), self.degrees, cutting.EM / self.em)[:, :2]
        height, width = self.brightness.shape
        corners = (np.array([(0, 0), (width, 0), (0, height), (width, height)]) - 0.5) @ linear.T
        low, high = corners.min(0), corners.max(0)
        side = _WINDOW if self.around is not None else np.sqrt(_MOST_PIXELS)
        if np.prod(high - low) > side**2:
            middle = (low + high) / 2 if self.around is None else linear @ self.around
            size = np.minimum(high - low, max(side, side**2 / (high - low).min()))
            low = (middle - size / 2).clip(low, high - size)
            high = low + size
        width, height = np.ceil(high - low - 1e-6).astype(int).tolist()
        return np.c_[linear, -0.5 - low], (max(width, 1), max(height, 1))

    def picture(self, em: float = cutting.EM) -> Plane:
        """The view, enlarged to this size of text."""
        (matrix, size), factor = self.frame, em / cutting.EM
        source, scale = at_most(self.brightness, self.em, 1.2 * em)
        whole = np.r_[rescaling(factor) @ np.r_[matrix, [[0, 0, 1]]], [[0, 0, 1]]]
        matrix = (whole @ np.r_[rescaling(1 / scale), [[0, 0, 1]]])[:2]
        size = reduced(size, 1 / factor)
        edges = cv2.BORDER_REPLICATE if self.degrees % 90 == 0 else cv2.BORDER_CONSTANT
        paper = float(np.median(source[::8, ::8]))
        return np.asarray(cv2.warpAffine(source, matrix, size, None, cv2.INTER_CUBIC, edges, paper))

    @cached_property
    def ink(self) -> Plane:
        return cutting.ink_of(self.picture(), cutting.EM)

    @cached_property
    def cuts(self) -> Cuts:
        return cutting.cut(self.ink)

    @property
    def whole(self) -> "View":
        everything = replace(self, around=None)
        return self if everything.frame[1] == self.frame[1] else everything

    def in_picture(self, points: NDArray[np.floating]) -> NDArray[np.float64]:
        back = cv2.invertAffineTransform(self.frame[0])
        return np.asarray(points @ back[:, :2].T + back[:, 2])


def rescaling(factor: float | NDArray[np.float64]) -> NDArray[np.float64]:
    """The (2, 3) map of pixel centres when a picture is resized."""
    factors = np.ones(2) * factor
    return np.asarray(np.c_[np.diag(factors), (factors - 1) / 2])


def at_most(brightness: Plane, em: float, most: float) -> tuple[Plane, NDArray[np.float64]]:
    """Shrunk if its text is larger than `most`; and by what factors."""
    size = brightness.shape[1], brightness.shape[0]
    small = shrunk(brightness, reduced(size, max(em / most, 1)))
    return small, np.array(small.shape[::-1]) / size


def views(brightness: Plane) -> Iterator[View]:
    """Windows that show glyphs, the likeliest first."""
    sample = brightness[:: 1 + brightness.size // 2_000_000]
    detail = sample - cv2.blur(sample, (21, 1))
    light_text = float((detail * detail * detail).sum()) > 0
    for inverted in (light_text, not light_text):
        guess = _guess(255 - brightness if inverted else brightness)
        changes = [(1, 0), (1, 90), (1, 270), (1, 180), (1.8, 0), (0.55, 0)]
        for factor, turn in changes[: 6 if inverted == light_text else 1] if guess else ():
            assert guess
            view = _refined(replace(guess, em=guess.em * factor, degrees=guess.degrees + turn))
            if view:
                yield view


def _refined(view: View) -> View | None:
    for _ in range(3):
        if view.em < LEAST_EM or (view.cuts.sureness > 0.5).sum() < _LEAST_CUTS:
            return None
        off = float(np.median(view.cuts.ems)) / cutting.EM
        if abs(np.log(off)) < 0.15:
            break
        view = replace(view, em=view.em * off)
    return view if view.em >= LEAST_EM else None


def _guess(brightness: Plane) -> View | None:
    """From the blots of ink: their usual size, where they crowd, and how they line up."""
    small, scale = at_most(brightness, np.sqrt(brightness.size), 3000)
    inked = (cutting.ink_of(small, 24) > 0.4).view(np.uint8)
    _, _, stats, centres = cv2.connectedComponentsWithStats(inked)
    short, long = np.sort(stats[1:, 2:4]).T
    letters = (long >= 4) & (short >= 2) & (short < 400) & (stats[1:, 4] >= 6)
    if letters.sum() < _LEAST_CUTS // 2:
        return None
    sizes, centres = np.minimum(long, 1.7 * short)[letters], centres[1:][letters]
    em = float(np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")) / 0.66
    usual = centres[(sizes > 0.3 * em) & (sizes < 1.2 * em)]
    cell = _WINDOW / cutting.EM * em / 3
    crowd = np.zeros((np.array(small.shape) / cell).astype(int) + 1, np.float32)
    np.add.at(crowd, tuple((usual / cell).astype(int).T[::-1]), 1)
    middle = (np.array(cv2.minMaxLoc(cv2.GaussianBlur(crowd, (3, 3), 1))[3]) + 0.5) * cell
    left, top = np.maximum(middle - 2.5 * cell, 0).astype(int)
    degrees = _slant(inked[top : top + int(5 * cell), left : left + int(5 * cell)], em)
    return View(brightness, max(em / scale[0], LEAST_EM + 1), degrees, middle / scale)


def _slant(inked: NDArray[np.uint8], em: float) -> float:
    """The angle of its lines, to within a quarter turn."""
    y, x = np.nonzero(inked)
    picked = np.random.default_rng(0).integers(len(x), size=4000) if len(x) else x
    points = np.c_[x, y][picked] + np.random.default_rng(1).random((len(picked), 2))
    angles = np.arange(-45, 135)
    heights = points @ np.array([-np.sin(np.radians(angles)), np.cos(np.radians(angles))])
    bins = ((heights - heights.min(0, initial=0)) / (em / 4)).astype(int)
    width = int(bins.max(initial=0)) + 2
    counts = np.bincount((bins + width * np.arange(180)).ravel(), minlength=180 * width)
    smooth = cv2.blur(counts.reshape(180, width).astype(np.float32), (2, 1))
    best = (angles[np.square(smooth - cv2.blur(smooth, (9, 1))).sum(1).argmax()] + 45) % 90 - 45
    return 0.0 if abs(best) < _LEVEL else float(best)
