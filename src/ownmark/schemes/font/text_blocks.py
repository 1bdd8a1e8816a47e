"""Find blocks of printed text by their lines alone, even where no character can be made out.

Lines of print are evenly spaced, with plain paper between them. Each varies along its length, and
unlike its neighbours. Blinds and ruled paper do not vary, and bricks and windows repeat.
The rows of a chart are told from print by `is_writing`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage
from scipy.spatial.distance import cdist

from ownmark.media.brightness import Plane, reduced, shrunk
from ownmark.schemes.font.coverage import Coverage

Points = NDArray[np.float64]

_TILE = 32
_LEAST_PITCH, _MOST_PITCH = 2.3, 8.5  # from line to line, in the pixels of one level
_LEAST_CONTRAST, _LEAST_PEAK = 3, 0.2
_LINES, _LENGTH, _STEPS = 4, 8, 8  # a strip's height and width in pitches, and samples to a pitch
_LEAST_TILES, _LEAST_OVERLAPPING_TILES = 4, 7
_LEGIBLE_PITCH, _WIDEST_EDGE = 11, 0.2  # as for text at 55 dpi: in pixels, and of its height
_MOST_DISTINCT_IN_BLOCKS = 0.6
# In small print, tops and feet correlate by 0.25 or more, the ink varies by less than 0.6 of its
# mean, and a line correlates with itself further on by less than 0.4.
_LEAST_STEMS, _MOST_STEMS, _SHARP_BARS, _MOST_REPEATING = 0.05, 0.9, 0.8, 0.6

_TAPER = np.outer(*[np.hanning(_TILE + 2)[1:-1]] * 2).astype(np.float32)
_FREQUENCIES = np.stack(np.meshgrid(*[fft.fftfreq(_TILE)] * 2), -1).reshape(-1, 2)
_CYCLES = np.hypot(*_FREQUENCIES.T)
_BESIDE = cdist(_FREQUENCIES, _FREQUENCIES, "chebyshev") < 1.5 / _TILE
_PROBES = (np.indices((3, 3)).reshape(2, -1).T - 1) * _TILE / 3


@dataclass(frozen=True)
class TextBlock:
    """In the picture's pixels."""

    centres: Points  # of its tiles
    side: float  # of a tile
    legible: bool  # whether it is large and sharp enough to be read

    @property
    def box(self) -> Points:
        return np.array([self.centres.min(0) - 2 * self.side, self.centres.max(0) + 2 * self.side])

    def is_in(self, covered: Coverage) -> bool:
        return bool((~_covered(self.centres, self.side / _TILE, covered)).sum() < _LEAST_TILES)


