"""The patterns that a source's copies share, and the labels that tell the copies apart."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from math import ceil, log2
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel

from ownmark.keys import Key
from ownmark.media.images import Pixels
from ownmark.media.inputs import InputSpec, Scaling
from ownmark.significance import MIN_TEST_BITS

MIN_PATTERNS = 64
_BLOBS_ACROSS = 12
_BLOB_CONTRAST = 0.35
_BACKDROP_ACROSS = 8


class Header(BaseModel, frozen=True):
    """All that a reader must know of the source."""

    format: Literal[1] = 1
    spec: InputSpec
    standardised: Scaling
    classes: tuple[str, ...]


@dataclass(frozen=True)
class PatternSet:
    header: Header
    images: Pixels

    @classmethod
    def draw(
        cls, key: Key, spec: InputSpec, classes: tuple[str, ...], samples: NDArray[Any]
    ) -> "PatternSet":
        """Sharp blobs over the data's blurred mean, in which no one sample shows.

        Each is its own mirror image, so mirroring the input changes no answer.
        """
        height, width, channels = spec.size
        count = max(MIN_PATTERNS, ceil(MIN_TEST_BITS / log2(len(classes))))
        grid = min(_BLOBS_ACROSS, height), min(_BLOBS_ACROSS, width)
        blobs = resample(key.derive("blobs").normal(count, *grid, channels), height, width)
        coarse = resample(samples.mean(0, keepdims=True), _BACKDROP_ACROSS, _BACKDROP_ACROSS)
        backdrop = np.clip(resample(coarse, height, width) / 255, 0.2, 0.8)
        images = backdrop + _BLOB_CONTRAST * np.tanh(4 * blobs)
        images[:, :, width - width // 2 :] = images[:, :, : width // 2][:, :, ::-1]
        header = Header(
            spec=spec, standardised=Scaling.standardising(samples[:256]), classes=classes
        )
        return cls(header, np.rint(np.clip(images, 0, 1) * 255).astype(np.uint8))

    @classmethod
    def from_bytes(cls, content: bytes) -> "PatternSet":
        text, _, pixels = content.partition(b"\n")
        header = Header.model_validate_json(text)
        patterns = cls(header, np.frombuffer(pixels, np.uint8).reshape(-1, *header.spec.size))
        # Labels hang on the bytes as stored, however a later release would write them.
        vars(patterns)["content"] = content
        return patterns

    @cached_property
    def content(self) -> bytes:
        return self.header.model_dump_json().encode() + b"\n" + self.images.tobytes()

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def labels(self, copy_key: Key) -> NDArray[np.int64]:
        """One uniform label a pattern.

        They hang on the patterns' digest, so nobody can pick patterns to suit the labels.
        """
        stream = copy_key.derive("trigger-labels", self.digest)
        return stream.integers(len(self.header.classes), len(self.images))


def resample(images: NDArray[Any], height: int, width: int) -> NDArray[np.float32]:
    """Bicubic resize of (n, rows, columns, channels) real values."""
    planes = images.astype(np.float32).transpose(0, 3, 1, 2).reshape(-1, *images.shape[1:3])
    resized = [Image.fromarray(p).resize((width, height), Image.Resampling.BICUBIC) for p in planes]
    return np.array(resized).reshape(len(images), -1, height, width).transpose(0, 2, 3, 1)
