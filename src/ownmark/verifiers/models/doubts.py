"""Say why a model that names nobody cannot be cleared: a true copy might have fared no better."""

from collections.abc import Sequence
from math import log10

import numpy as np
from numpy.typing import NDArray

from ownmark.schemes.trigger.votes import NO_VOTE
from ownmark.significance import Rule
from ownmark.verifiers.models.pairings import MOST_RENAMED, commonest_own_name
from ownmark.verifiers.models.trials import VoteTrial

_ROOM = 1.25  # votes clear a suspect only if they are worth this many accusations


def doubt_about(trials: Sequence[VoteTrial], rule: Rule) -> str | None:
    """`trials` are those of one source's patterns, under each preprocessing."""
    name, readings = trials[0].target.name, [each.reading for each in trials]
    classes, patterns = len(trials[0].target.header.classes), len(readings[0].patterns.inputs)

    def too_few(votes: int, cost: float = 0) -> bool:
        return votes * log10(classes) - cost < _ROOM * (log10(rule.candidates) - log10(rule.alpha))

    def mostly(trial: VoteTrial, unusable: NDArray[np.bool_]) -> bool:
        """Tell whether most answers are unusable, and the rest too few to name a copy."""
        left = int(((trial.reading.votes != NO_VOTE) & ~unusable).sum())
        return 2 * left < trial.asked and too_few(left, max(p.cost for p in trial.pairings()))

    if any(each.teller.failures for each in readings):
        return (
            "Some answers were missing, or not numbers (NaN). It may refuse unusual inputs, or "
            "need other preprocessing."
        )
    if refusals := sum(each.teller.refusals for each in readings):
        return (
            f"It refused {refusals} of the {sum(each.asked for each in trials)} patterns that it "
            "was shown, or answered them in a form that cannot be read. A copy could do that."
        )
    if ignored := next(filter(None, (each.ignored_field for each in readings)), None):
        return (
            f"The field {ignored[:60]!r} of its replies varies and was not read, so it may hold "
            "the real answer. For an endpoint, give the path to its answers as --answer."
        )
    named = [each for each in trials if each.reading.teller.own_names]
    if any(each.teller.unreadable for each in readings) or (named and classes > MOST_RENAMED):
        return f"Its answers are not the class names or numbers of {name}."
    if not _has_own_classes(trials) and any(
        mostly(each, commonest_own_name(each.reading.votes, classes)) for each in named
    ):
        return (
            f"Most patterns got one answer, which is none of the class names or numbers of {name}. "
            "It may be a refusal."
        )
    if any(mostly(each, each.reading.votes == NO_VOTE) for each in trials):
        return f"For most patterns it chose none of the classes of {name}. It may be refusing them."
    if all(mostly(each, each.reading.taken_by_one_output()) for each in trials):
        return (
            "For most patterns it put everything on one output, unlike for a plain input. That "
            "output may be a spare one, which stands for a refusal."
        )
    if too_few(patterns):
        return f"At an alpha of {rule.alpha:g}, not even a true copy of {name} would be named."
    return None


def _has_own_classes(trials: Sequence[VoteTrial]) -> bool:
    """Tell whether its names are all its own, and no more than a renaming of the classes needs."""
    fit, classes = trials[0].reading.fit, len(trials[0].target.header.classes)
    tellers = [each.reading.teller for each in trials]
    ours = any(tellers[0].class_of(each) is not None for each in fit.names) or any(
        ((each.reading.votes >= 0) & (each.reading.votes < classes)).any() for each in trials
    )
    names = {each.strip().casefold() for each in fit.names}.union(*(t.own_names for t in tellers))
    return not ours and (len(fit.names) > 1 or 2 <= len(names) <= classes)
