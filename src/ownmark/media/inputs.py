"""How a model wants its images: axis order, size and value range."""

from collections.abc import Iterator, Sequence
from math import isqrt
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from ownmark.errors import UsageError

Batch = NDArray[np.float32]
"""Images as a model takes them."""

Shape = Sequence[int | None]
"""A declared input shape, batch axis first, with None where any size goes."""

Layout = Literal["nchw", "nhwc", "nhw", "flat"]
LAYOUTS: tuple[Layout, ...] = get_args(Layout)


class Scaling(BaseModel, frozen=True):
    """A model's input is (pixel - mean) / std, for pixels from 0 to 1."""

    name: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def parse(cls, text: str) -> "Scaling":
        """A scaling's name, or MEAN/STD with one number per channel: 0.5,0.4,0.4/0.2,0.2,0.2."""
        if text in SCALINGS:
            return SCALINGS[text]
        try:
            mean, std = (tuple(map(float, part.split(","))) for part in text.split("/"))
            if {len(mean), len(std)} <= {1, 3} and min(std) > 0 and np.isfinite(mean + std).all():
                return cls(name=text, mean=mean, std=std)
        except ValueError:
            pass
        raise UsageError(
            f"--scale {text!r} is not one of {', '.join(SCALINGS)}, "
            "nor MEAN/STD for pixels from 0 to 1, such as 0.1307/0.3081."
        )

    @classmethod
    def standardising(cls, pixels: NDArray[Any]) -> Self:
        """The scaling that gives these pixels (0 to 255) zero mean and unit variance."""
        values = pixels.reshape(-1, pixels.shape[-1]) / 255
        std = np.maximum(values.std(0), 1e-3)
        return cls(name="standardised", mean=tuple(values.mean(0)), std=tuple(std))

    def per_channel(self, channels: int) -> tuple[Batch, Batch]:
        def spread(values: tuple[float, ...]) -> Batch:
            return np.array(values if len(values) == channels else [np.mean(values)], np.float32)

        return spread(self.mean), spread(self.std)


SCALINGS = {
    scaling.name: scaling
    for scaling in (
        Scaling(name="unit", mean=(0,), std=(1,)),
        Scaling(name="byte", mean=(0,), std=(1 / 255,)),
        Scaling(name="signed", mean=(0.5,), std=(0.5,)),
        Scaling(name="imagenet", mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    )
}


class InputSpec(BaseModel, frozen=True):
    layout: Layout
    height: int
    width: int
    channels: int
    scaling: Scaling = SCALINGS["unit"]

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.shape))} ({self.layout}), {self.scaling.name} range"

    @property
    def size(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def shape(self) -> tuple[int, ...]:
        """One image as the model takes it."""
        height, width, channels = self.size
        return {
            "nchw": (channels, height, width),
            "nhwc": (height, width, channels),
            "nhw": (height, width),
            "flat": (channels * height * width,),
        }[self.layout]

    def scaled(self, scaling: Scaling) -> Self:
        return self.model_copy(update={"scaling": scaling})

    def encode(self, pixels: NDArray[Any]) -> Batch:
        """Map (n, height, width, channels) from 0 to 255 to the model's input."""
        mean, std = self.scaling.per_channel(self.channels)
        values = (pixels.astype(np.float32) - mean * 255) / (std * 255)
        if self.layout != "nhwc":
            values = values.transpose(0, 3, 1, 2)
        # Flattened first: one channel keeps odd strides, which torch reads as channels-last.
        return values.ravel().reshape(len(pixels), *self.shape)

    def decode(self, batch: NDArray[Any]) -> Batch:
        """The inverse of `encode`, without rounding."""
        if self.layout != "nhwc":
            batch = batch.reshape(-1, self.channels, self.height, self.width).transpose(0, 2, 3, 1)
        mean, std = self.scaling.per_channel(self.channels)
        return np.asarray((batch * std + mean) * 255, np.float32)


def specs_for(declared: Shape | None, height: int, width: int, channels: int) -> list[InputSpec]:
    """The ways to feed an image to a model, likeliest first. The size given fills any gap."""
    found = (
        spec
        for count in (channels, 4 - channels)
        for layout in LAYOUTS
        for spec in _fitting(declared, layout, height, width, count)
    )
    return list(dict.fromkeys(found))


def _fitting(
    declared: Shape | None, layout: Layout, height: int, width: int, channels: int
) -> Iterator[InputSpec]:
    spec = InputSpec(layout=layout, height=height, width=width, channels=channels)
    if layout == "nhw" and channels != 1:
        return
    if declared is None:
        yield spec
        return
    sizes = declared[1:]
    if len(sizes) != len(spec.shape):
        return
    if layout != "flat":
        rows, columns = sizes[1:] if layout == "nchw" else sizes[:2]
        spec = spec.model_copy(update={"height": rows or height, "width": columns or width})
    elif sizes[0] and sizes[0] != spec.shape[0]:
        side = isqrt(sizes[0] // channels)
        spec = spec.model_copy(update={"height": side, "width": side})
    fits = all(want in (None, got) for want, got in zip(sizes, spec.shape, strict=True))
    if fits and min(spec.height, spec.width) > 3:
        yield spec
