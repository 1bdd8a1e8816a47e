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
from ownmark.significance import Log10, score_bound
from ownmark.verifiers.models import pairings
from ownmark.verifiers.models.pairings import Pairing
from ownmark.verifiers.models.targets import Target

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

    def advance(self) -> None:
        if self.sequential:
            self.reading.advance()
        else:
            self.reading.advance(len(self.labels[0]) if self.asked else reader.PATIENCE)
        if self.reading.undecided and not self.reading.finished:
            return  # These votes may yet be read from another field.
        if self.sequential or (self.reading.finished and not self.reading.constant):
            self.bounds = self.history([self.asked])[:, -1]

    def tally(self, copy: int | None = None) -> tuple[int, int]:
        """Return the votes that agree with this copy, or with the closest, and all the votes."""
        if not self.asked:
            return 0, 0
        paired, classes = self.pairings(), len(self.target.header.classes)
        bounds = np.stack([each.bounds(classes, self.asked) for each in paired])
        row = int(bounds.min(0).argmin()) if copy is None else copy
        best = paired[bounds[:, row].argmin()]
        cast = np.broadcast_to(best.cast, best.agreed.shape)
        return int(best.agreed[row].sum()), int(cast[row].sum())

    def history(self, counts: Sequence[int]) -> Log10:
        """(copies, counts): the bound as it stood after each count of answers."""
        classes, paired = len(self.target.header.classes), self.pairings()
        if self.sequential:
            bounds = [each.running_bounds(classes)[:, np.array(counts) - 1] for each in paired]
        else:
            bounds = [np.stack([each.bounds(classes, n) for n in counts], -1) for each in paired]
        return np.asarray(np.min(bounds, 0))

    def pairings(self) -> list[Pairing]:
        votes, classes = self.reading.votes, len(self.target.header.classes)
        labels = self.labels[:, : len(votes)]
        scores = self.reading.scores
        if scores is None or scores.shape[1] < classes or scores.shape[1] == 2:
            return pairings.of_votes(votes, labels, classes)
        return pairings.of_scores(scores, votes, labels, classes, self.labels.shape[1])

    def transcript(self) -> bytes:
        stated = {
            "layer": self.layer,
            "input": str(self.reading.spec),
            "sequential": self.sequential,
        }
        return json.dumps(stated | {"answers": [a.tolist() for a in self.reading.answers]}).encode()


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
