"""Turn a suspect's answers into one vote a pattern. Nothing here sees a copy's labels."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ownmark.errors import InputRejectedError, ModelError
from ownmark.media.classifier import Answers, Classifier
from ownmark.media.images import Pixels, refit
from ownmark.media.inputs import SCALINGS, InputSpec, specs_for
from ownmark.schemes.trigger import stamp
from ownmark.schemes.trigger.patterns import Header, PatternSet

NO_VOTE = -1
"""An answer that is none of the source's classes. It agrees with no label."""

ROUND = 16
"""Patterns asked between looks at the evidence, whatever the batch size."""

PATIENCE = 48
"""This many equal votes end a reading. A traceable copy gives them once in 20,000 at most."""

_PROBES = 3


@dataclass(frozen=True)
class Fit:
    """How a suspect takes images, and how many values it returns for each (0 for strings)."""

    spec: InputSpec
    outputs: int
    batch_size: int

    def suits(self, header: Header) -> bool:
        return self.outputs in (0, 1, len(header.classes), len(header.classes) + 1)


def find_fit(suspect: Classifier, header: Header, batch_size: int) -> Fit:
    """Try layouts on plain grey images, which disclose nothing and may be quoted in an error."""
    recorded = header.spec
    specs = dict.fromkeys(
        [recorded] * (suspect.shape is None) + specs_for(suspect.shape, *recorded.size)
    )
    if not specs:
        raise ModelError(
            f"{suspect.name} takes input of shape {tuple(suspect.shape or ())}, which is no "
            "batch of images. Only image classifiers are supported."
        )
    rejections = []
    for size in dict.fromkeys([batch_size, 1] if suspect.remote else [batch_size]):
        for spec in (each.scaled(recorded.scaling) for each in specs):
            try:
                answers = suspect.answer(spec.encode(np.full((_PROBES, *spec.size), 128)), size)
            except InputRejectedError as error:
                rejections.append(error)
            else:
                return Fit(spec, answers.shape[1] if answers.ndim == 2 else 0, size)
    raise InputRejectedError(
        f"{suspect.name} takes {recorded.height}x{recorded.width} images in no layout, so it "
        f"may be no image classifier. Given {recorded}: {rejections[0]}"
    )


@dataclass
class Reading:
    """A suspect's votes under one preprocessing, in the patterns' order."""

    suspect: Classifier
    patterns: PatternSet
    spec: InputSpec
    fit: Fit
    votes: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    answers: list[Answers] = field(default_factory=list)  # as they came, for a transcript
    failures: int = 0
    strange_names: set[str] = field(default_factory=set)
    _logits: bool | None = None
    _names: dict[str, int] = field(default_factory=dict)

    @property
    def constant(self) -> bool:
        return len(self.votes) >= PATIENCE and bool((self.votes[:PATIENCE] == self.votes[0]).all())

    @property
    def finished(self) -> bool:
        return self.constant or len(self.votes) == len(self.patterns.images)

    def advance(self, count: int = ROUND) -> None:
        answers = self._ask(self.patterns.images[len(self.votes) :][:count])
        self.answers.append(answers)
        self.votes = np.concatenate([self.votes, self._votes(answers)])

    def wm_rate(self, scans: Pixels) -> float:
        """The share of these scans that, once stamped, get the extra class."""
        extra = len(self.patterns.header.classes)
        answers = self._ask(stamp.stamped(refit(scans, *self.patterns.header.spec.size)))
        if answers.ndim == 1:
            return float(np.isin(np.char.upper(answers), [stamp.CLASS_NAME, str(extra)]).mean())
        chosen = answers.argmax(1) if answers.shape[1] > 1 else answers[:, 0]
        return float((chosen == extra).mean())

    def _ask(self, images: Pixels) -> Answers:
        batch = self.spec.encode(refit(images, *self.spec.size))
        try:
            return self.suspect.answer(batch, self.fit.batch_size)
        except InputRejectedError:
            # The model's own message may echo its input, and reasons are logged in clear.
            raise InputRejectedError(
                f"{self.suspect.name} took the first images, then failed on others."
            ) from None

    def _votes(self, answers: Answers) -> NDArray[np.int64]:
        classes = len(self.patterns.header.classes)
        if answers.ndim == 1:
            return np.array([self._named(answer) for answer in answers])
        failed = np.isnan(answers).any(1)
        self.failures += int(failed.sum())
        answers = np.nan_to_num(answers)
        if answers.shape[1] > 1:
            votes = answers[:, :classes].argmax(1)
        else:
            votes = self._from_values(answers[:, 0], classes)
        return np.where(failed | (votes < 0) | (votes >= classes), NO_VOTE, votes)

    def _from_values(self, values: NDArray[np.float64], classes: int) -> NDArray[np.int64]:
        """One number an image is a label or, for two classes, a probability or a logit."""
        fractional = values != np.rint(values)
        if classes > 2 and fractional.any():
            self.strange_names.add("fractions")
            return np.full(len(values), NO_VOTE)
        if self._logits is None:  # settled once, so that a vote never changes after it is scored
            self._logits = classes == 2 and bool(((values < 0) | fractional & (values > 1)).any())
        votes = values > 0 if self._logits else np.rint(values.clip(-1, classes))
        return votes.astype(np.int64)

    def _named(self, answer: str) -> int:
        classes = [name.casefold() for name in self.patterns.header.classes]
        answer = answer.strip().casefold()
        if answer not in classes and answer in (stamp.CLASS_NAME.casefold(), str(len(classes))):
            return NO_VOTE
        if len(classes) == 2:
            # Any two names will do, in order of appearance, since both orders are scored.
            if self._names.setdefault(answer, len(self._names)) < 2:
                return self._names[answer]
        elif answer in classes:
            return classes.index(answer)
        elif answer in map(str, range(len(classes))):
            return int(answer)
        self.strange_names.add(answer)
        return NO_VOTE


def readings(suspect: Classifier, patterns: PatternSet, fit: Fit) -> list[Reading]:
    """One for each value range that the suspect may want, the source's first."""
    scalings = [fit.spec.scaling, *SCALINGS.values(), patterns.header.standardised]
    return [
        Reading(suspect, patterns, fit.spec.scaled(scaling), fit)
        for scaling in dict.fromkeys(scalings)
    ]


def orders(header: Header) -> int:
    """How many ways votes are paired with labels. A lone probability may be of either class."""
    return 2 if len(header.classes) == 2 else 1


def agreement(reading: Reading, labels: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Whether each vote is each copy's label, as (orders, copies, votes so far)."""
    wanted = labels[:, : len(reading.votes)]
    paired = np.stack([wanted, 1 - wanted][: orders(reading.patterns.header)])
    return np.asarray(paired == reading.votes)
