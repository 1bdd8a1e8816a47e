"""One reading of a suspect model, scored against every copy of one source."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import log10
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ownmark.schemes.trigger import reading as reader
from ownmark.schemes.trigger.patterns import PatternSet, signs
from ownmark.schemes.trigger.votes import NO_VOTE
from ownmark.significance import Log10, running_bound, score_bound, vote_bound
from ownmark.verifiers.models.targets import Target

PAIRINGS = 2
"""Votes meet labels as they are, and again with the suspect's classes in another order."""

MOST_RENAMED = 30
"""With more classes, trying every order would cost most of the evidence."""

_PROMISING = -2

Layer = Literal["triggers", "reserve", "weights", "scores"]


@dataclass
class VoteTrial:
    target: Target
    layer: Layer
    reading: reader.Reading
    labels: NDArray[np.int64]  # (copies, patterns)
    sequential: bool
    bounds: Log10 = field(init=False)  # per copy, before correction

    def __post_init__(self) -> None:
        self.bounds = np.zeros(len(self.labels))

    @property
    def asked(self) -> int:
        return len(self.reading.votes)

    @property
    def promising(self) -> bool:
        return bool(self.bounds.min() + log10(len(self.bounds)) < _PROMISING)

    @property
    def unreadable(self) -> bool:
        classes = len(self.target.header.classes)
        strange = bool((self.reading.votes >= classes).any())
        hopeless = classes > MOST_RENAMED or self.reading.constant
        return self.reading.teller.unreadable or (strange and hopeless)

    def advance(self) -> None:
        if self.sequential:
            self.reading.advance()
        else:
            self.reading.advance(len(self.labels[0]) if self.asked else reader.PATIENCE)
        if self.sequential or (self.reading.finished and not self.reading.constant):
            self.bounds = self.history([self.asked])[:, -1]

    def hits(self) -> int:
        """Of the closest copy."""
        if not self.asked:
            return 0
        hits, costs = self._paired()
        bounds = vote_bound(hits[..., -1], self.asked, len(self.target.header.classes)) + costs
        return int(hits[..., -1].flat[bounds.argmin()])

    def history(self, counts: Sequence[int]) -> Log10:
        """(copies, counts): the bound as it stood after each count of votes."""
        (hits, costs), classes = self._paired(), len(self.target.header.classes)
        if self.sequential:
            running = running_bound(hits, np.arange(1, self.asked + 1), classes)
            bounds = np.minimum.accumulate(running, -1)[..., np.array(counts) - 1]
        else:
            bounds = np.stack([vote_bound(hits[..., n - 1], n, classes) for n in counts], -1)
        return np.asarray((bounds + costs[..., None]).min(0))

    def transcript(self) -> bytes:
        stated = {
            "layer": self.layer,
            "input": str(self.reading.spec),
            "sequential": self.sequential,
        }
        return json.dumps(stated | {"answers": [a.tolist() for a in self.reading.answers]}).encode()

    def _paired(self) -> tuple[NDArray[np.int64], Log10]:
        """Accumulated hits as (pairings, copies, votes so far), and what each pairing costs.

        With more than two classes, each distinct answer is taken for the label that it most often
        meets. That picks one of classes ** answers maps, so the bound is multiplied by as many.
        """
        votes, classes = self.reading.votes, len(self.target.header.classes)
        wanted, given = self.labels[:, : len(votes)], np.setdiff1d(votes, [NO_VOTE])
        if classes == 2:
            other, cost = 1 - wanted == votes, 0.0
        elif classes > MOST_RENAMED or not len(given):
            other, cost = wanted == votes, 0.0
        else:
            groups = (votes[:, None] == given).astype(np.float32)
            met = np.stack([(wanted == label) @ groups for label in range(classes)]).argmax(0)
            other, cost = (
                (met @ groups.T == wanted) & (votes != NO_VOTE),
                len(given) * log10(classes),
            )
        return np.stack([wanted == votes, other]).cumsum(-1), np.array([[0], [cost]])


@dataclass(frozen=True)
class SoftTrial:
    """Of the weights, or of the scores on real images."""

    target: Target
    layer: Layer
    scores: NDArray[np.float64]  # one a bit
    signs: NDArray[np.int64]  # (copies, bits)
    bounds: Log10
    record: dict[str, Any]  # for the transcript

    @classmethod
    def of(
        cls, target: Target, layer: Layer, scores: NDArray[np.float64], **record: Any
    ) -> "SoftTrial":
        held = target.layers.weights if layer == "weights" else target.layers.scores
        assert held
        bits = np.stack([signs(key, held.content, len(scores)) for key in target.keys])
        return cls(target, layer, scores, bits, score_bound(bits, scores), record)

    def transcript(self) -> bytes:
        return json.dumps({"layer": self.layer} | self.record).encode()


Trial = VoteTrial | SoftTrial


def labels_of(target: Target, patterns: PatternSet) -> NDArray[np.int64]:
    return np.stack([patterns.labels(key) for key in target.keys])


def of_weights(target: Target, scores: NDArray[np.float64] | None) -> SoftTrial | None:
    return (
        None
        if scores is None
        else SoftTrial.of(target, "weights", scores, scores_read=scores.tolist())
    )


def of_scores(target: Target, answers: NDArray[Any], rows: NDArray[np.intp]) -> SoftTrial | None:
    scores = target.layers.scores.read(answers, rows) if target.layers.scores else None
    record = {"rows": rows.tolist(), "answers": answers.tolist()}
    return None if scores is None else SoftTrial.of(target, "scores", scores, **record)
