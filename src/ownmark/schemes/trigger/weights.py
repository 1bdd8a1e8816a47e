"""A layer of the mark in the weights themselves, for a suspect whose file is at hand.

Hard training moves each weight a long way, but in no direction that a key chose. So a faint keyed
pattern, spread over very many weights, outlasts every answer that the model was taught.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark.keys import KEY_BYTES, Key
from ownmark.media.models.base import Array
from ownmark.schemes.trigger.whitening import Whitener
from ownmark.significance import MIN_TEST_BITS

BITS = MIN_TEST_BITS
_LEAST_WEIGHTS = 32 * BITS
_STRENGTH = 3.0  # of a bit, where unrelated weights give 1
_MOST_CHANGE = 0.2  # as a share of the weights' own size


@dataclass(frozen=True)
class WeightLayer:
    content: bytes  # JSON: a seed, and the shapes of the matrices that carry it

    @classmethod
    def draw(cls, key: Key, carriers: Iterable[Array]) -> "WeightLayer | None":
        shapes = [each.shape for each in carriers if each[0].size >= 16]
        if sum(map(prod, shapes)) < _LEAST_WEIGHTS:
            return None
        seed = key.derive("weights").stream(KEY_BYTES).hex()
        return cls(json.dumps({"seed": seed, "shapes": sorted(set(shapes))}).encode())

    def read(self, matrices: Iterable[NDArray[Any]]) -> NDArray[np.float64] | None:
        """One score a bit, or None if no matrix has a shape that was marked.

        Matrices of one shape share a pattern, so they need no names and no order.
        """
        total, count = np.zeros(BITS), 0
        for matrix in filter(self._carries, matrices):
            slots, signs = self._pattern(matrix.shape)
            total += np.bincount(slots.ravel(), (signs * _standard(matrix)[0]).ravel(), BITS)
            count += matrix.size
        return total / np.sqrt(count / BITS) if count else None

    def embed(
        self,
        bits: NDArray[np.int64],
        matrices: Mapping[str, Array],
        whiteners: Mapping[str, Whitener],
    ) -> dict[str, Array]:
        """New values for those that have a whitener, which keeps the change from clean inputs."""
        ours = {n: w for n, w in matrices.items() if n in whiteners and self._carries(w)}
        if not ours or (before := self.read(matrices.values())) is None:
            return {}
        wanted, changes = _STRENGTH * bits - before, {}  # which also cancels the source's own score
        for name, matrix in ours.items():
            slots, signs = self._pattern(matrix.shape)
            change = whiteners[name]((signs * wanted[slots]).astype(np.float32))
            changes[name] = (change / change.std() * _standard(matrix)[1]).reshape(matrix.shape)

        def marked(share: float) -> dict[str, Array]:
            return {name: ours[name] + np.float32(share) * changes[name] for name in ours}

        after = self.read((dict(matrices) | marked(0.05)).values())
        assert after is not None
        return marked(min(0.05 * (wanted @ wanted) / ((after - before) @ wanted), _MOST_CHANGE))

    def _carries(self, matrix: NDArray[Any]) -> bool:
        return list(matrix.shape) in json.loads(self.content)["shapes"]

    def _pattern(self, shape: tuple[int, ...]) -> tuple[NDArray[np.uint8], NDArray[np.int8]]:
        """Each weight's bit and sign."""
        key = Key(bytes.fromhex(json.loads(self.content)["seed"])).derive(*shape)
        slots, signs = np.frombuffer(key.stream(2 * prod(shape)), np.uint8).reshape(2, shape[0], -1)
        return slots, 1 - 2 * (signs & 1).astype(np.int8)


def _standard(matrix: NDArray[Any]) -> tuple[Array, Array]:
    """Each output's weights at mean 0 and spread 1, and that spread.

    Folding BatchNorm in, quantising and rescaling change only those two.
    """
    rows = np.nan_to_num(matrix.reshape(len(matrix), -1).astype(np.float32), posinf=0, neginf=0)
    spread = rows.std(1, keepdims=True)
    return (rows - rows.mean(1, keepdims=True)) / (spread + 1e-20), spread
