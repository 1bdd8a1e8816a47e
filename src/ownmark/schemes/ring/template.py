"""What all images of one name share, and the pattern that one copy makes of it.

The plane is cut into tiles. Each holds the ring, and a chip every other pixel. A chip belongs to
one slot: the pilot, an address chip or a test bit. Its sign is that slot's, times a keyed
carrier. Which carrier a tile uses is keyed too, so folding an image does not reveal the chips.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ownmark.keys import Key
from ownmark.media.brightness import Plane
from ownmark.significance import MIN_TEST_BITS

if TYPE_CHECKING:
    from ownmark.schemes.ring.reading import Reading

TILE = 256
CHIPS = TILE // 2  # along a tile's side
CARRIERS = 32
LAYOUT = 64  # tiles along each side, after which the plane repeats
PEAKS = 16
RADIUS = 41 / TILE  # cycles a pixel

TEST_BITS = MIN_TEST_BITS
ADDRESS_BYTES = 5
SYMBOL = 128  # chips of the biorthogonal code for one byte
PILOT = TEST_BITS + ADDRESS_BYTES * SYMBOL  # the last slot

_CHIPS_A_BIT, _CHIPS_AN_ADDRESS_SLOT = 38, 5  # in each tile. The pilot has the rest
_RING_SHARE = 0.27
_BAND = (0.05, 0.08, 0.21, 0.26)  # where the chips' spectrum starts, is full, falls and ends

Signs = NDArray[np.int8]

_STORED = np.dtype(
    [
        ("peaks", "i1", (PEAKS, 2)),
        ("phases", "u1", PEAKS),
        ("slots", ">u2", CHIPS**2),
        ("carriers", "u1", CARRIERS * CHIPS**2 // 8),
        ("layout", "u1", (LAYOUT, LAYOUT)),
    ]
)


@dataclass(frozen=True)
class Template:
    content: bytes

    @classmethod
    def draw(cls, key: Key) -> "Template":
        stored = np.zeros((), _STORED)
        stored["peaks"] = _draw_peaks(key.derive("peaks"))
        stored["phases"] = key.derive("phases").integers(256, PEAKS)
        counts = [_CHIPS_A_BIT] * TEST_BITS + [_CHIPS_AN_ADDRESS_SLOT] * (PILOT - TEST_BITS)
        slots = np.repeat(np.arange(PILOT + 1), [*counts, CHIPS**2 - sum(counts)])
        order = np.argsort(key.derive("slots").integers(2**32, CHIPS**2), kind="stable")
        stored["slots"] = slots[order]
        stored["carriers"] = key.derive("carriers").integers(256, CARRIERS * CHIPS**2 // 8)
        layout = key.derive("layout").integers(2 * CARRIERS, LAYOUT**2)
        stored["layout"] = layout.reshape(LAYOUT, LAYOUT)
        return cls(stored.tobytes())

    def __reduce__(self) -> tuple[Callable[[bytes], "Template"], tuple[bytes]]:
        return template_of, (self.content,)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    @cached_property
    def peaks(self) -> NDArray[np.int64]:
        """(PEAKS, 2) as x and y, in cycles a tile. The other half of the ring mirrors them."""
        return self._part("peaks")

    @cached_property
    def phasors(self) -> NDArray[np.complex128]:
        return np.exp(2j * np.pi * self._part("phases") / 256)

    @cached_property
    def slots(self) -> NDArray[np.int64]:
        return self._part("slots")

    @cached_property
    def ranks(self) -> NDArray[np.int64]:
        """Each chip's place among all of a tile's, in order of slot."""
        ranks = np.empty(CHIPS**2, np.int64)
        ranks[np.argsort(self.slots.astype(np.uint16), kind="stable")] = np.arange(CHIPS**2)
        return ranks

    @cached_property
    def carriers(self) -> Plane:
        """(2 * CARRIERS, chips). The second half negates the first."""
        bits = np.unpackbits(self._part("carriers").astype(np.uint8)).reshape(CARRIERS, -1)
        signs = bits.astype(np.float32) * 2 - 1
        return np.concatenate([signs, -signs])

    @cached_property
    def pilot_chips(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.slots == PILOT)

    @cached_property
    def pilot_carriers(self) -> Plane:
        return self.carriers[:, self.pilot_chips].T

    @cached_property
    def layout(self) -> NDArray[np.int64]:
        """Each tile's carrier, by row and column."""
        return self._part("layout")

    @cached_property
    def ring(self) -> Plane:
        """One tile of the ring alone, of unit power."""
        across, down = np.exp(2j * np.pi * self.peaks.T[..., None] * np.arange(TILE) / TILE)
        waves = (down.T * self.phasors) @ across
        return np.asarray(waves.real * np.sqrt(2 / PEAKS), np.float32)

    def laid(
        self, tile: Callable[[int], Plane], side: int, left: int, top: int, width: int, height: int
    ) -> Plane:
        """A window of the plane, from each carrier's tile of `side` cells."""
        rows = range(top // side, (top + height - 1) // side + 1)
        columns = range(left // side, (left + width - 1) // side + 1)
        strips = [
            np.hstack([tile(self.layout[r % LAYOUT, c % LAYOUT]) for c in columns]) for r in rows
        ]
        return np.vstack(strips)[top % side :, left % side :][:height, :width]

    def test_bits(self, copy_key: Key) -> Signs:
        """Uniform signs. They hang on the template's digest, so no template can suit them."""
        stream = copy_key.derive("ring-bits", self.digest).stream(TEST_BITS // 8)
        return np.unpackbits(np.frombuffer(stream, np.uint8)).astype(np.int8) * 2 - 1

    def _part(self, name: str) -> NDArray[np.int64]:
        return np.asarray(np.frombuffer(self.content, _STORED)[0][name], np.int64)


@lru_cache(8)
def template_of(content: bytes) -> Template:
    """The same object each time, so that its tables are built once."""
    return Template(content)


class Pattern:
    """One copy's mark over the whole plane, of unit power. Bits of 0 leave their chips out."""

    loudness, floor = 1.0, 0.0

    def __init__(self, template: Template, test_bits: Signs, address: bytes | None) -> None:
        self.template, self.test_bits = template, test_bits
        coded = encode_address(address) if address else np.zeros(PILOT - TEST_BITS)
        self._signs = np.concatenate([test_bits, coded, [1]])[template.slots]
        self._tiles: dict[int, Plane] = {}

    def window(self, left: int, top: int, width: int, height: int) -> Plane:
        return self.template.laid(self._tile, TILE, left, top, width, height)

    def change(self, brightness: Plane, strength: Plane, left: int, top: int) -> Plane:
        return strength * self.window(left, top, brightness.shape[1], brightness.shape[0])

    def read_back(self, reading: "Reading") -> NDArray[np.float64]:
        return reading.chips.test

    def _tile(self, carrier: int) -> Plane:
        if carrier not in self._tiles:
            spaced = np.zeros((TILE, TILE), np.float32)
            spaced[::2, ::2] = (self.template.carriers[carrier] * self._signs).reshape(CHIPS, CHIPS)
            chips = fft.irfft2(fft.rfft2(spaced) * _band()) * (1 - _RING_SHARE) ** 0.5
            self._tiles[carrier] = chips + _RING_SHARE**0.5 * self.template.ring
        return self._tiles[carrier]


def encode_address(address: bytes) -> Signs:
    return _codewords()[list(address)].ravel()


def decode_address(scores: NDArray[np.floating]) -> bytes:
    """The likeliest address. Only the ledger can say whether it is one."""
    return bytes((scores.reshape(ADDRESS_BYTES, SYMBOL) @ _codewords().T).argmax(1).tolist())


@cache
def _codewords() -> Signs:
    """The rows of Sylvester's Hadamard matrix, then their negatives."""
    numbers = np.arange(SYMBOL)
    rows = 1 - 2 * (np.bitwise_count(numbers[:, None] & numbers) % 2).astype(np.int8)
    return np.concatenate([rows, -rows])


@cache
def _band() -> Plane:
    """It gives chips on every other pixel unit power."""
    gains = np.interp(np.hypot(fft.fftfreq(TILE)[:, None], fft.fftfreq(TILE)), _BAND, (0, 1, 1, 0))
    return np.asarray(gains[:, : TILE // 2 + 1] / np.sqrt(np.mean(gains**2) / 4), np.float32)


def _draw_peaks(key: Key) -> NDArray[np.int64]:
    """One in each sector of a half ring. None is near an axis, where pictures are strongest."""
    points = np.mgrid[-TILE // 4 : TILE // 4, 3 : TILE // 4].reshape(2, -1).T
    near = np.abs(np.hypot(*points.T) - RADIUS * TILE) < 1
    points = points[near & (np.abs(points[:, 0]) > 2)]
    sectors = np.array_split(points[np.argsort(np.arctan2(*points.T), kind="stable")], PEAKS)
    picks = key.integers(2**32, PEAKS)
    return np.array([each[pick % len(each)] for each, pick in zip(sectors, picks, strict=True)])
