"""Any picture as a watermark sees it: one plane of brightness, read a window at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

Plane = NDArray[np.float32]
Size = tuple[int, int]
"""Width, then height."""

_MOST_HELD = 16_000_000  # pixels
_NEARLY_WHITE = 254.5
_SLAB_PIXELS = 4_000_000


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
        count, alpha = 3 if channels > 2 else 1, pixels[..., -1]
        deep = pixels.dtype != np.uint8
        limits = usual_range(_sample(pixels[..., :count]).astype(np.float32)) if deep else None
        opaque = alpha.max() if channels in (2, 4) and alpha.min() < alpha.max() else None

        def brightness(rows: NDArray[Any]) -> NDArray[Any]:
            colours = stretched(rows[..., :count], *limits) if limits else rows[..., :count]
            grey: Any = cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY) if count > 1 else colours[..., 0]
            if opaque is not None:
                grey = 255 - (255 - grey) * (rows[..., -1] / np.float32(opaque))
            return np.asarray(grey)

        values = by_rows(brightness, pixels)
        if opaque is not None and values.min() > _NEARLY_WHITE:
            values = alpha * np.float32(255 / opaque)  # White on nothing is seen on black.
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


def by_rows(convert: Callable[[NDArray[Any]], NDArray[Any]], pixels: NDArray[Any]) -> NDArray[Any]:
    """Convert a large picture a slab at a time, so that the steps between need little memory."""
    step = max(_SLAB_PIXELS // pixels.shape[1], 1)
    first = convert(pixels[:step])
    if step >= len(pixels):
        return first
    result = np.empty((len(pixels), *first.shape[1:]), first.dtype)
    result[:step] = first
    for top in range(step, len(pixels), step):
        result[top : top + step] = convert(pixels[top : top + step])
    return result


def shrunk(values: NDArray[Any], size: Size) -> Plane:
    if size != values.shape[1::-1]:
        values = cv2.resize(values, size, interpolation=cv2.INTER_AREA)
    return np.ascontiguousarray(values, np.float32)


def _sample(values: NDArray[Any]) -> NDArray[Any]:
    return values.flat[:: max(1, values.size // 100_000) | 1]


def usual_range(values: NDArray[Any]) -> tuple[float, float]:
    """The lowest value and the span that a viewer would stretch deep data by."""
    sample = _sample(values)
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return 0, 1
    lowest, low, high, highest = np.percentile(sample, (0, 0.5, 99.5, 100))
    span = min(1.25 * (high - low), highest - lowest) or highest - lowest
    return float(max(lowest, low - 0.1 * span)), float(span or 1)


def stretched(values: NDArray[Any], low: float, span: float) -> Plane:
    scaled = (values.astype(np.float32) - np.float32(low)) * np.float32(255 / span)
    return np.nan_to_num(scaled, copy=False, posinf=0, neginf=0)


def whole(picture: Picture) -> Window:
    return Window(0, 0, *picture.size)


def reduced(size: Size, factor: float) -> Size:
    return max(1, round(size[0] / factor)), max(1, round(size[1] / factor))
