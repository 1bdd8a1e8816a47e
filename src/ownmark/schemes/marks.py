"""What the schemes for images have in common: each adds a change to a picture's brightness."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ownmark.media.brightness import Plane
from ownmark.schemes.ring.reading import Reading
from ownmark.schemes.ring.template import Signs, Template


class Mark(Protocol):
    """One copy's."""

    template: Template
    test_bits: Signs
    loudness: float  # its strength, over the ring's
    floor: float  # what it needs besides in a photo's calm places, in grey levels

    def change(self, brightness: Plane, strength: Plane, left: int, top: int) -> Plane:
        """For a window of the pattern's plane. Its power is about that of `strength`."""

    def read_back(self, reading: Reading) -> NDArray[np.float64] | None:
        """The scores of the test bits, unless anything else that it carries is lost."""
