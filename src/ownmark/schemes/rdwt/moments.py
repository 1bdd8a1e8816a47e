"""Blocks of a band, and their fast radial harmonic Fourier moments (FRHFMs)."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from ownmark.media.brightness import Plane

BLOCK = 8
ORDERS = ((0, 1), (1, 1), (2, 1), (0, 2), (1, 2), (2, 2), (0, 3), (1, 3))
"""Radial and angular. With no angular order a moment is real, and its magnitude is not Rayleigh."""

Moments = NDArray[np.complex64]

_POLAR = 64


def blocks_of(band: Plane) -> Plane:
    """(rows, columns, BLOCK * BLOCK). The band's sides are multiples of BLOCK."""
    rows, columns = (side // BLOCK for side in band.shape)
    return band.reshape(rows, BLOCK, columns, BLOCK).swapaxes(1, 2).reshape(rows, columns, -1)


def band_of(blocks: Plane) -> Plane:
    rows, columns, _ = blocks.shape
    return blocks.reshape(rows, columns, BLOCK, BLOCK).swapaxes(1, 2).reshape(rows * BLOCK, -1)


def fast_moments(block: NDArray[np.floating]) -> NDArray[np.complex128]:
    """The ORDERS of the disc inside a square: the integral of f T_n(r) exp(-i m θ) r, over 2π.

    T_0 is 1/√r. Odd T_n is √(2/r) sin((n+1)πr), and even T_n is √(2/r) cos(nπr). So on a polar
    grid, with f weighted by √r, each moment is the sum of two bins of one 2-D FFT.
    """
    radii = (np.arange(_POLAR)[:, None] + 0.5) / _POLAR
    angles = 2 * np.pi * np.arange(_POLAR) / _POLAR
    places = np.array([radii * np.sin(angles), radii * np.cos(angles)])
    polar = ndimage.map_coordinates(
        block, (places + 1) * len(block) / 2 - 0.5, order=1, mode="nearest"
    )
    bins = fft.fft2(polar * np.sqrt(radii)) / _POLAR**2
    bins *= np.exp(-1j * np.pi * fft.fftfreq(_POLAR))[:, None]  # the radii start half a step out

    def moment(radial: int, angular: int) -> complex:
        outwards, inwards = bins[(radial + 1) // 2, angular], bins[-((radial + 1) // 2), angular]
        if radial == 0:
            return complex(outwards)
        return complex((inwards - outwards) / 1j if radial % 2 else inwards + outwards) / 2**0.5

    return np.array([moment(*order) for order in ORDERS])


def moments_of(blocks: Plane) -> Moments:
    """(..., ORDERS). Moments are linear, so one product with those of each pixel gives all."""
    flat = blocks.reshape(-1, BLOCK**2) @ _kernel()
    return np.asarray(flat.view(np.complex64).reshape(*blocks.shape[:-1], -1))


def adjoint(moments: Moments) -> Plane:
    flat = np.ascontiguousarray(moments).view(np.float32).reshape(-1, 2 * len(ORDERS))
    return np.asarray((flat @ _kernel().T).reshape(*moments.shape[:-1], -1))


@cache
def _kernel() -> Plane:
    """Each moment is scaled to unit length, so that they are all of one size in noise."""
    kernel = np.array([fast_moments(pixel.reshape(BLOCK, BLOCK)) for pixel in np.eye(BLOCK**2)])
    kernel = (kernel / np.linalg.norm(kernel, axis=0)).astype(np.complex64)
    return np.asarray(kernel.view(np.float32))
