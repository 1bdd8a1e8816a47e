"""Tell whether a picture shows running text, at any angle and size, and in any script."""

import cv2
import numpy as np
from numpy.typing import NDArray

_LONGEST, _SHORTEST = 3000, 250  # The sides, in pixels, between which it is looked at.
_STROKE, _TILE = 9, 32  # Pixels: the widest stroke that is seen at one size, and a patch of page.
_CONTRAST = 30
_LEAST_MARKS = 80  # More than the letters of a logo or a signpost.


def shows_text(grey: NDArray[np.uint8]) -> bool:
    """Whether it has many small, separate marks on an even ground, dark on light or the reverse."""
    scale = min(1.0, _LONGEST / max(grey.shape))
    while max(grey.shape) * scale > _SHORTEST and min(grey.shape) * scale >= _TILE:
        resized = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        view = np.asarray(resized, np.uint8)
        if max(_marks(view), _marks(~view)) >= _LEAST_MARKS:
            return True
        scale /= 2
    return False


def _marks(grey: NDArray[np.uint8]) -> int:
    """Count the dark marks that lie on paper. Grass and gravel have marks, but no even ground."""
    paper = cv2.morphologyEx(grey, cv2.MORPH_CLOSE, np.ones((_STROKE, _STROKE), np.uint8))
    ink, tile = cv2.subtract(paper, grey), np.ones((_TILE, _TILE), np.uint8)
    darkest = cv2.dilate(ink, tile)
    unevenness = cv2.morphologyEx(paper, cv2.MORPH_GRADIENT, tile)
    bare = cv2.blur((ink <= darkest // 6).astype(np.float32), (_TILE, _TILE))
    on_paper = (darkest >= _CONTRAST) & (unevenness <= darkest // 5) & (bare >= 0.5)
    _, _, sizes, centres = cv2.connectedComponentsWithStats((ink > darkest // 2).astype(np.uint8))
    columns, rows = centres[1:][sizes[1:, cv2.CC_STAT_AREA] >= 4].astype(int).T
    return int(on_paper[rows, columns].sum())
