"""Find the ring in a spectrum. Each proposal maps the ring's frequencies to a picture's."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ownmark.media.brightness import Plane
from ownmark.schemes.ring.template import PEAKS, RADIUS

Maps = NDArray[np.float64]
"""(..., 2, 2). A picture's frequency, as x and y, is the map times the ring's."""

LOWEST, HIGHEST = RADIUS / 2.9, RADIUS / 0.39  # cycles a pixel, for scales of 0.39 to 2.9
_BRIGHTEST = 12  # times the noise. Past this, one stray peak could pass for a ring
_PAIRED = 22
_MOST_STRETCH = 2.1


@dataclass(frozen=True)
class Spectrum:
    """Power over that of its neighbourhood: rows from -1/2 to 1/2, columns from 0 to 1/2."""

    power: Plane
    floor: Plane  # that neighbourhood's power, coarsely
    side: float  # of the picture, which sets how narrow a peak is

    @classmethod
    def of(cls, cleaned: Plane, padding: float = 2) -> "Spectrum":
        padded = [min(int(padding * side), max(1536, side)) for side in cleaned.shape]
        shape = [2 * fft.next_fast_len(-(-side // 2), real=True) for side in padded]
        power = fft.fftshift(np.square(np.abs(fft.rfft2(cleaned, shape))), 0)
        floor = cv2.blur(cv2.resize(power, (32, 64), interpolation=cv2.INTER_AREA), (3, 3))
        power /= cv2.resize(floor, power.shape[::-1]) + 1e-12
        return cls(power, np.asarray(floor, np.float32), float(np.sqrt(cleaned.size)))

    @cached_property
    def bins(self) -> NDArray[np.float32]:
        """Bins to one cycle a pixel, in x and y."""
        return np.array([2 * (self.power.shape[1] - 1), self.power.shape[0]], np.float32)

    @cached_property
    def levels(self) -> NDArray[np.uint8]:
        return np.asarray(np.minimum(self.power, _BRIGHTEST) * (255 / _BRIGHTEST), np.uint8)

    @cached_property
    def widened(self) -> NDArray[np.uint8]:
        return np.asarray(cv2.dilate(self.levels, np.ones((3, 3))), np.uint8)

    def at(self, table: NDArray[Any], x: Plane, y: Plane) -> NDArray[Any]:
        """A table's values at frequencies of either half plane."""
        columns = np.abs(x) * self.bins[0]
        rows = y * np.copysign(self.bins[1], x) + self.bins[1] // 2
        return cv2.remap(table, columns, rows, cv2.INTER_LINEAR)

    def noise(self, frequencies: NDArray[np.float64]) -> NDArray[np.float64]:
        """The deviation of a Fourier coefficient at each of (n, 2) frequencies."""
        x, y = frequencies.T
        cells = np.array([(y * np.copysign(1, x) + 0.5), 2 * np.abs(x)]).clip(0, 0.999)
        rows, columns = (cells.T * self.floor.shape).astype(int).T
        return np.asarray(np.sqrt(self.floor[rows, columns] + 1e-12, dtype=np.float64))

    def strength(self, maps: Maps, ring: NDArray[np.float64], loose: bool = False) -> Plane:
        """The power at the ring's peaks under each map, summed. Chance gives about PEAKS."""
        totals = []
        for part in np.array_split(maps.astype(np.float32), len(maps) // 30_000 + 1):
            x, y = (part[:, axis] @ ring.T.astype(np.float32) for axis in (0, 1))
            totals.append(self.at(self.widened if loose else self.levels, x, y).sum(1, np.uint16))
        return np.asarray(np.concatenate(totals) * np.float32(_BRIGHTEST / 255))

    def snapped(self, frequencies: NDArray[np.float64], reach: float) -> NDArray[np.float64]:
        """Each of (n, 2) frequencies, moved to the brightest place within reach."""
        near = frequencies[:, None] + np.mgrid[-reach:reach:13j, -reach:reach:13j].reshape(2, -1).T
        if not len(near):
            return frequencies
        x, y = near.astype(np.float32).transpose(2, 0, 1)
        return np.asarray(near[np.arange(len(near)), self.at(self.power, x, y).argmax(1)])

    def peaks(self, count: int) -> NDArray[np.float64]:
        """The brightest, apart from those on the axes and on JPEG's grid."""
        rows, columns = np.divmod(np.flatnonzero(self.power > 5), self.power.shape[1])
        heights = self.power[rows, columns]
        summit = heights >= cv2.dilate(self.power, np.ones((5, 5)))[rows, columns]
        found = np.stack([columns, rows - self.bins[1] // 2], 1) / self.bins
        radii, off_grid = np.hypot(*found.T), np.abs((found + 1 / 16) % (1 / 8) - 1 / 16)
        usable = summit & (radii > LOWEST) & (radii < HIGHEST)
        usable &= (np.abs(found).min(1) > 1.5 / self.side) & (off_grid.max(1) > 1 / self.side)
        return np.asarray(found[usable][np.argsort(-heights[usable])[:count]], np.float64)


@dataclass(frozen=True)
class LogPolar:
    """A grid of frequencies on which every turn and change of size is a shift of the ring."""

    pitch: float
    lowest: float = LOWEST
    highest: float = HIGHEST

    @classmethod
    def suiting(cls, side: float, lowest: float = LOWEST, highest: float = HIGHEST) -> "LogPolar":
        """Return the grid that is as fine as the peaks of a picture with this side."""
        return cls(min(0.7 / (1.5 * RADIUS * side), 0.012), lowest, highest)

    def totals(self, spectrum: Spectrum, ring: NDArray[np.float64]) -> NDArray[np.uint8]:
        """Return the ring's mean level for each mirroring, turn and size."""
        polar = spectrum.at(spectrum.levels, *self._frequencies) // PEAKS
        polar, turns = np.concatenate([polar, polar]), len(self._angles)
        outwards = self._outwards(ring)
        width = len(self._radii) - np.ptp(outwards)
        totals = np.zeros((2, turns, width), np.uint8)
        for total, mirror in zip(totals, (1, -1), strict=True):
            onwards = np.rint(np.arctan2(mirror * ring[:, 1], ring[:, 0]) / np.pi * turns) % turns
            for turn, out in zip(onwards.astype(int), outwards - outwards.min(), strict=True):
                total += polar[turn : turn + turns, out : out + width]
        return totals

    def best(self, totals: NDArray[Any], ring: NDArray[np.float64], count: int) -> Maps:
        """Return the maps with the highest totals, no two of them neighbours."""
        totals, inner, maps = totals.copy(), -self._outwards(ring).min(), []
        for _ in range(count):
            mirrored, turn, out = np.unravel_index(totals.argmax(), totals.shape)
            totals[mirrored, max(turn - 3, 0) : turn + 4, max(out - 3, 0) : out + 4] = 0
            turned = rotations(self._angles[turn])[0] * [1, 1 - 2 * mirrored]
            maps.append(turned * self._radii[out + inner] / RADIUS)
        return np.array(maps, np.float64)

    def upright(self, ring: NDArray[np.float64]) -> tuple[slice, int]:
        """Return where the totals have the right angles, and where they have the original size."""
        size = np.abs(self._radii - RADIUS).argmin() + self._outwards(ring).min()
        return slice(None, None, len(self._angles) // 2), int(size)

    def _outwards(self, ring: NDArray[np.float64]) -> NDArray[np.int64]:
        return np.asarray(np.rint(np.log(np.hypot(*ring.T) / RADIUS) / self.pitch), np.int64)

    @cached_property
    def _angles(self) -> Plane:
        turns = 2 * round(np.pi / 2 / self.pitch)  # An even number has each right angle.
        return (np.arange(turns) * np.pi / turns - np.pi / 2).astype(np.float32)[:, None]

    @cached_property
    def _radii(self) -> Plane:
        first, last = np.log(np.array([self.lowest, self.highest]) / RADIUS) / self.pitch
        return np.asarray(RADIUS * np.exp(np.arange(round(first), last) * self.pitch), np.float32)

    @cached_property
    def _frequencies(self) -> tuple[Plane, Plane]:
        return self._radii * np.cos(self._angles), self._radii * np.sin(self._angles)


def by_rotation_and_scale(spectrum: Spectrum, ring: NDArray[np.float64], count: int) -> Maps:
    """Try every turn, size and mirroring."""
    grid = LogPolar.suiting(spectrum.side)
    return grid.best(grid.totals(spectrum, ring), ring, count)


def by_width_and_height(spectrum: Spectrum, ring: NDArray[np.float64], count: int) -> Maps:
    """Try every scale of each axis, as a resize out of proportion or a map projection gives."""
    pitch = max(1 / (1.5 * RADIUS * spectrum.side), 0.006)
    scales = np.exp(np.arange(np.log(LOWEST), np.log(HIGHEST), pitch)) / RADIUS
    across, down = (each.ravel() for each in np.meshgrid(scales, scales))
    mild = np.abs(np.log(across / down)) < np.log(_MOST_STRETCH)
    maps = np.stack([across[mild], down[mild]], 1)[:, None] * np.eye(2)
    maps = np.concatenate([maps, maps * [1, -1]])
    return maps[np.argpartition(-spectrum.strength(maps, ring), count)[:count]]


def by_peaks(spectrum: Spectrum, ring: NDArray[np.float64], count: int) -> Maps:
    """Any linear map: take two bright peaks for each two of the ring's, and see if the rest fit."""
    seen, ours = _wide_pairs(spectrum.peaks(_PAIRED)), _wide_pairs(ring)
    ours = np.concatenate([ours, ours[..., ::-1]])
    ours = np.linalg.inv(np.concatenate([ours, ours * [1, -1]]))
    maps = np.tensordot(seen, ours, (2, 1)).swapaxes(1, 2).reshape(-1, 2, 2)
    area = np.abs(maps[:, 0, 0] * maps[:, 1, 1] - maps[:, 0, 1] * maps[:, 1, 0])
    mild = np.einsum("nij,nij->n", maps, maps) < (_MOST_STRETCH + 1 / _MOST_STRETCH) * area
    return best_of(spectrum, ring, maps[mild], count)


def best_of(spectrum: Spectrum, ring: NDArray[np.float64], maps: Maps, count: int) -> Maps:
    if not len(maps):
        return maps
    return maps[np.argsort(-spectrum.strength(maps, ring, loose=True))[:count]]


def rotations(angles: NDArray[np.floating]) -> Maps:
    cosine, sine = np.cos(angles), np.sin(angles)
    return np.stack([cosine, -sine, sine, cosine], -1).reshape(-1, 2, 2).astype(np.float64)


def _wide_pairs(points: NDArray[np.float64]) -> Maps:
    """Pairs, as columns, that lie far enough from one line to fix a map."""
    pairs = np.array(list(combinations(points, 2))).reshape(-1, 2, 2).swapaxes(1, 2)
    return np.asarray(
        pairs[np.abs(np.linalg.det(pairs)) > 0.6 * np.linalg.norm(pairs, axis=1).prod(1)]
    )
