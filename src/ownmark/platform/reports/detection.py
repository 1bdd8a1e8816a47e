"""Coordinates for the two plots of an RDWT detection."""

from typing import Any

import numpy as np

from ownmark.schemes.rdwt.model import marginal_density
from ownmark.schemes.rdwt.reading import Detection

WIDTH, HEIGHT = 300, 80
_LARGEST_MAGNITUDE, _BARS = 10, 40
_LOWEST, _HIGHEST = -4, 17  # 256 bits give a statistic of 16 at most


def plots(detection: Detection, lmp: float) -> dict[str, Any]:
    span = 0, _LARGEST_MAGNITUDE
    counts, edges = np.histogram(detection.magnitudes / detection.gamma, _BARS, span)
    bars = counts / detection.magnitudes.size / np.diff(edges)
    magnitudes = np.linspace(*span, 100, dtype=np.float32)
    fitted = marginal_density(magnitudes, 1)
    top = max(bars.max(), fitted.max())
    statistics = np.linspace(_LOWEST, _HIGHEST, 120)
    return {
        "width": WIDTH,
        "height": HEIGHT,
        "bars": _points(edges.repeat(2), np.pad(bars.repeat(2), 1) / top, span),
        "density": _points(magnitudes, fitted / top, span),
        "magnitude_ticks": [(value, _across(value, span)) for value in range(0, span[1] + 1, 2)],
        "null": _points(statistics, np.exp(-(statistics**2) / 2), (_LOWEST, _HIGHEST)),
        "statistic": _across(lmp, (_LOWEST, _HIGHEST)),
        "statistic_ticks": [
            (value, _across(value, (_LOWEST, _HIGHEST))) for value in range(0, 17, 4)
        ],
    }


def _across(value: float, span: tuple[int, int]) -> float:
    return round(WIDTH * (value - span[0]) / (span[1] - span[0]), 1)


def _points(x: Any, y: Any, span: tuple[int, int]) -> str:
    return " ".join(
        f"{_across(a, span):.1f},{HEIGHT * (1 - b):.1f}" for a, b in zip(x, y, strict=True)
    )
