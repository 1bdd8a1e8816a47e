"""Which parts of a suspect are searched, and at which reductions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import ceil, log2, sqrt

import numpy as np

from ownmark.media.brightness import Grey, Picture, Plane, Window, reduced, whole
from ownmark.schemes.ring.chips import residual
from ownmark.schemes.ring.embedding import step_for
from ownmark.schemes.ring.search import Spectrum
from ownmark.schemes.ring.template import TILE

_SIDE = 1280
_BEST_SIDE, _SMALL_SIDE, _LEAST_SIDE = 900, 384, 300
_MOST_READ = 100_000_000  # pixels of the suspect, for one view
_WINDOWS = 8
_BLANK = 0.2


@dataclass(frozen=True)
class View:
    brightness: Plane
    window: Window

    @classmethod
    def of(cls, picture: Picture, window: Window, factor: float) -> "View":
        return cls(picture.brightness(window, reduced(window[2:], factor)), window)

    @property
    def factor(self) -> float:
        return float(self.window.width / self.brightness.shape[1])

    @cached_property
    def cleaned(self) -> Plane:
        return residual(self.brightness)

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum.of(self.cleaned)

    @property
    def blank(self) -> float:
        """The share that is one flat colour, as a canvas or a scene's collar is."""
        return float(np.mean(np.abs(self.cleaned[::4, ::4]) < 1e-3))

    def trimmed(self) -> "View":
        """Without its flat margins."""
        busy = np.abs(self.cleaned) > 1e-3
        rows, columns = np.flatnonzero(busy.any(1)), np.flatnonzero(busy.any(0))
        if len(rows) < 32 or len(columns) < 32:
            return self
        kept = Window(columns[0], rows[0], columns[-1] + 1 - columns[0], rows[-1] + 1 - rows[0])
        return self if kept.width * kept.height > 0.9 * busy.size else self.cropped(kept)

    def cropped(self, kept: Window) -> "View":
        """Return a part of it, which is given in the view's own pixels."""
        left, top, width, height = (round(each * self.factor) for each in kept)
        window = Window(self.window.left + left, self.window.top + top, width, height)
        return View(np.ascontiguousarray(self.brightness[kept.slices]), window)


def as_issued(picture: Picture) -> Iterator[View]:
    """In the pattern's frame if nothing was moved: as a photo is marked, then as a scene is."""
    if isinstance(picture, Grey) and (step := step_for(picture.size)) > 1:
        yield View.of(picture, whole(picture), step)
    left, top, *size = _windows(picture, _SIDE)[0]
    yield View.of(picture, Window(left // TILE * TILE, top // TILE * TILE, *size), 1)


def searched(picture: Picture) -> Iterator[View]:
    """The middle at each halving, likeliest first. Then, where that was blank, the rest."""
    side = sqrt(picture.size[0] * picture.size[1])
    factors = [2**n for n in range(8) if n == 0 or side / 2**n >= _LEAST_SIDE]
    if isinstance(picture, Grey):  # a raster on disk is likeliest at its own resolution
        factors.sort(key=lambda factor: abs(log2(side / factor / _BEST_SIDE)))
    later = []
    for factor in factors:
        middle, *others = _windows(picture, _SIDE * factor)
        if middle.width * middle.height <= _MOST_READ:
            view = View.of(picture, middle, factor)
            later += [(window, factor) for window in others[:_WINDOWS] if view.blank > _BLANK]
            yield view.trimmed()
    # A warp that is not affine, as a map projection's or a camera's, is nearly so in a small part.
    if side / factors[0] > 1.25 * _SMALL_SIDE:
        later.append((_windows(picture, _SMALL_SIDE * factors[0])[0], factors[0]))
    for window, factor in later:
        yield View.of(picture, window, factor).trimmed()


def _windows(picture: Picture, side: int) -> list[Window]:
    """The middle one, then a cover of the picture from the middle outwards."""
    width, height = (min(side, each) for each in picture.size)
    spare = picture.size[0] - width, picture.size[1] - height
    starts = (np.linspace(0, each, min(ceil(each / (0.75 * side)) + 1, 5)) for each in spare)
    middle = spare[0] / 2, spare[1] / 2
    cover = sorted(product(*starts), key=lambda start: np.hypot(*np.subtract(start, middle)))
    windows = (Window(int(left), int(top), width, height) for left, top in (middle, *cover))
    return list(dict.fromkeys(windows))