def text_blocks(brightness: Plane, covered: Coverage) -> Iterator[TextBlock]:
    """Yield those that lie outside what is covered, the smallest print first."""
    level, scale = brightness, 1
    while min(level.shape) >= _TILE:
        few = level.size < 500_000
        step, least = (_TILE // 2, _LEAST_OVERLAPPING_TILES) if few else (_TILE, _LEAST_TILES)
        tiles = np.lib.stride_tricks.sliding_window_view(level, (_TILE, _TILE))[::step, ::step]
        cells = np.argwhere(tiles[..., ::2].std((2, 3)) > _LEAST_CONTRAST)
        centres: Points = cells[:, ::-1].astype(np.float64) * step + (_TILE - 1) / 2
        rows = np.flatnonzero(~_covered(centres * scale, scale, covered))
        pitches, periodic = _pitches(tiles[tuple(cells[rows].T)])
        rows, pitches = rows[periodic], pitches[periodic]
        printed = _is_print(_strips(level, centres[rows], pitches, _STEPS))
        rows, pitches = rows[printed], pitches[printed]

        grid = np.zeros(tiles.shape[:2], bool)
        grid[tuple(cells[rows].T)] = True
        groups = ndimage.label(ndimage.binary_dilation(grid))[0][tuple(cells[rows].T)]
        for group in np.flatnonzero(np.bincount(groups) >= least):
            own, apart = centres[rows[groups == group]] * scale, pitches[groups == group] * scale
            legible = _is_legible(brightness, own, apart)
            if legible or is_writing(_lines(level, own / scale, apart / scale)):
                yield TextBlock(own, _TILE * scale, legible)
        level, scale = shrunk(level, reduced((level.shape[1], level.shape[0]), 2)), 2 * scale


def is_writing(lines: Plane) -> bool:
    """Return whether rows of marks may be letters, and are no curves, bars or mesh.

    `lines` is (lines, 3, length): the ink just above the middle of each, at it, and just below.
    Letters have stems, so their tops and feet are partly alike. A curve is either above or below,
    and a bar is the same all the way down, which letters are only when blur has evened them out.
    """
    if not len(lines):
        return False
    details = lines - ndimage.uniform_filter1d(lines, 2 * _STEPS, 2)
    spreads = details.std(2) + 1e-9
    shared, most = (details[:, 0] * details[:, 2]).mean(1), spreads[:, 0] * spreads[:, 2]
    curves = shared.sum() < _LEAST_STEMS * most.sum()
    sharp = np.median(spreads[:, 1] / (np.abs(lines[:, 1].mean(1)) + 1e-9)) > _SHARP_BARS
    bars = sharp and np.median(shared / most) > _MOST_STEMS
    echoes = fft.irfft(np.square(np.abs(fft.rfft(details, 2 * details.shape[2]))).sum(1))
    mesh = np.median(echoes[:, 3 : 3 * _STEPS].max(1) / (echoes[:, 0] + 1e-9)) > _MOST_REPEATING
    return not (curves or bars or mesh)


def _lines(plane: Plane, centres: Points, pitches: Points) -> Plane:
    """Return the ink along the lines of some tiles, as `is_writing` takes it."""
    some = slice(None, None, len(centres) // 32 + 1)
    strips = _strips(plane, centres[some], pitches[some], _STEPS)
    paper = _ink_and_paper(strips)[1].mean((1, 2))
    ink = strips - paper[:, None, None, None]
    rows = (np.abs(ink.mean((1, 3))).argmax(1)[:, None] + (-1, 0, 1)) % _STEPS
    lines = np.take_along_axis(ink, rows[:, None, :, None], 2)
    return np.asarray(lines.reshape(-1, *lines.shape[2:]))


def _covered(centres: Points, scale: float, covered: Coverage) -> NDArray[np.bool_]:
    return np.asarray(covered.holds(centres[:, None] + scale * _PROBES).mean(1) > 0.3)


def _pitches(tiles: Plane) -> tuple[Points, NDArray[np.bool_]]:
    """Return each tile's step from one line to the next, and whether it has lines at all."""
    flat = (tiles - tiles.mean((1, 2), keepdims=True)) * _TAPER
    power = np.square(np.abs(fft.fft2(flat))).reshape(-1, _TILE**2) * (_CYCLES > 1.9 / _TILE)
    peaks = power.argmax(1)
    around = power * _BESIDE[peaks]
    frequency = around @ _FREQUENCIES / (around.sum(1, keepdims=True) + 1e-9)
    cycles = np.hypot(*frequency.T) + 1e-9
    strong = 2 * around.sum(1) > _LEAST_PEAK * power.sum(1)
    spaced = (cycles > 1 / _MOST_PITCH) & (cycles < 1 / _LEAST_PITCH)
    return frequency / cycles[:, None] ** 2, strong & spaced


def _strips(plane: Plane, centres: Points, pitches: Points, steps: int) -> Plane:
    """Return (tiles, lines, steps, length): the lines around each centre, made level."""
    down, along = (np.arange(n * steps) / steps - n / 2 for n in (_LINES, _LENGTH))
    sides = pitches[:, ::-1] * (1, -1)
    middles, downs, alongs = (each.T[::-1, :, None, None] for each in (centres, pitches, sides))
    places = middles + downs * down[:, None] + alongs * along
    values = ndimage.map_coordinates(plane, places, order=1, mode="nearest")
    return np.asarray(values.reshape(-1, _LINES, steps, len(along)))


def _ink_and_paper(strips: Plane) -> tuple[Plane, Plane]:
    """Return the middles of the lines, and of the gaps, which vary less whatever their shade."""
    tiles, shades = np.arange(len(strips)), strips.mean((1, 3))
    dark, light = strips[tiles, :, shades.argmin(1)], strips[tiles, :, shades.argmax(1)]
    on_light = (light.std((1, 2)) < dark.std((1, 2)))[:, None, None]
    return np.where(on_light, dark, light), np.where(on_light, light, dark)


def _is_print(strips: Plane) -> NDArray[np.bool_]:
    ink, paper = _ink_and_paper(strips)
    contrasts = np.abs((paper - ink).mean(2))
    contrast = contrasts.mean(1)
    details = ink - ndimage.uniform_filter1d(ink, 2 * _STEPS, 2)
    variation = np.median(details.std(2), 1)
    alike = np.abs([(details[:, lag:] * details[:, :-lag]).mean((1, 2)) for lag in (1, 2)]).max(0)
    return np.asarray(
        (np.sort(contrasts)[:, 1] > np.maximum(0.6 * contrast, 3 * _LEAST_CONTRAST))
        & (paper.std((1, 2)) < np.minimum(0.3 * contrast, 1.2 * variation))
        & (variation > 0.12 * contrast)
        & (alike < 0.35 * details.var((1, 2)))
    )


def _distinct_share(brightness: Plane, centre: Points, reach: float) -> float:
    """Return the share of the rows or columns around a point that differ from the one before.

    A small picture that was enlarged into blocks has sharp edges, but no more detail than it had.
    """
    (left, top), (right, bottom) = np.maximum([centre - reach, centre + reach], 0).astype(int)
    patch = brightness[top:bottom, left:right]
    changes = (np.abs(np.diff(patch, axis=axis)).mean(1 - axis) for axis in (0, 1))
    return max(float((each > 0.3 * each.mean()).mean()) for each in changes)


def _is_legible(brightness: Plane, centres: Points, pitches: Points) -> bool:
    """Return whether the print is large enough, and its strokes sharp for its height."""
    pitch, some = np.median(np.hypot(*pitches.T)), slice(None, None, len(centres) // 16 + 1)
    distinct = np.median([_distinct_share(brightness, each, 3 * pitch) for each in centres[some]])
    if pitch * (distinct if distinct < _MOST_DISTINCT_IN_BLOCKS else 1) < _LEGIBLE_PITCH:
        return False
    strips = _strips(brightness, centres[some], pitches[some], 4 * _STEPS)
    ink, paper = _ink_and_paper(strips)
    darkness = np.abs(strips - np.median(paper, (1, 2))[:, None, None, None])
    profile = darkness.mean((1, 3))
    height = (profile > 0.5 * profile.max(1, keepdims=True)).sum(1)
    steepest = np.percentile(np.abs(np.diff(ink)), 95, (1, 2))
    edge = np.percentile(darkness, 98, (1, 2, 3)) / (steepest + 1e-9)
    return bool(np.median(edge / np.maximum(height, 1)) < _WIDEST_EDGE)
