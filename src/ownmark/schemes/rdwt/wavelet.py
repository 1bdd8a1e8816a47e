"""Two detail bands of the redundant discrete wavelet transform, by the à trous algorithm."""

import cv2
import numpy as np

from ownmark.media.brightness import Plane

_LOW = np.array([1 + 3**0.5, 3 + 3**0.5, 3 - 3**0.5, 1 - 3**0.5]) / 32**0.5  # Daubechies' db2
_HIGH = _LOW[::-1] * (1, -1, 1, -1)


def _second_level(taps: Plane) -> Plane:
    """Level 1's low pass, then these taps with a hole after each. Its length is odd."""
    return np.convolve(_LOW, np.kron(taps, (1, 0))).astype(np.float32)


_SMOOTH, _DETAIL = _second_level(_LOW), _second_level(_HIGH)
_BANDS = (_SMOOTH, _DETAIL), (_DETAIL, _SMOOTH)  # across, then down


def detail_bands(picture: Plane) -> list[Plane]:
    """Level 2's horizontal and vertical detail. Nothing is decimated, so both have its size."""
    return [np.asarray(cv2.sepFilter2D(picture, -1, *band), np.float32) for band in _BANDS]


def adjoint(bands: list[Plane]) -> Plane:
    """The picture whose bands agree best with these, up to scale. The two have no inverse."""
    first, second = (
        cv2.sepFilter2D(band, -1, across[::-1], down[::-1], borderType=cv2.BORDER_CONSTANT)
        for band, (across, down) in zip(bands, _BANDS, strict=True)
    )
    return np.asarray(first + second, np.float32)
