"""Ways to see a picture as upright dark text of the cutter's size. No original is needed."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ownmark.media.brightness import Plane, reduced, shrunk
from ownmark.schemes.font import cutting
from ownmark.schemes.font.coverage import Coverage
from ownmark.schemes.font.cutting import Cuts

LEAST_EM = 6
_WINDOW = 320  # the side that is cut to try a guess, in the cutter's pixels
_MOST_PIXELS = 8_000_000
_LEAST_CUTS, _LEAST_LEFT = 8, 24
_LEVEL = 1.5  # degrees that need no turning
_TURNS = [(1.0, 0), (1.0, 90), (1.0, 270), (1.0, 180)]  # a factor of size, and degrees
_PLAIN_INK, _PLAIN_SHARE = 0.04, 0.4  # Around print, this share of the pixels has no more ink.
_BESIDE = 4  # the letters around one that show its line


@dataclass(frozen=True)
class View:
    brightness: Plane  # of the whole picture, with the text dark
    em: float
    degrees: float
    box: NDArray[np.float64]  # the top left and the bottom right of the part that is wanted
    around: NDArray[np.float64]  # the point to centre on, if the box is more than it can show
    side: float = _WINDOW  # it shows as much as a square of this side, in the cutter's pixels
    covered: Coverage = field(default_factory=Coverage)  # what earlier views have dealt with
    axes: tuple[float, float] = (1, 1)  # factors for x and y that undo a mirror or a stretch

    @cached_property
    def frame(self) -> tuple[NDArray[np.float64], tuple[int, int]]:
        """The (2, 3) map from the picture's pixels to the view's, and the view's size."""
        linear = cv2.getRotationMatrix2D((0, 0), self.degrees, cutting.EM / self.em)[:, :2]
        linear = linear * self.axes
        corners = (np.array(list(product(*self.box.T))) - 0.5) @ linear.T
        low, high, side = corners.min(0), corners.max(0), self.side
        if np.prod(high - low) > side**2:
            middle = linear @ self.around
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

    @cached_property
    def unread(self) -> NDArray[np.bool_]:
        """Which cuts are new."""
        return ~self.covered.holds(self.in_picture(self.cuts.centres))

    @cached_property
    def unsliced(self) -> NDArray[np.bool_]:
        """Which cuts are clear of the picture's edges."""
        centres = self.in_picture(self.cuts.centres)
        return np.asarray(
            np.minimum(centres, self.brightness.shape[::-1] - centres).min(1) > 0.5 * self.em
        )

    @cached_property
    def clarity(self) -> Plane:
        """How sure the cutter is around each cut, or 0 if that is not new."""
        cuts = self.cuts
        if len(cuts) < _LEAST_CUTS:
            return np.zeros(len(cuts), np.float32)
        near = KDTree(cuts.centres).query(cuts.centres, min(13, len(cuts)))[1]
        return np.asarray(np.median(cuts.sureness[near], 1) * self.unread)

    def coverage(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> Coverage:
        ems = self.cuts.ems[rows].astype(np.float64) * self.em / cutting.EM
        return Coverage(self.in_picture(self.cuts.centres[rows]), ems)

    @property
    def whole(self) -> "View":
        everything = replace(self, side=np.sqrt(_MOST_PIXELS))
        return self if everything.frame[1] == self.frame[1] else everything

    @property
    def mirrored(self) -> "View":
        """The same view, with its left and right exchanged."""
        return replace(self, degrees=-self.degrees, axes=(-self.axes[0], self.axes[1]))

    def stretched(self) -> Iterator["View"]:
        """Yield the view as it would be if the picture's rows, or its columns, were halved."""
        both = (replace(self, axes=(2**-power, 2**power)) for power in (0.5, -0.5))
        return filter(None, map(_refined, both))

    def in_picture(self, points: NDArray[np.floating]) -> NDArray[np.float64]:
        back = cv2.invertAffineTransform(self.frame[0])
        return np.asarray(points @ back[:, :2].T + back[:, 2])

    def from_picture(self, points: NDArray[np.floating]) -> NDArray[np.float64]:
        return np.asarray(points @ self.frame[0][:, :2].T + self.frame[0][:, 2])


def rescaling(factor: float | NDArray[np.float64]) -> NDArray[np.float64]:
    """The (2, 3) map of pixel centres when a picture is resized."""
    factors = np.ones(2) * factor
    return np.asarray(np.c_[np.diag(factors), (factors - 1) / 2])


def at_most(brightness: Plane, em: float, most: float) -> tuple[Plane, NDArray[np.float64]]:
    """Shrunk if its text is larger than `most`; and by what factors."""
    size = brightness.shape[1], brightness.shape[0]
    small = shrunk(brightness, reduced(size, max(em / most, 1)))
    return small, np.array(small.shape[::-1]) / size


class ViewFinder:
    """Guesses where a picture's text is, how large, and which way up."""

    def __init__(self, brightness: Plane) -> None:
        sample = brightness[:: 1 + brightness.size // 2_000_000]
        detail = sample - cv2.blur(sample, (21, 1))
        self._light_text = float((detail * detail * detail).sum()) > 0
        self._brightness = brightness
        self._blots: dict[bool, _Blots] = {}

    @cached_property
    def _has_other_ground(self) -> bool:
        """Whether any patch has a shade far from the paper's, to hold text of the opposite kind."""
        shades = at_most(self._brightness, 32, 1)[0]
        return bool((np.abs(shades - np.median(shades)) > 100).sum() >= 3)

    def views(
        self, covered: Coverage, box: NDArray[np.float64] | None = None, insets: bool = True
    ) -> Iterator[View]:
        """Yield windows on glyphs that are in the box and not covered, the likeliest first.

        With `insets`, a little print that is set into a busy picture gets windows of its own.
        """
        for inverted in (self._light_text, not self._light_text):
            if len(covered) and inverted != self._light_text and not self._has_other_ground:
                continue
            if inverted not in self._blots:
                self._blots[inverted] = _Blots(
                    255 - self._brightness if inverted else self._brightness
                )
            blots = self._blots[inverted]
            if insets:
                yield from _varied(blots.guess(covered, box, inset=True), _TURNS)
            changes = [*_TURNS, (1.8, 0), (0.55, 0)] if inverted == self._light_text else _TURNS[:1]
            yield from _varied(blots.guess(covered, box), changes)


def views(brightness: Plane) -> Iterator[View]:
    """Windows that show glyphs, the likeliest first."""
    return ViewFinder(brightness).views(Coverage(), insets=False)


def _varied(guess: View | None, changes: list[tuple[float, int]]) -> Iterator[View]:
    if guess:
        tried = (replace(guess, em=guess.em * by, degrees=guess.degrees + to) for by, to in changes)
        yield from filter(None, map(_refined, tried))


def _refined(view: View) -> View | None:
    for _ in range(3):
        if view.em < LEAST_EM or (view.cuts.sureness[view.unread] > 0.5).sum() < _LEAST_CUTS:
            return None
        off = float(np.median(view.cuts.ems[view.unread])) / cutting.EM
        if abs(np.log(off)) < 0.15:
            break
        view = replace(view, em=view.em * off)
    return view if view.em >= LEAST_EM else None


class _Blots:
    """The blots of dark ink that may be letters."""

    def __init__(self, brightness: Plane) -> None:
        self._brightness = brightness
        small, self._scale = at_most(brightness, np.sqrt(brightness.size), 3000)
        ink = cutting.ink_of(small, 24)
        self._inked = (ink > 0.4).view(np.uint8)
        _, _, stats, centres = cv2.connectedComponentsWithStats(self._inked)
        short, long = np.sort(stats[1:, 2:4]).T
        letters = (long >= 4) & (short >= 2) & (short < 400) & (stats[1:, 4] >= 6)
        self._sizes, self._centres = np.minimum(long, 1.7 * short)[letters], centres[1:][letters]
        around = cutting.cells(ink, self._centres, 3 * self._sizes, 7)
        self._on_paper = (np.abs(around) < _PLAIN_INK).mean((1, 2)) > _PLAIN_SHARE

    @cached_property
    def _printed(self) -> NDArray[np.bool_]:
        """Which lie on plain paper, in a row with others of their size."""
        printed, rows = np.zeros(len(self._sizes), bool), np.flatnonzero(self._on_paper)
        if len(rows) >= _LEAST_LEFT:
            centres, sizes = self._centres[rows], self._sizes[rows, None]
            tree = KDTree(centres)
            distance, near = (each[:, 1:] for each in tree.query(centres, _BESIDE + 1))
            ways = np.exp(2j * np.angle((centres[near] - centres[:, None]) @ (1, 1j)))
            alike = (distance < 4 * sizes) & (np.abs(np.log(sizes[near, 0] / sizes)) < 0.7)
            rowed = (ways * alike).mean(1)[tree.query(centres, 16)[1]].mean(1)
            printed[rows] = alike.any(1) & (np.abs(rowed) > 0.35)
        return printed

    def guess(
        self, covered: Coverage, box: NDArray[np.float64] | None, inset: bool = False
    ) -> View | None:
        """Guess a view from their usual size, where they crowd, and how they line up.

        With `inset`, guess from the printed ones alone, if the blots of a picture outweigh them.
        """
        scale, inked = self._scale, self._inked
        places, everything = self._centres / scale, np.array([(0, 0), self._brightness.shape[::-1]])
        low, high = everything if box is None else box
        wanted = ~covered.holds(places) & ((places >= low) & (places <= high)).all(1)
        if inset:
            if self._sizes[wanted & self._on_paper].sum() >= 0.6 * self._sizes[wanted].sum():
                return None
            wanted &= self._printed
        if wanted.sum() < (_LEAST_LEFT if len(covered) or inset else _LEAST_CUTS // 2):
            return None
        sizes, centres = self._sizes[wanted], self._centres[wanted]
        em = float(np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")) / 0.66
        usual = centres[(sizes > 0.3 * em) & (sizes < 1.2 * em)]
        cell = _WINDOW / cutting.EM * em / 3
        crowd = np.zeros((np.array(inked.shape) / cell).astype(int) + 1, np.float32)
        np.add.at(crowd, tuple((usual / cell).astype(int).T[::-1]), 1)
        middle = (np.array(cv2.minMaxLoc(cv2.GaussianBlur(crowd, (3, 3), 1))[3]) + 0.5) * cell
        near = np.maximum(middle - 2.5 * cell, 0) + np.array([[0], [5 * cell]])
        if len(covered) or box is not None or inset:
            extent = np.array([usual.min(0) - 2 * em, usual.max(0) + 2 * em])
            near, (low, high) = near.clip(*extent), (extent / scale).clip(*everything)
        (left, top), (right, bottom) = near.astype(int)
        degrees = _slant(inked[top:bottom, left:right], em)
        em, box = max(em / scale[0], LEAST_EM + 1), np.array([low, high], np.float64)
        return View(self._brightness, em, degrees, box, middle / scale, covered=covered)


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
