"""The ways in which a suspect's answers may stand for a source's classes, and what each costs.

A pairing may be chosen by the test bits, in any way. Its bound is then multiplied by the number of
pairings that could have been chosen, which is its cost.
"""

from dataclasses import dataclass, replace
from math import comb, log10, perm

import numpy as np
from numpy.typing import NDArray

from ownmark.schemes.trigger.votes import NO_VOTE
from ownmark.significance import Log10, running_bound, vote_bound

PAIRINGS = 2
"""Votes meet labels as they are, and again with the suspect's classes in another order."""

MOST_RENAMED = 30
"""With more classes, trying every order would cost most of the evidence."""

# Two classes share their two counts between both orders, and the renamings of three or more names.
_EACH_ORDER, _MORE_NAMES = 0.98, 0.04
# Scores share their second count between another order and both pairings of the lowest score.
_OTHER_ORDER, _LOWEST_WINS = 0.9, 0.05
_MOST_SPENT = 0.6  # of the evidence that all the patterns hold, on choosing among spare outputs

Votes = NDArray[np.int64]
Values = NDArray[np.float64]
Outputs = NDArray[np.intp]


@dataclass(frozen=True)
class Pairing:
    agreed: NDArray[np.bool_]  # (copies, answers)
    cast: NDArray[
        np.bool_
    ]  # which answers are votes at all. The pairing and the answers decide that
    cost: float = 0  # log10

    def bounds(self, classes: int, answers: int) -> Log10:
        """Return each copy's bound on the first answers, whose number was fixed beforehand."""
        hits = self.agreed[:, :answers].sum(1)
        cast = np.broadcast_to(self.cast[..., :answers].sum(-1), hits.shape)
        bounds = np.zeros(len(hits))
        for count in np.unique(cast).tolist():
            bounds[cast == count] = vote_bound(hits[cast == count], count, classes)
        return bounds + self.cost

    def running_bounds(self, classes: int) -> Log10:
        """Return (copies, answers): the best bound so far, which holds wherever queries stop."""
        bounds = running_bound(self.agreed.cumsum(1), self.cast.cumsum(-1), classes)
        return np.asarray(np.minimum.accumulate(bounds, -1) + self.cost)


def of_votes(votes: Votes, labels: Votes, classes: int) -> list[Pairing]:
    """`labels` is (copies, answers). A vote from `classes` up is a name of the suspect's own."""
    cast = votes != NO_VOTE
    given = np.unique(votes[cast])
    if classes == 2 and len(given) <= 2:
        first, cost = votes == given[:1].sum(), -log10(_EACH_ORDER)
        return [Pairing(((labels == n) == first) & cast, cast, cost) for n in (0, 1)]
    if classes == 2:
        return _renamed(votes, labels, classes, -log10(_MORE_NAMES))
    as_they_are = Pairing(labels == votes, cast & (votes < classes))
    if classes > MOST_RENAMED or not len(given):
        return [as_they_are]
    return [as_they_are, *_renamed(votes, labels, classes)]


def of_scores(
    scores: Values, votes: Votes, labels: Votes, classes: int, patterns: int
) -> list[Pairing]:
    """Let the highest score win, and then the lowest, as among distances or losses."""

    def paired(values: Values, chosen: Votes) -> list[Pairing]:
        if values.shape[1] == classes:
            return of_votes(chosen, labels, classes)
        return of_spare_outputs(values, chosen, labels, classes, patterns)

    def sharing(found: list[Pairing], share: float) -> list[Pairing]:
        return [replace(each, cost=each.cost - log10(share)) for each in found]

    negated = np.where(np.isneginf(scores), scores, -scores)  # A class left out never wins.
    lowest = np.where(votes == NO_VOTE, NO_VOTE, negated[:, :classes].argmax(1))
    first, *reordered = paired(scores, votes)
    return [
        first,
        *sharing(reordered, _OTHER_ORDER),
        *sharing(paired(negated, lowest), _LOWEST_WINS),
    ]


