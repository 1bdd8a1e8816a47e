"""From a picture that the ring has aligned to one LMP score a slot. No copy's bits are seen."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ownmark.keys import Key
from ownmark.media.brightness import Plane
from ownmark.schemes.rdwt import detector, model
from ownmark.schemes.rdwt.moments import BLOCK
from ownmark.schemes.rdwt.payload import Payload
from ownmark.schemes.rdwt.slots import BLOCKS, slots_of, transform
from ownmark.schemes.ring.chips import despread, tiles_of
from ownmark.schemes.ring.reading import Reading
from ownmark.schemes.ring.template import TEST_BITS, Template


@dataclass(frozen=True)
class Detection:
    test: NDArray[np.float64]
    payload: Payload | None
    gamma: float  # fitted to the whole picture
    magnitudes: Plane


def detect(
    reading: Reading,
    template: Template,
    key: Key | None,
    score: Callable[[Plane], Plane] = detector.scores,
) -> Detection:
    """`key` is that of the name's patterns. Only the message needs it."""
    rows, columns = (side // BLOCK for side in reading.rectified.shape)
    magnitudes = np.abs(transform(reading.rectified[: rows * BLOCK, : columns * BLOCK]))
    present = magnitudes.max((2, 3)) > 1e-2
    if reading.inside is not None:
        present &= reading.inside[BLOCK // 2 :: BLOCK, BLOCK // 2 :: BLOCK][:rows, :columns]
    present |= not present.any()
    pairs = np.asarray(magnitudes / model.fit_locally(magnitudes), np.float32)
    # The model gives the scores a mean of zero. A real picture's would only add noise.
    scores = score(pairs)
    scores = (scores - scores[present].mean(0)) * present[..., None, None]
    folded = despread(tiles_of(scores, BLOCKS), template, reading.chips.corners[0])
    slots = np.bincount(slots_of(template), folded).astype(np.float64)
    payload = Payload.decode(key, slots[TEST_BITS:]) if key else None
    read = magnitudes[present]
    return Detection(slots[:TEST_BITS], payload, model.fit(read), read)
