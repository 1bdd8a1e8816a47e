"""From a rough linear map to where every pixel lies in the pattern, by the ring's phases."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ownmark.media.brightness import Plane, Size
from ownmark.schemes.ring.search import Maps
from ownmark.schemes.ring.template import TILE, Template

Points = NDArray[np.float64]
"""(n, 2), as x and y."""

_BLOCKS = 8  # along each side
_FLAT, _BENT = 3, 6  # terms of a warp: 1, x, y, then xx, xy, yy
_WORTH_BENDING = 14  # chi-squared on 6 degrees of freedom
_SHIFTS = 2
_NEGATIVE_HANDICAP = 0.93
_MOST_TILES = 6


def terms(points: Points) -> NDArray[np.float64]:
    x, y = points.T
    return np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], 1)


def _grid(shape: tuple[int, ...]) -> Points:
    return np.asarray(np.mgrid[0 : shape[1] - 1 : 5j, 0 : shape[0] - 1 : 5j].reshape(2, -1).T)


@dataclass(frozen=True)
class Alignment:
    """A point of the picture lies at terms(point - centre) @ warp in the pattern, up to tiles."""

    centre: NDArray[np.float64]
    warp: NDArray[np.float64]  # (6, 2)
    polarity: int = 1  # -1 for a negative
    strength: float = 0  # of the ring, in standard deviations

    @classmethod
    def identity(cls) -> "Alignment":
        return cls(np.zeros(2), np.eye(_BENT, 2, -1))

    @property
    def linear(self) -> Maps:
        """Transposed, the map of points is that of frequencies."""
        return self.warp[1:_FLAT]

    def in_rectified(self, points: Points, shape: tuple[int, ...]) -> Points:
        """Return where these points of a picture of this shape lie once it is rectified."""
        return np.asarray(self._in_pattern(points) - self._frame(shape)[0])

    def _in_pattern(self, points: Points) -> Points:
        return np.asarray(terms(points - self.centre) @ self.warp)

    def _frame(self, shape: tuple[int, ...]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """Return the corner and the size of the rectified picture, in the pattern."""
        placed, reach = self._in_pattern(_grid(shape)), _MOST_TILES * TILE / 2
        corner = np.maximum(placed.min(0) + 8, self.warp[0] - reach) // TILE * TILE
        return corner, np.ceil(np.minimum(placed.max(0), self.warp[0] + reach) - corner).astype(int)

    def rectified(self, brightness: Plane) -> tuple[Plane, NDArray[np.bool_]]:
        """The picture in the pattern's frame from a tile's corner on, and where it has pixels."""
        height, width = brightness.shape
        grid, (corner, size) = _grid(brightness.shape), self._frame(brightness.shape)
        placed = self._in_pattern(grid)
        inverse = np.linalg.lstsq(terms((placed - corner) / TILE), grid)[0].astype(np.float32)
        x, y = (np.arange(side, dtype=np.float32) / TILE for side in size)
        y = y[:, None]
        across, down = (
            (a + c * y + f * y * y) + (b + e * y + d * x) * x for a, b, c, d, e, f in inverse.T
        )
        plane = cv2.remap(
            brightness, across, down, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
        )
        inside = (across >= 0) & (across <= width - 1) & (down >= 0) & (down <= height - 1)
        return np.asarray(plane, np.float32), inside


class Aligner:
    def __init__(self, cleaned: Plane, template: Template) -> None:
        self._template, self._ring = template, template.peaks / TILE
        padded = np.pad(cleaned, [(0, -side % _BLOCKS) for side in cleaned.shape])
        self._block: Size = padded.shape[1] // _BLOCKS, padded.shape[0] // _BLOCKS
        self._rows = padded.reshape(_BLOCKS, self._block[1], -1)
        energy = np.square(self._rows).sum(1).reshape(_BLOCKS**2, -1).sum(1) + 1e-9
        self._weights = energy / energy.sum()
        corners = np.mgrid[:_BLOCKS, :_BLOCKS].reshape(2, -1)[::-1].T * self._block
        middles = corners + (np.array(self._block) - 1) / 2
        self._centre = self._weights @ middles
        self._terms = terms(middles - self._centre)

    def proposals(self, linear: Maps, noise: NDArray[np.float64]) -> Iterator[Alignment]:
        """A spectrum cannot tell a half turn, a negative or a shift. The phases can."""
        warp = np.zeros((_BENT, 2))
        warp[1:_FLAT] = linear
        responses = self._responses(linear) / noise[:, None]
        warp, power = self._refined(responses, warp, _FLAT, known_phases=False)
        bent, more = self._refined(responses, warp, _BENT, known_phases=False)
        warp = bent if more - power > _WORTH_BENDING else warp
        amplitudes = self._turned(responses, warp).sum(1)

        for half_turn in (1, -1):
            facing = responses if half_turn == 1 else responses.conj()
            for shift, polarity in self._shifts(
                amplitudes if half_turn == 1 else amplitudes.conj()
            ):
                start = warp * half_turn
                start[0] = shift
                signed = facing * (polarity * self._template.phasors.conj())[:, None]
                found, strength = self._refined(signed, start, _FLAT, known_phases=True)
                strength = np.sqrt(strength) * (1 if polarity == 1 else _NEGATIVE_HANDICAP)
                yield Alignment(self._centre, found, polarity, float(strength))

    def _responses(self, linear: Maps) -> NDArray[np.complex128]:
        """(peaks, blocks): Fourier coefficients, each phased from its block's middle."""
        frequencies = self._ring @ linear.T
        across, down = (
            np.exp(-2j * np.pi * np.outer(each, np.arange(side) - (side - 1) / 2))
            for each, side in zip(frequencies.T, self._block, strict=True)
        )
        real, imaginary = np.split(
            np.vstack([down.real, down.imag]).astype("f4") @ self._rows, 2, 1
        )
        strips = (real + 1j * imaginary).reshape(_BLOCKS, len(down), _BLOCKS, -1)
        return np.asarray(np.einsum("rkcx,kx->krc", strips, across).reshape(len(down), -1))

    def _turned(self, responses: NDArray[Any], warp: NDArray[Any]) -> NDArray[Any]:
        turns = self._ring @ (self._terms @ warp).T
        # Single precision's sines are five times as quick as the complex exponential.
        angles = (2 * np.pi * (np.rint(turns) - turns)).astype(np.float32)
        return np.asarray(responses * (np.cos(angles) + 1j * np.sin(angles)))

    def _refined(
        self, responses: NDArray[Any], warp: NDArray[Any], count: int, known_phases: bool
    ) -> tuple[NDArray[np.float64], float]:
        """Newton's method on the first terms of a warp. Also the ring's squared strength."""
        first = 0 if known_phases else 1
        basis = self._terms[:, first:count]
        basis = basis if known_phases else basis - self._weights @ basis
        spread = np.linalg.pinv(basis.T * self._weights @ basis, 1e-14, hermitian=True)
        warp = warp.copy()
        for _ in range(4 if count == _FLAT else 8):
            turned = self._turned(responses, warp)
            totals = turned.sum(1)
            if known_phases:
                heights = np.full(len(totals), max(totals.real.mean(), 0.5))
            else:
                turned, heights = turned * totals.conj()[:, None], np.abs(totals) ** 2 + 0.1
            curvature = np.linalg.inv(self._ring.T * heights @ self._ring)
            warp[first:count] += (
                spread @ basis.T @ turned.imag.T @ self._ring @ curvature / (2 * np.pi)
            )
        totals = self._turned(responses, warp).sum(1)
        if known_phases:
            return warp, 2 * max(totals.real.sum(), 0) ** 2 / len(totals)
        return warp, 2 * float(np.square(np.abs(totals)).sum())

    def _shifts(self, amplitudes: NDArray[Any]) -> Iterator[tuple[NDArray[np.int64], int]]:
        spectrum = np.zeros((TILE, TILE // 2 + 1), np.complex64)
        across, down = self._template.peaks.T
        spectrum[across, down] = self._template.phasors * amplitudes.conj()
        fits = fft.irfft2(spectrum)
        favoured = np.maximum(fits, -_NEGATIVE_HANDICAP * fits)
        for _ in range(_SHIFTS):
            x, y = np.unravel_index(favoured.argmax(), fits.shape)
            favoured[np.ix_(np.arange(x - 2, x + 3) % TILE, np.arange(y - 2, y + 3) % TILE)] = 0
            yield np.array([x, y]), 1 if fits[x, y] > 0 else -1
