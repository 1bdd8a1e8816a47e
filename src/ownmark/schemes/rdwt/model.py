"""The bivariate Cauchy-Rayleigh model of a pair of magnitudes, and its fit.

A pair is one moment of one block in both bands. Here pairs lie along the axis before the last.
"""

import cv2
import numpy as np

from ownmark.media.brightness import Plane

_FLAT = 0.05  # added to each magnitude, since a flat block's has no logarithm
_OWN_SHARE = 0.4


def density(first: Plane, second: Plane, gamma: float) -> Plane:
    return np.asarray(3 * gamma * first * second / (gamma**2 + first**2 + second**2) ** 2.5)


def marginal_density(magnitude: Plane, gamma: float) -> Plane:
    return np.asarray(gamma * magnitude / (gamma**2 + magnitude**2) ** 1.5)


def scaled_score(pairs: Plane) -> Plane:
    """y times the derivative of the log density by y, for magnitudes in units of gamma."""
    squares = pairs * pairs
    return np.asarray(1 - 5 * squares / (1 + squares[..., :1, :] + squares[..., 1:, :]))


def fit(magnitudes: Plane) -> float:
    """The method of logarithmic cumulants: the mean of ln y is ln 2 gamma."""
    return float(np.exp(np.log(magnitudes + _FLAT).mean()) / 2)


def fit_locally(magnitudes: Plane) -> Plane:
    """The same for each of (rows, columns, 2, moments), from its block and the eight around it.

    The paper fits one gamma to a whole picture, which suits neither its sky nor its foliage.
    """
    logs = np.log(magnitudes + _FLAT)
    own = np.einsum("rcbm->rcb", logs) / logs.shape[3]
    near = _OWN_SHARE * own + (1 - _OWN_SHARE) * cv2.blur(own, (3, 3)).reshape(own.shape)
    by_moment = logs.mean((0, 1)) - own.mean((0, 1))[:, None]
    return np.asarray(np.exp(near)[..., None] * np.exp(by_moment) / 2, np.float32)
