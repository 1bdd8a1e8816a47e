"""The one rule by which every scheme's evidence becomes an accusation.

A copy's test bits are uniform, independent, and unseen by whatever read the suspect. Each bound
here is over the draw of those bits alone, so it holds for any suspect that does not derive from
the copy: constant, biased, or another recipient's. All values are log10 of a probability.
"""

from dataclasses import dataclass
from math import log, log10
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark.errors import UsageError

DEFAULT_ALPHA = 1e-9
MIN_TEST_BITS = 256

Log10 = NDArray[np.float64]

_TILTS = np.concatenate([[0], np.geomspace(0.1, 1000, 400)])

# How much of its mark a copy may have kept, from chance (0) to all (1), and how likely each is.
_KEPT = np.array([0.999, 0.9, 0.75, 0.6, 0.45, 0.3])
_KEPT_PRIOR = np.array([0.3, 0.14, 0.14, 0.14, 0.14, 0.14])


def vote_bound(hits: NDArray[np.integer], votes: int, classes: int) -> Log10:
    """Chance of at least `hits` agreements in `votes`, a number fixed before any was scored.

    Gupta et al. (2021) use one fixed 'WM' label, which a constant model always gives. Ours are
    uniform over the classes, so the count is binomial whatever the suspect answers.
    """
    counts = np.arange(votes + 1)
    log_factorial = np.concatenate([[0], np.cumsum(np.log(counts[1:]))])
    log_choose = log_factorial[-1] - log_factorial - log_factorial[::-1]
    log_mass = log_choose - counts * log(classes) + (votes - counts) * log(1 - 1 / classes)
    log_tail = np.logaddexp.accumulate(log_mass[::-1])[::-1]
    return np.asarray(np.minimum(log_tail[hits] / log(10), 0))


def running_bound(hits: NDArray[np.integer], votes: Any, classes: int) -> Log10:
    """A bound that may be looked at after every vote, and acted on at any of them.

    By chance alone each likelihood ratio is a martingale of mean 1, and so is their weighted
    mean. By Ville's inequality it ever reaches 1/p with probability at most p.
    """
    chance = 1 / classes
    rate = chance + _KEPT * (1 - chance)
    log_ratios = (
        np.asarray(hits)[..., None] * np.log(rate / chance)
        + np.asarray(votes - hits)[..., None] * np.log((1 - rate) / (1 - chance))
        + np.log(_KEPT_PRIOR)
    )
    return np.asarray(np.minimum(-np.logaddexp.reduce(log_ratios, axis=-1) / log(10), 0))


def score_bound(signs: NDArray[np.integer], scores: NDArray[np.floating]) -> Log10:
    """Chance that uniform signs, (..., bits) of -1 and 1, agree this well with soft scores.

    Chernoff: for every t >= 0, P(sum >= s) <= exp(-t s) * product of cosh(t * score).
    """
    weights = np.asarray(scores, np.float64) / (np.linalg.norm(scores) or 1)
    tilted = np.outer(_TILTS, np.abs(weights))
    log_moments = (tilted + np.log((1 + np.exp(-2 * tilted.clip(max=30))) / 2)).sum(1)
    exponents = log_moments - np.asarray(signs @ weights)[..., None] * _TILTS
    return np.asarray(np.minimum(exponents.min(-1) / log(10), 0))


def nc(signs: NDArray[np.integer], scores: NDArray[np.floating]) -> float:
    """The ring paper's equation 23, on bits of 0 and 1. All ones get 0.7, so it never decides."""
    ours, read = signs > 0, scores > 0
    return float((ours & read).sum() / np.sqrt(max(ours.sum() * read.sum(), 1)))


def check_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise UsageError(f"alpha is a probability between 0 and 1, such as 1e-9, not {alpha}.")


@dataclass(frozen=True)
class Rule:
    """Names a copy only where chance would name any candidate less often than `alpha`.

    `candidates` counts all that could be scored against test bits, reached or not: each draw in
    the ledger under each way of reading the suspect. It is fixed before scoring.
    """

    alpha: float
    candidates: int

    def corrected(self, bound: Log10) -> Log10:
        return np.minimum(bound + log10(self.candidates), 0)

    def accuses(self, corrected: float) -> bool:
        return corrected <= log10(self.alpha)
