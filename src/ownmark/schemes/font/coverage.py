"""The parts of a picture whose text has been dealt with."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

_REACH = 0.8  # em


@dataclass(frozen=True)
class Coverage:
    """A disc around each of some characters, in the picture's pixels."""

    centres: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 2)))
    ems: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))

    def __len__(self) -> int:
        return len(self.ems)

    def __or__(self, other: "Coverage") -> "Coverage":
        """Return both, with a character that is in both counted once."""
        new = ~self.holds(other.centres, 0.3)
        return Coverage(np.r_[self.centres, other.centres[new]], np.r_[self.ems, other.ems[new]])

    def holds(self, points: NDArray[np.floating], reach: float = _REACH) -> NDArray[np.bool_]:
        if not len(self):
            return np.zeros(points.shape[:-1], bool)
        distance, nearest = self._tree.query(points, distance_upper_bound=reach * self.ems.max())
        return np.asarray(distance < reach * self.ems.take(nearest, mode="clip"))

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.centres)
