"""What all images of one name share, and the pattern that one copy makes of it.

The plane is cut into tiles. Each holds the ring, and a chip every other pixel. A chip belongs to
one slot: the pilot, an address chip or a test bit. Its sign is that slot's, times a keyed
carrier. Which carrier a tile uses is keyed too, so folding an image does not reveal the chips.
"""

import hashlib
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ownmark.keys import Key
from ownmark.media.brightness import Plane
from ownmark.significance import MIN_TEST_BITS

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

    def test_bits(self, copy_key: Key) -> Signs:
        """Uniform signs. They hang on the template's digest, so no template can suit them."""
        stream = copy_key.derive("ring-bits", self.digest).stream(TEST_BITS // 8)
        return np.unpackbits(np.frombuffer(stream, np.uint8)).astype(np.int8) * 2 - 1

    def _part(self, name: str) -> NDArray[np.int64]:
        return np.asarray(np.frombuffer(self.content, _STORED)[0][name], np.int64)


class Pattern:
    """One copy's mark over the whole plane, of unit power."""

    def __init__(self, template: Template, test_bits: Signs, address: bytes) -> None:
        self.template, self.test_bits = template, test_bits
        self._signs = np.concatenate([test_bits, encode_address(address), [1]])[template.slots]
        self._tiles: dict[int, Plane] = {}

    def window(self, left: int, top: int, width: int, height: int) -> Plane:
        rows = range(top // TILE, (top + height - 1) // TILE + 1)
        columns = range(left // TILE, (left + width - 1) // TILE + 1)
        layout = self.template.layout
        tiles = np.block(
            [[self._tile(layout[r % LAYOUT, c % LAYOUT]) for c in columns] for r in rows]
        )
        return tiles[top % TILE :, left % TILE :][:height, :width]

    def _tile(self, carrier: int) -> Plane:
        if carrier not in self._tiles:
            spaced = np.zeros((TILE, TILE), np.float32)
            spaced[::2, ::2] = (self.template.carriers[carrier] * self._signs).reshape(CHIPS, CHIPS)
            chips = fft.irfft2(fft.rfft2(spaced) * _band())
            chips *= np.sqrt(1 - _RING_SHARE) / chips.std()
            self._tiles[carrier] = chips + np.float32(np.sqrt(_RING_SHARE)) * self.template.ring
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
    radii = np.hypot(fft.fftfreq(TILE)[:, None], fft.rfftfreq(TILE))
    return np.asarray(np.interp(radii, _BAND, (0, 1, 1, 0)).astype(np.float32))


def _draw_peaks(key: Key) -> NDArray[np.int64]:
    """One in each sector of a half ring. None is near an axis, where pictures are strongest."""
    points = np.mgrid[-TILE // 4 : TILE // 4, 3 : TILE // 4].reshape(2, -1).T
    near = np.abs(np.hypot(*points.T) - RADIUS * TILE) < 1
    points = points[near & (np.abs(points[:, 0]) > 2)]
    sectors = np.array_split(points[np.argsort(np.arctan2(*points.T), kind="stable")], PEAKS)
    picks = key.integers(2**32, PEAKS)
    return np.array([each[pick % len(each)] for each, pick in zip(sectors, picks, strict=True)])
