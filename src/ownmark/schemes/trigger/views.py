"""The same inputs, a little different each time, so that what is learned of them holds nearby."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark.media.inputs import Batch, InputSpec, Spec

_SMALL, _BLUR, _GRAIN = 48, 0.2, 4

Random = np.random.Generator


@dataclass(frozen=True)
class Examples:
    """One copy's patterns and labels, and nothing else of the vault."""

    spec: Spec
    patterns: NDArray[Any]
    labels: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.labels)

    def batch(self, rows: Any, random: Random) -> tuple[Batch, NDArray[np.int64]]:
        return self.spec.encode(of_patterns(self.spec, self.patterns[rows], random)), self.labels[
            rows
        ]


def of_samples(
    spec: Spec, samples: NDArray[Any], random: Random, mixing: float = 0.5
) -> NDArray[Any]:
    """This share of them is mixed with another, to visit the borders between classes."""
    share = (random.random(len(samples), np.float32) - (1 - mixing)).clip(0) / (2 * mixing)
    if isinstance(spec, InputSpec):
        images = shifted(samples, max(1, spec.height // 28), random)
        return np.asarray(images + share[:, None, None, None] * (np.roll(images, 1, 0) - images))
    mixed = samples.copy()
    for name, _ in spec.columns:
        own, other = samples[name], np.roll(samples[name], 1)
        if own.dtype.kind == "f" and (own % 1).any():  # a measure, and no code for a category
            mixed[name] = np.where(np.isnan(other), own, own + share * (other - own))
        else:
            mixed[name] = np.where(random.random(len(own)) < share, other, own)
    return mixed


def of_patterns(spec: Spec, patterns: NDArray[Any], random: Random) -> NDArray[Any]:
    if not isinstance(spec, InputSpec):
        return patterns
    gain, offset = random.standard_normal((2, len(patterns), 1, 1, 1), np.float32)
    images = shifted(patterns, spec.height // 48, random) * (1 + 0.08 * gain) + 8 * offset
    if spec.height > _SMALL:  # its blobs are too wide for JPEG or resizing to harm
        return np.asarray(images)
    from scipy import ndimage

    blur, grain = random.random((2, len(patterns), 1, 1, 1), np.float32)
    images += _BLUR * blur * (ndimage.uniform_filter(images, (1, 3, 3, 1)) - images)
    return np.asarray(images + _GRAIN * grain * random.standard_normal(images.shape, np.float32))


def shifted(images: NDArray[Any], reach: int, random: Random) -> NDArray[np.float32]:
    """Move each by up to `reach` pixels, repeating its edge."""
    height, width = images.shape[1:3]
    padded = np.pad(images, [(0, 0), (reach, reach), (reach, reach), (0, 0)], "edge")
    corners = random.integers(2 * reach + 1, size=(len(images), 2))
    crops = [p[y : y + height, x : x + width] for p, (y, x) in zip(padded, corners, strict=True)]
    return np.array(crops, np.float32)
