"""The patterns that a source's copies share, and the labels that tell the copies apart."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from math import ceil, log2
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from ownmark.keys import Key
from ownmark.media.inputs import InputSpec, Scaling, Spec
from ownmark.schemes.trigger import synthesis
from ownmark.significance import MIN_TEST_BITS

MIN_PATTERNS = 64
MIN_RESERVE = 48

Part = Literal["reserve", "weights", "scores"]
"""The further layers of a mark. Each is sealed apart, so that showing one shows no other."""


class Header(BaseModel, frozen=True):
    """All that a reader must know of the source."""

    format: Literal[1] = 1
    spec: Spec
    standardised: Scaling | None
    classes: tuple[str, ...]
    parts: dict[Part, str] = {}  # their digests
    norms: dict[str, float] = {}  # of the source's matrices, for `stress` to undo any growth


@dataclass(frozen=True)
class PatternSet:
    header: Header
    inputs: NDArray[Any]  # images as bytes, or structured rows

    @classmethod
    def draw(
        cls, key: Key, spec: Spec, classes: tuple[str, ...], samples: NDArray[Any]
    ) -> tuple["PatternSet", "PatternSet"]:
        """The working set, and a reserve of about half its size."""
        count = max(MIN_PATTERNS, ceil(MIN_TEST_BITS / log2(len(classes))))
        total = count + max(MIN_RESERVE, count // 2)
        if isinstance(spec, InputSpec):
            inputs = synthesis.blobs(key, spec, samples, total)
            standardised = Scaling.standardising(samples[:256])
        else:
            inputs, standardised = synthesis.rows(key, spec, samples, total), None
        header = Header(spec=spec, standardised=standardised, classes=classes)
        return cls(header, inputs[:count]), cls(header, inputs[count:])

    @classmethod
    def from_bytes(cls, content: bytes) -> "PatternSet":
        text, _, body = content.partition(b"\n")
        header = Header.model_validate_json(text)
        if isinstance(header.spec, InputSpec):
            patterns = cls(header, np.frombuffer(body, np.uint8).reshape(-1, *header.spec.size))
        else:
            patterns = cls(header, np.frombuffer(body, header.spec.dtype))
        # Labels hang on the bytes as stored, however a later release would write them.
        vars(patterns)["content"] = content
        return patterns

    @cached_property
    def content(self) -> bytes:
        return self.header.model_dump_json().encode() + b"\n" + self.inputs.tobytes()

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def labels(self, copy_key: Key) -> NDArray[np.int64]:
        """One uniform label a pattern.

        They hang on the patterns' digest, so nobody can pick patterns to suit the labels.
        """
        stream = copy_key.derive("trigger-labels", self.digest)
        return stream.integers(len(self.header.classes), len(self.inputs))


def signs(copy_key: Key, content: bytes, count: int) -> NDArray[np.int64]:
    """A copy's test bits for a layer of soft scores. They hang on its digest, as labels do."""
    stream = copy_key.derive("trigger-signs", hashlib.sha256(content).hexdigest())
    return 2 * stream.integers(2, count) - 1
