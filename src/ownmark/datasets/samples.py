"""Labelled images or rows in memory, and how they are split."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Samples:
    values: NDArray[Any]  # (n, height, width, channels) from 0 to 255, or (n,) structured rows
    labels: NDArray[np.int64]  # (n,)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: NDArray[Any] | slice) -> "Samples":
        return Samples(self.values[rows], self.labels[rows])


def held_out_mask(labels: NDArray[np.int64]) -> NDArray[np.bool_]:
    """The last fifth of each class.

    Training and marking must agree on it, so it is not random. Neighbouring files are often of
    one patient, so it is one block.
    """
    held = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        if len(rows) > 1:
            held[rows[-max(1, round(len(rows) * HELD_OUT_SHARE)) :]] = True
    return held


def spread_evenly(labels: NDArray[np.int64], count: int) -> NDArray[np.intp]:
    """At most `count` rows, from all over the set, taking each class in turn."""
    order = np.random.default_rng(0).permutation(len(labels))
    turn = np.empty(len(labels), np.intp)
    for label in np.unique(labels):
        rows = labels[order] == label
        turn[rows] = np.arange(rows.sum())
    return order[np.argsort(turn, kind="stable")[:count]]
