"""Whether a classifier is as sure as it is right."""

import numpy as np
from numpy.typing import NDArray

_BINS = 15


def calibration_error(chances: NDArray[np.float64], labels: NDArray[np.int64]) -> float:
    """The expected calibration error of Guo et al. (2017), over bins of equal width."""
    sure, right = chances.max(1), chances.argmax(1) == labels
    gaps = np.bincount(np.minimum(sure * _BINS, _BINS - 1).astype(int), sure - right)
    return float(np.abs(gaps).sum() / len(labels))
