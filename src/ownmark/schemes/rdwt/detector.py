"""The embedding rule, the locally most powerful (LMP) test for it, and that test's closed forms.

Magnitudes are in units of gamma. The paper's rule, y = x + a1 a2^x w, is additive for small x,
can make a magnitude negative, and has a score of infinite variance. Ours multiplies that term by x.
"""

from itertools import product
from math import log
from typing import Any, NamedTuple

import numpy as np

from ownmark.media.brightness import Plane
from ownmark.schemes.rdwt.model import scaled_score

A2 = 0.7
"""Below 1, so that the larger a magnitude is, the smaller the share by which it changes."""


class Law(NamedTuple):
    mean: float
    variance: float


def embed(pairs: Plane, a1: Any, signs: Any) -> Plane:
    """y = x (1 + a1 a2^x w), with the change held to x itself."""
    return np.asarray(pairs * (1 + np.minimum(a1 * _gain(pairs), 1) * signs))


def scores(pairs: Plane) -> Plane:
    """The derivative of the log likelihood by a1 at 0, for a sign of +1.

    With g = y a2^y and s the model's score, it is -(g' + g s).
    """
    return np.asarray(-_gain(pairs) * (1 + pairs * log(A2) + scaled_score(pairs)))


def statistic(pairs: Plane, signs: Any) -> float:
    return float((scores(pairs) * signs).sum(dtype=float))


def unmarked_law(pairs: Plane) -> Law:
    """Equations 35 and 37: the statistic over the draw of the signs, for one picture."""
    return Law(0, float(np.square(scores(pairs)).sum(dtype=float)))


def marked_law(pairs: Plane, a1: float) -> Law:
    """Equations 36 and 38: the same, when those signs were embedded.

    The paper marks one magnitude of a pair, which has two outcomes, alpha and beta. We mark both,
    which has four. Its beta has a stray a1, which is dropped.
    """
    signs = (np.array(each)[:, None] for each in product((1, -1), repeat=2))
    outcomes = np.array([(scores(embed(pairs, a1, each)) * each).sum(-2) for each in signs])
    return Law(float(outcomes.mean(0).sum()), float(outcomes.var(0).sum()))


def _gain(magnitudes: Plane) -> Plane:
    return np.asarray(np.exp(magnitudes * log(A2)))
