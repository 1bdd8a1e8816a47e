"""How a model wants its input: an image's axes, size and range, or a table's columns."""

from collections.abc import Iterator, Sequence
from math import isqrt
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray
from pydantic import BaseModel

from ownmark.errors import UsageError

Batch = Any
"""Inputs as a model takes them: a float32 array, or a data frame."""

Shape = Sequence[int | None]
"""A declared input shape, batch axis first, with None where any size goes."""

Layout = Literal["nchw", "nhwc", "nhw", "flat"]
LAYOUTS: tuple[Layout, ...] = get_args(Layout)


class Scaling(BaseModel, frozen=True):
    """A model's input is (pixel - mean) / std, for pixels from 0 to 1."""

    name: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False  # whether the channels are then reversed

    @classmethod
    def parse(cls, text: str) -> "Scaling":
        """A scaling's name, or MEAN/STD with one number per channel: 0.5,0.4,0.4/0.2,0.2,0.2."""
        if known := (SCALINGS | {CAFFE.name: CAFFE}).get(text):
            return known
        try:
            mean, std = (tuple(map(float, part.split(","))) for part in text.split("/"))
            if {len(mean), len(std)} <= {1, 3} and min(std) > 0 and np.isfinite(mean + std).all():
                return cls(name=text, mean=mean, std=std)
        except ValueError:
            pass
        raise UsageError(
            f"--scale {text!r} is not one of {', '.join(SCALINGS)}, caffe, "
            "nor MEAN/STD for pixels from 0 to 1, such as 0.1307/0.3081."
        )

    @classmethod
    def standardising(cls, pixels: NDArray[Any]) -> Self:
        """The scaling that gives these pixels (0 to 255) zero mean and unit variance."""
        values = pixels.reshape(-1, pixels.shape[-1]) / 255
        std = np.maximum(values.std(0), 1e-3)
        return cls(name="standardised", mean=tuple(values.mean(0)), std=tuple(std))

    def reversed(self) -> Self:
        name = f"{self.name}, {'RGB' if self.bgr else 'BGR'},"
        return self.model_copy(update={"name": name, "bgr": not self.bgr})

    def per_channel(self, channels: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        def spread(values: tuple[float, ...]) -> NDArray[np.float32]:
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
CAFFE = Scaling(name="caffe", mean=(0.485, 0.458, 0.408), std=(1 / 255,), bgr=True)
"""As Keras's ResNets and VGGs take colour."""

COMMON_SIDES = (224, 28, 32, 64, 96, 112, 128, 160, 256, 299)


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

    @property
    def blank(self) -> Batch:
        return np.zeros((2, *self.shape), np.float32)

    def scaled(self, scaling: Scaling) -> Self:
        return self.model_copy(update={"scaling": scaling})

    def encode(self, pixels: NDArray[Any]) -> Batch:
        """Map (n, height, width, channels) from 0 to 255 to the model's input."""
        mean, std = self.scaling.per_channel(self.channels)
        values = (pixels.astype(np.float32) - mean * 255) / (std * 255)
        values = values[..., ::-1] if self.scaling.bgr else values
        if self.layout != "nhwc":
            values = values.transpose(0, 3, 1, 2)
        # Flattened first: one channel keeps odd strides, which torch reads as channels-last.
        return values.ravel().reshape(len(pixels), *self.shape)

    def decode(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        """The inverse of `encode`, without rounding."""
        if self.layout != "nhwc":
            batch = batch.reshape(-1, self.channels, self.height, self.width).transpose(0, 2, 3, 1)
        batch = batch[..., ::-1] if self.scaling.bgr else batch
        mean, std = self.scaling.per_channel(self.channels)
        return np.asarray((batch * std + mean) * 255, np.float32)


class TableSpec(BaseModel, frozen=True):
    """Rows are kept as a structured array, in which an empty text is a missing one."""

    layout: Literal["frame", "matrix"]
    columns: tuple[tuple[str, str], ...]  # each one's name and NumPy type
    categorical: tuple[str, ...] = ()  # those that a frame holds as pandas categories

    def __str__(self) -> str:
        return f"{len(self.columns)} columns, {'named' if self.layout == 'frame' else 'unnamed'}"

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(list(self.columns))

    @property
    def holds(self) -> list[str]:
        words = {"U": "text", "M": "dates"}
        return [words.get(np.dtype(kind).kind, "numbers") for _, kind in self.columns]

    @property
    def numeric(self) -> bool:
        return all(each == "numbers" for each in self.holds)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.columns),)

    @property
    def blank(self) -> Batch:
        rows = np.zeros(2, self.dtype)
        for name in (name for name, kind in self.columns if np.dtype(kind).kind == "U"):
            rows[name] = "-"
        return self.encode(rows)

    def encode(self, rows: NDArray[Any]) -> Batch:
        if self.layout == "matrix":
            return structured_to_unstructured(rows, np.float32, copy=True)
        frame = frame_of(rows)
        return (
            frame.astype(dict.fromkeys(self.categorical, "category")) if self.categorical else frame
        )


Spec = InputSpec | TableSpec


def frame_of(rows: NDArray[Any]) -> Any:
    import pandas

    columns = ((name, rows[name]) for name in rows.dtype.names or ())
    return pandas.DataFrame(
        {
            n: np.where(c == "", np.nan, c.astype(object)) if c.dtype.kind == "U" else c
            for n, c in columns
        }
    )


def rows_of(frame: Any) -> NDArray[Any]:
    """The inverse of `frame_of`."""

    def plain(column: Any) -> NDArray[Any]:
        values = np.asarray(column)
        return (
            values
            if values.dtype.kind in "biufM"
            else np.where(column.isna(), "", values.astype(str))
        )

    columns = [plain(column) for _, column in frame.items()]
    kinds = [(str(name), each.dtype) for name, each in zip(frame, columns, strict=True)]
    return np.asarray(np.rec.fromarrays(columns, kinds)).view(kinds)


def is_frame(batch: object) -> bool:
    return hasattr(batch, "iloc")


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
