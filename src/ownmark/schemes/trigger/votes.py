"""Turn a suspect's answers into one vote each. Nothing here sees a copy's labels."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ownmark.media.classifier import Answers
from ownmark.media.replies import is_refusal
from ownmark.schemes.trigger import stamp

NO_VOTE = -1
"""An answer that is no class. It counts neither for a copy nor against it."""

_MOST_NAMES = 30  # of its own, or about twice the classes where that is more
_USUAL_PAIRS = (("no", "yes"), ("false", "true"), ("negative", "positive"))


@dataclass
class Teller:
    """A vote never changes once it is given, so what the first answers settle stays settled."""

    classes: tuple[str, ...]
    failures: int = 0  # answers that were NaN
    refusals: int = 0  # answers such as "rejected", or replies that held no answer
    unreadable: bool = False  # whether it gave answers that no renaming of the classes explains
    _logits: bool | None = None
    _names: dict[str, int] = field(default_factory=dict)

    def votes(self, answers: Answers) -> NDArray[np.int64]:
        """Each is a class or, from `len(classes)` up, a name of the suspect's own."""
        if answers.ndim == 1:
            return np.array([self._named(answer.strip().casefold()) for answer in answers])
        failed = np.isnan(answers).any(1)
        self.failures += int(failed.sum())
        votes = np.full(len(answers), NO_VOTE)
        if answers.shape[1] > 1:
            votes[~failed] = answers[~failed, : len(self.classes)].argmax(1)
        elif not failed.all():
            votes[~failed] = self._valued(answers[~failed, 0])
        return votes

    @property
    def own_names(self) -> set[str]:
        """The names that it has given, and that are not those of the marked model's classes."""
        return {name for name, vote in self._names.items() if vote >= len(self.classes)}

    def class_of(self, name: str) -> int | None:
        return self._known.get(name.strip().casefold())

    @cached_property
    def _known(self) -> dict[str, int]:
        """Each class by its name, by its number, and by what is usually written for that."""
        classes = [name.casefold().removesuffix(".0") for name in self.classes]
        numbers = range(len(classes))
        spellings = [
            [f"label_{n}" for n in numbers],
            *map(list, _USUAL_PAIRS * (len(classes) == 2)),
        ]
        spellings += [] if all(map(str.isdigit, classes)) else [list(map(str, numbers))]
        spellings += [[name.casefold() for name in self.classes], classes]
        return {name: vote for names in spellings for vote, name in enumerate(names)}

    def _valued(self, values: NDArray[np.float64]) -> NDArray[np.int64]:
        """One number an input is a label or, for two classes, a probability or a logit."""
        fractional, outside = values != np.rint(values), (values < 0) | (values > 1)
        if len(self.classes) > 2 and fractional.any():
            self.unreadable = True
            return np.full(len(values), NO_VOTE)
        if self._logits is None:
            self._logits = bool((fractional & outside).any())
        if self._logits or (fractional & outside).any():
            return (values > (0 if self._logits else 0.5)).astype(np.int64)
        if fractional.any():  # Among probabilities, a number such as -1 stands for no answer.
            self.refusals += int(outside.sum())
            return np.where(outside, NO_VOTE, values > 0.5)
        return self.votes(np.array([f"{each + 0:.0f}" for each in values]))

    def _named(self, answer: str) -> int:
        if answer in self._names:
            return self._names[answer]
        known, count = self.class_of(answer), len(self.classes)
        if known is None and answer == stamp.CLASS_NAME.casefold():
            return NO_VOTE
        if known is None and is_refusal(answer):
            self.refusals += 1
            return NO_VOTE
        if known is not None and known not in self._names.values():
            return self._names.setdefault(answer, known)
        if (own := len(self.own_names)) >= max(2 * count + 1, _MOST_NAMES):
            self.unreadable = True
            return NO_VOTE
        return self._names.setdefault(answer, count + own)
