"""One copy's mark: the ring and pilot for geometry, and every bit in the moments' magnitudes."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ownmark.keys import Key
from ownmark.media.brightness import Plane, shrunk
from ownmark.schemes.rdwt import detector, model
from ownmark.schemes.rdwt.moments import BLOCK, Moments
from ownmark.schemes.rdwt.payload import Payload
from ownmark.schemes.rdwt.reading import detect
from ownmark.schemes.rdwt.slots import BLOCKS, adjoint, slots_of, transform
from ownmark.schemes.ring.reading import Reading
from ownmark.schemes.ring.template import Pattern, Signs, Template

_GEOMETRY = 0.7  # of the ring's usual amplitude, which takes a fifth of the power
_MAGNITUDES = 0.79  # of the power
_A1 = 6  # times the place's strength, over its gamma
_STEPS, _RATE = 3, 0.15


class MessageMark:
    loudness, floor = 1.23, 0.65

    def __init__(self, template: Template, test_bits: Signs, payload: Payload, key: Key) -> None:
        """`key` is that of the name's patterns."""
        self.template, self.test_bits = template, test_bits
        self._payload, self._key = payload, key
        self._geometry = Pattern(template, 0 * test_bits, address=None)
        self._signs = np.concatenate([test_bits, payload.coded(key)])[slots_of(template)]

    def change(self, brightness: Plane, strength: Plane, left: int, top: int) -> Plane:
        height, width = brightness.shape
        ring = self._geometry.change(brightness, strength, left, top) * np.float32(_GEOMETRY)
        margins = [
            (start % BLOCK, -(start + side) % BLOCK)
            for start, side in ((top, height), (left, width))
        ]
        host = transform(np.pad(brightness + ring, margins, "edge"))
        rows, columns = host.shape[:2]

        magnitudes = np.abs(host)
        gamma = model.fit_locally(magnitudes)
        a1 = _A1 * shrunk(strength, (columns, rows))[..., None, None] / gamma
        signs = self._window(left // BLOCK, top // BLOCK, columns, rows)
        wanted = np.multiply(gamma, detector.embed(np.divide(magnitudes, gamma), a1, signs))
        change = pixel_change(host, wanted)[top % BLOCK :, left % BLOCK :][:height, :width]
        budget = np.sqrt(_MAGNITUDES) * cv2.norm(strength)
        return np.asarray(ring + change * np.float32(min(budget / (cv2.norm(change) + 1e-9), 2)))

    def read_back(self, reading: Reading) -> NDArray[np.float64] | None:
        detection = detect(reading, self.template, self._key)
        return detection.test if detection.payload == self._payload else None

    def _window(self, left: int, top: int, columns: int, rows: int) -> Plane:
        def tile(carrier: int) -> Plane:
            signs = self.template.carriers[carrier] * self._signs
            return np.asarray(signs.reshape(BLOCKS, BLOCKS, 2, -1))

        return self.template.laid(tile, BLOCKS, left, top, columns, rows)


def pixel_change(host: Moments, wanted: Plane) -> Plane:
    """A change to a picture that takes its moments' magnitudes towards those wanted.

    The bands are redundant, so most of a change written into one is lost on the way back to
    pixels. Landweber's iteration solves for the pixels in least squares.
    """

    def step(moments: Moments) -> Plane:
        magnitudes = np.abs(moments)
        return adjoint(moments * (_RATE * (wanted - magnitudes) / (magnitudes + 1e-6)))

    change = step(host)
    for _ in range(_STEPS - 1):
        change += step(host + transform(change))
    return change
