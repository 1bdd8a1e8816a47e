"""Any picture as a watermark sees it: one plane of brightness, read a window at a time."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

Plane = NDArray[np.float32]
Size = tuple[int, int]
"""Width, then height."""

_MOST_HELD = 16_000_000  # pixels


class Window(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


class Picture(Protocol):
    @property
    def size(self) -> Size: ...

    def brightness(self, window: Window, size: Size) -> Plane:
        """From 0 to about 255, shrunk to `size`."""


@dataclass(frozen=True)
class Grey:
    """A picture that is all in memory."""

    values: NDArray[Any]  # (height, width), from 0 to about 255

    @classmethod
    def of(cls, pixels: NDArray[Any]) -> "Grey":
        """Of grey or RGB pixels of any depth, with alpha or without, as seen on white."""
        pixels = np.ascontiguousarray(pixels).reshape(*pixels.shape[:2], -1)
        channels = pixels.shape[2]
        colours = pixels[..., : 3 if channels > 2 else 1]
        if pixels.dtype != np.uint8:
            colours = stretched(colours.astype(np.float32))
        values: Any = cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY) if channels > 2 else colours[..., 0]
        if channels in (2, 4) and (alpha := pixels[..., -1]).min() < alpha.max():
            values = 255 - (255 - values) * (alpha / np.float32(alpha.max()))
        return cls(values)

    @property
    def size(self) -> Size:
        return self.values.shape[1], self.values.shape[0]

    def brightness(self, window: Window, size: Size) -> Plane:
        return shrunk(self.values[window.slices], size)


@dataclass(frozen=True)
class Reduced:
    """A picture that is held in memory at a fraction of its size, to be read at that or less."""

    size: Size
    small: Grey

    @classmethod
    def if_small(cls, picture: Picture, factor: int) -> Picture:
        """Return the picture itself if it would still be too large to hold."""
        size = reduced(picture.size, factor)
        if size[0] * size[1] > _MOST_HELD:
            return picture
        return cls(picture.size, Grey(picture.brightness(whole(picture), size)))

    def brightness(self, window: Window, size: Size) -> Plane:
        scales = np.tile(np.divide(self.small.size, self.size), 2)
        return self.small.brightness(Window(*map(round, window * scales)), size)


def shrunk(values: NDArray[Any], size: Size) -> Plane:
    if size != values.shape[1::-1]:
        values = cv2.resize(values, size, interpolation=cv2.INTER_AREA)
    return np.ascontiguousarray(values, np.float32)


def usual_range(values: NDArray[Any]) -> tuple[float, float]:
    """The lowest value and the span that a viewer would stretch deep data by."""
    sample = values.ravel()[:: max(1, values.size // 100_000) | 1]
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return 0, 1
    lowest, low, high, highest = np.percentile(sample, (0, 0.5, 99.5, 100))
    span = min(1.25 * (high - low), highest - lowest) or highest - lowest
    return float(max(lowest, low - 0.1 * span)), float(span or 1)


def stretched(values: Plane) -> Plane:
    low, span = usual_range(values)
    return np.nan_to_num((values - np.float32(low)) * np.float32(255 / span), posinf=0, neginf=0)


def whole(picture: Picture) -> Window:
    return Window(0, 0, *picture.size)


def reduced(size: Size, factor: float) -> Size:
    return max(1, round(size[0] / factor)), max(1, round(size[1] / factor))
