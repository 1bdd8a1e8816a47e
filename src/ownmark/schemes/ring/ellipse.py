"""The paper's reader: a U-Net segments the ring, and least squares fits an ellipse to it.

An ellipse fixes a linear map but for a turn and a mirroring, which the keyed peaks then settle.
"""

from functools import cache
from importlib.resources import files
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ownmark.media.brightness import Plane
from ownmark.schemes.ring.search import Maps, Spectrum, best_of, rotations
from ownmark.schemes.ring.template import PEAKS, RADIUS

WEIGHTS = "unet.onnx"
CELLS = 256  # rows of the network's picture of the half plane. It has half as many columns

_LEAST_CHANCE = 0.05
_TOLERANCE = 0.035  # of the radius. The ring's own peaks stray by 0.025
_TURNS = 1440


def picture_of(spectrum: Spectrum) -> Plane:
    """(2, rows, columns): each cell's highest power, and its mean."""
    power, size = spectrum.power, (CELLS // 2, CELLS)
    cell = np.ones(np.ceil(spectrum.bins[::-1] / CELLS).astype(int))
    highest = cv2.resize(cv2.dilate(power, cell), size, interpolation=cv2.INTER_NEAREST_EXACT)
    mean = cv2.resize(power, size, interpolation=cv2.INTER_AREA)
    return np.asarray(
        np.log1p(np.stack([highest - np.median(highest), mean - 1]).clip(0), dtype=np.float32)
    )


def frequencies_of(cells: NDArray[Any]) -> NDArray[np.float64]:
    """The middles of cells, given as column and row."""
    return np.asarray((cells + 0.5) / CELLS - (0, 0.5), np.float64)


def segment(spectrum: Spectrum) -> Plane:
    """The chance that each cell holds part of the ring."""
    logits = _network().run(None, {"spectra": picture_of(spectrum)[None]})[0][0, 0]
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2), np.float32)


def fit_ellipse(points: NDArray[np.float64], weights: NDArray[Any]) -> Maps | None:
    """The symmetric map from the unit circle to the ellipse through most of these points.

    The paper solves for five parameters. A spectrum is symmetric about its centre, which leaves
    three: a xx + b xy + c yy = 1. The fit starts from the three points that most others suit.
    """
    if len(points) < 4:
        return None
    x, y = points.T
    design = np.stack([x * x, x * y, y * y], 1)
    triples = np.random.default_rng(0).integers(len(points), size=(300, 3))
    misses = design @ np.linalg.pinv(design[triples]).sum(2).T - 1
    near = np.abs(misses) < 2 * _TOLERANCE
    kept = near[:, (weights @ near).argmax()] * weights
    a, b, c = np.linalg.lstsq(design * kept[:, None], kept)[0]
    curvatures, axes = np.linalg.eigh([[a, b / 2], [b / 2, c]])
    return np.asarray(axes / np.sqrt(curvatures) @ axes.T) if curvatures.min() > 1 else None


def by_ellipse(spectrum: Spectrum, ring: NDArray[np.float64], count: int) -> Maps:
    from scipy.spatial import KDTree

    chances = segment(spectrum)
    summits = (chances > _LEAST_CHANCE) & (chances >= cv2.dilate(chances, np.ones((3, 3))))
    order = np.argsort(-chances[summits])[: 2 * PEAKS]
    points = spectrum.snapped(frequencies_of(np.argwhere(summits)[order, ::-1]), 1 / CELLS)
    ellipse = fit_ellipse(points, chances[summits][order])
    if ellipse is None:
        return np.empty((0, 2, 2))
    turned = ellipse / RADIUS @ rotations(np.arange(_TURNS) * np.pi / _TURNS)
    maps = np.concatenate([turned, turned * [1, -1]])

    # Pair each of the ring's peaks with the nearest point, and solve again for the best maps.
    placed = ring @ maps.swapaxes(1, 2)
    both = np.concatenate([points, -points])
    apart, nearest = KDTree(both).query(placed, distance_upper_bound=_TOLERANCE)
    close = apart < _TOLERANCE * np.linalg.norm(placed, axis=-1)
    refitted = [
        np.linalg.lstsq(ring[close[each]], both[nearest[each][close[each]]])[0].T
        for each in np.argsort(-close.sum(1))[:40]
        if close[each].sum() > 3
    ]
    return best_of(spectrum, ring, np.unique(np.reshape(refitted, (-1, 2, 2)), axis=0), count)


@cache
def _network() -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(files(__package__).joinpath(WEIGHTS).read_bytes(), options)
