"""Turn a suspect's answers into one vote each. Nothing here sees a copy's labels."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ownmark.media.classifier import Answers
from ownmark.schemes.trigger import stamp

NO_VOTE = -1
"""An answer that agrees with no label."""


@dataclass
class Teller:
    """A vote never changes once it is given, so what the first answers settle stays settled."""

    classes: tuple[str, ...]
    failures: int = 0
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

    def _valued(self, values: NDArray[np.float64]) -> NDArray[np.int64]:
        """One number an input is a label or, for two classes, a probability or a logit."""
        fractional = values != np.rint(values)
        if len(self.classes) > 2 and fractional.any():
            self.unreadable = True
            return np.full(len(values), NO_VOTE)
        if self._logits is None:
            self._logits = bool((fractional & ((values < 0) | (values > 1))).any())
        if self._logits or fractional.any():
            return (values > (0 if self._logits else 0.5)).astype(np.int64)
        return self.votes(np.array([f"{each + 0:.0f}" for each in values]))

    def _named(self, answer: str) -> int:
        if answer in self._names:
            return self._names[answer]
        classes = [name.casefold().removesuffix(".0") for name in self.classes]
        places = [] if all(map(str.isdigit, classes)) else list(map(str, range(len(classes))))
        known = [names.index(answer) for names in (classes, places) if answer in names]
        if not known and answer == stamp.CLASS_NAME.casefold():
            return NO_VOTE
        # Any two names will do for two classes, since both orders are scored.
        spare = range(2) if len(classes) == 2 else range(len(classes), 2 * len(classes) + 1)
        vote = next((v for v in (*known, *spare) if v not in self._names.values()), NO_VOTE)
        if vote == NO_VOTE:
            self.unreadable = True
            return vote
        return self._names.setdefault(answer, vote)
