"""A photo in memory, whatever its format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ownmark.media.brightness import Grey, Plane, by_rows, usual_range

Array = NDArray[Any]

# How each EXIF orientation is displayed: transposed or not, then flipped along these axes.
_TURNS: dict[int, tuple[int, Any]] = {
    2: (0, 1),
    3: (0, (0, 1)),
    4: (0, 0),
    5: (1, ()),
    6: (1, 1),
    7: (1, (0, 1)),
    8: (1, 0),
}
_INK = -0.6  # four inks together darken faster than any one


@dataclass(frozen=True)
class Metadata:
    """What a copy keeps in any format. None of it holds a picture."""

    exif: bytes = b""
    icc: bytes = b""
    xmp: bytes = b""
    orientation: int = 1


@dataclass(frozen=True)
class Photo:
    pixels: Array  # (height, width, channels) as stored. Of a colour JPEG, often just the luma
    metadata: Metadata = field(default_factory=Metadata)
    encode: Callable[[Array], bytes] | None = None  # a file like this one, with other pixels
    cmyk: bool = False
    negative: bool = False  # higher values are darker
    padding: float | None = None  # a value that means no data
    quantisation: Array | None = None  # (8, 8): the steps that a JPEG's luma already sits on
    unmarkable: str | None = None  # why, if it can only be read
    notes: tuple[str, ...] = ()  # what a copy lacks of it

    @property
    def colours(self) -> int:
        """The channels before any alpha."""
        return 4 if self.cmyk else 3 if self.pixels.shape[2] > 2 else 1

    @cached_property
    def span(self) -> float:
        """The values from black to white."""
        if self.pixels.dtype == np.uint8:
            return 255
        return usual_range(self._data(self.pixels[..., : self.colours]))[1]

    @cached_property
    def grey(self) -> Grey:
        """As displayed."""
        pixels = self.pixels
        if self.cmyk:
            pixels = by_rows(_as_printed, pixels)
        elif self.padding is not None:
            pixels = np.where(pixels == self.padding, np.float32(np.nan), pixels)
        values = Grey.of(pixels).values
        transposed, flips = _TURNS.get(self.metadata.orientation, (0, ()))
        values = np.flip(cv2.transpose(values) if transposed else values, flips)
        return Grey(np.ascontiguousarray(255 - values if self.negative else values))

    def as_stored(self, displayed: Plane) -> Plane:
        """A plane of any size, turned and enlarged to lie on the stored pixels."""
        transposed, flips = _TURNS.get(self.metadata.orientation, (0, ()))
        stored = np.flip(displayed, flips)
        stored = np.ascontiguousarray(stored.T if transposed else stored)
        size = self.pixels.shape[1::-1]
        return np.asarray(cv2.resize(stored, size, interpolation=cv2.INTER_CUBIC), np.float32)

    def brightened(self, change: Plane) -> Array:
        """The pixels with a stored plane, in 255ths of the span, added to their brightness."""
        scale = self.span / 255 * (_INK if self.cmyk else -1 if self.negative else 1)
        channels = list(cv2.split(self.pixels))
        for index, before in enumerate(channels[: self.colours]):
            if before.dtype == np.uint8 and self.padding is None:
                channels[index] = cv2.addWeighted(before, 1, change, scale, 0, dtype=cv2.CV_8U)
                continue
            # Deep files seldom say how many bits they use, so stay within what they do use.
            data = self._data(before)
            after = np.rint(before + scale * change).clip(data.min(), data.max())
            untouched = (before == self.padding) | (after == self.padding)
            channels[index] = np.where(untouched, before, after.astype(before.dtype))
        return np.reshape(cv2.merge(channels), self.pixels.shape)

    def _data(self, values: Array) -> Array:
        if self.padding is None or (values == self.padding).all():
            return values
        return np.asarray(values[values != self.padding])


def _as_printed(inks: Array) -> Array:
    paper = 1 - inks[..., :4] / np.float32(np.iinfo(inks.dtype).max)
    return np.asarray(np.rint(255 * paper[..., :3] * paper[..., 3:]).astype(np.uint8))