def commonest_own_name(votes: Votes, classes: int) -> NDArray[np.bool_]:
    """Mark the answers that would be a refusal, if one of the suspect's own names is."""
    own = votes[votes >= classes]
    return np.asarray(votes == np.bincount(own).argmax()) if len(own) else votes >= classes


def _renamed(votes: Votes, labels: Votes, classes: int, cost: float = 0) -> list[Pairing]:
    """Take each distinct answer for the label that it most often meets.

    Each could stand for any class, and a name of the suspect's own for a refusal too.
    """
    cast = votes != NO_VOTE
    given = np.unique(votes[cast])
    groups = (votes[:, None] == given).astype(np.float32)
    met = np.stack([(labels == label) @ groups for label in range(classes)]).argmax(0)
    agreed = (met @ groups.T == labels) & cast
    cost += float(np.log10(classes + (given >= classes)).sum())
    rest = cast & ~commonest_own_name(votes, classes)
    return [Pairing(agreed, cast, cost), Pairing(agreed & rest, rest, cost)]


def of_spare_outputs(
    scores: Values, votes: Votes, labels: Votes, classes: int, patterns: int
) -> list[Pairing]:
    """Take the first outputs for the classes, and then those that rise with each copy's labels.

    The freest way of choosing is used that the whole set of patterns can afford.
    """
    outputs, affordable = scores.shape[1], _MOST_SPENT * patterns * log10(classes)
    ways = (
        (_in_any_order, perm(outputs, classes)),
        (_in_order, comb(outputs, classes)),
        (_side_by_side, outputs - classes + 1),
    )
    choose, count = next((way for way in ways if log10(way[1]) <= affordable), ways[-1])
    answered = votes != NO_VOTE
    kept = scores.clip(-1e30, 1e30)
    first = _by_outputs(kept, answered, labels, np.arange(classes)[None], 0)
    if not answered.any():
        return [first]
    read = kept[answered]
    rises = (read - read.mean(0)) / (read.std(0) + 1e-30)
    # Between outputs that rise alike, the lower is chosen, for it will outvote no other.
    height = np.quantile(read, 0.9, axis=0).argsort().argsort() / outputs
    chosen = np.stack([choose(rises, height, own, classes) for own in labels[:, answered]])
    return [first, _by_outputs(kept, answered, labels, chosen, log10(count))]


def _by_outputs(
    scores: Values, answered: NDArray[np.bool_], labels: Votes, chosen: Outputs, cost: float
) -> Pairing:
    """`chosen` is (copies, classes). Where those outputs are all equal, there is no vote."""
    parts = (scores[:, each] for each in chosen)
    votes = np.stack([np.where(np.ptp(each, 1) > 0, each.argmax(1), NO_VOTE) for each in parts])
    cast = answered & (votes != NO_VOTE)
    return Pairing((votes == labels) & cast, cast, cost)


def _gains(rises: Values, height: Values, labels: Votes, classes: int) -> Values:
    """Return (classes, outputs): how well each output would serve for each class."""
    gains = np.tile(-height, (classes, 1))
    np.add.at(gains, labels, rises)
    return gains


def _in_any_order(rises: Values, height: Values, labels: Votes, classes: int) -> Outputs:
    from scipy.optimize import linear_sum_assignment

    return np.asarray(linear_sum_assignment(-_gains(rises, height, labels, classes))[1])


def _in_order(rises: Values, height: Values, labels: Votes, classes: int) -> Outputs:
    """By dynamic programming, over how many outputs are skipped before each class."""
    gains, room = _gains(rises, height, labels, classes), len(height) - classes + 1
    totals = [np.zeros(room)]
    for n in range(classes):
        totals.append(np.maximum.accumulate(totals[-1]) + gains[n, n : n + room])
    skipped = [room - 1]
    for total in totals[:0:-1]:
        skipped.append(int(total[: skipped[-1] + 1].argmax()))
    return np.asarray(np.arange(classes) + skipped[:0:-1])


def _side_by_side(rises: Values, height: Values, labels: Votes, classes: int) -> Outputs:
    starts = np.arange(len(height) - classes + 1)
    totals = np.take_along_axis(rises, labels[:, None] + starts, 1).sum(0)
    return np.asarray(totals.argmax() + np.arange(classes))
