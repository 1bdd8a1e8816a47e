"""A glyph's rough look, as a unit vector. Pages are found by it, whatever the script or font."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ownmark.media.brightness import Plane
from ownmark.schemes.font import cutting

SIDE = 12
_STEPS = (np.arange(SIDE) - (SIDE - 1) / 2) / SIDE
_SMOOTH = np.exp(-0.5 * ((_STEPS[:, None] - _STEPS) / 0.13) ** 2).astype(np.float32)
_SMOOTH /= _SMOOTH.sum(1).max()


def signatures(
    ink: Plane,
    centres: NDArray[np.floating],
    ems: NDArray[np.floating],
    sizes: NDArray[np.floating],
    blur: float,
) -> Plane:
    """Of one em around each centre, less the neighbours outside `sizes`. All is in pixels."""
    cells = cutting.cells(np.asarray(cv2.GaussianBlur(ink, (0, 0), blur)), centres, ems, SIDE)
    reach = (sizes / ems[:, None] / 2 + 0.1)[:, :, None]
    within = ((reach - np.abs(_STEPS)) / 0.1).clip(0, 1).astype(np.float32)
    cells = cells * within[:, 0, None, :] * within[:, 1, :, None]
    details = (cells - _SMOOTH @ cells @ _SMOOTH).reshape(len(cells), SIDE**2)
    return np.asarray(details / (np.linalg.norm(details, axis=1, keepdims=True) + 1e-6))
