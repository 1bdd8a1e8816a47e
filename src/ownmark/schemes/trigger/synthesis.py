"""Inputs that a model's users will never send, and in which no real sample shows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ownmark.errors import RefusedError
from ownmark.keys import Key
from ownmark.media.images import Pixels
from ownmark.media.inputs import InputSpec, TableSpec

_BLOBS_ACROSS = 12
_BLOB_CONTRAST = 0.35
_BACKDROP_ACROSS = 8

_CANDIDATES = 6  # rows drawn for each that is kept
_FEW_VALUES, _MOST_LEVELS = 12, 32
_COMPARED = 4096
_APART = 1e-3


def blobs(key: Key, spec: InputSpec, samples: NDArray[Any], count: int) -> Pixels:
    """Sharp blobs over the data's blurred mean.

    Each is its own mirror image, so mirroring the input changes no answer. They have no colour of
    their own: JPEG would smear it, and answers to odd colours drift most in fine-tuning.
    """
    height, width, _ = spec.size
    grid = min(_BLOBS_ACROSS, height), min(_BLOBS_ACROSS, width)
    noise = resample(key.derive("blobs").normal(count, *grid, 1), height, width)
    coarse = resample(samples.mean(0, keepdims=True), _BACKDROP_ACROSS, _BACKDROP_ACROSS)
    backdrop = np.clip(resample(coarse, height, width) / 255, 0.2, 0.8)
    images = backdrop + _BLOB_CONTRAST * np.tanh(4 * noise)
    images[:, :, width - width // 2 :] = images[:, :, : width // 2][:, :, ::-1]
    return np.asarray(np.rint(np.clip(images, 0, 1) * 255), np.uint8)


def rows(key: Key, spec: TableSpec, samples: NDArray[Any], count: int) -> NDArray[Any]:
    """Rows whose cells are each in their column's range, so that they pass an API's checks.

    Cells are drawn apart from one another and towards the extremes. Of those rows, the farthest
    from any real one are kept. No label exists yet, so that choice favours none.
    """
    shape = (len(spec.columns), _CANDIDATES * count)
    shares = (key.derive("rows").integers(2**24, shape[0] * shape[1]).reshape(shape) + 0.5) / 2**24
    drawn = np.zeros(shape[1], spec.dtype)
    for (name, _), column in zip(spec.columns, shares, strict=True):
        drawn[name] = _cells(samples[name], column, name in spec.categorical)
    drawn = drawn[np.sort(np.unique(drawn, return_index=True)[1])]

    ours, real = (_ranks(each, samples) for each in (drawn, samples[:_COMPARED]))
    distances = np.where(np.isin(drawn, samples), 0, squared_distances(ours, real).min(1))
    if (distances > _APART).sum() < count:
        raise RefusedError(
            f"A mark needs {count} rows that are unlike every real one, and this table's columns "
            f"allow only {(distances > _APART).sum()}. It has too few columns, or too few values."
        )
    return drawn[np.sort(np.argsort(-distances, kind="stable")[:count])]


def resample(images: NDArray[Any], height: int, width: int) -> NDArray[np.float32]:
    """Bicubic resize of (n, rows, columns, channels) real values."""
    planes = images.astype(np.float32).transpose(0, 3, 1, 2).reshape(-1, *images.shape[1:3])
    resized = [Image.fromarray(p).resize((width, height), Image.Resampling.BICUBIC) for p in planes]
    return np.array(resized).reshape(len(images), -1, height, width).transpose(0, 2, 3, 1)


def squared_distances(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray((first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T)


def _cells(real: NDArray[Any], shares: NDArray[np.float64], categorical: bool) -> NDArray[Any]:
    textual = real.dtype.kind == "U"
    real = real[real != "" if textual else np.isfinite(real)]
    levels, counts = np.unique(real, return_counts=True)
    if textual:  # what only one row holds may be somebody's name
        levels = levels[np.argsort(-counts, kind="stable")[: min(_MOST_LEVELS, (counts > 1).sum())]]
    if not len(levels):
        return np.full(len(shares), "-" if textual else 0)
    if textual or categorical or len(levels) <= _FEW_VALUES:
        return np.asarray(levels[(shares * len(levels)).astype(int)])
    if real.dtype.kind == "M":  # whole days, as an exact time may be somebody's
        days = real.astype("M8[D]").astype(np.int64)
        return _cells(days, shares, False).astype("M8[D]")
    # By quantile, as trees that bin a column cannot tell the far end of a long tail apart.
    values = np.quantile(levels, np.sin(shares * np.pi / 2) ** 2)
    return np.asarray(np.rint(values) if (levels % 1 == 0).all() else values.astype(np.float32))


def _ranks(some: NDArray[Any], samples: NDArray[Any]) -> NDArray[np.float64]:
    """Each cell's place in its column, from 0 to 1."""
    columns = ((np.sort(samples[name]), some[name]) for name in samples.dtype.names or ())
    return np.stack([order.searchsorted(cells) / len(order) for order, cells in columns], 1)
