"""Everything that a source's copies share, and one copy's share of it."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark.datasets.stated import Matched
from ownmark.keys import Key
from ownmark.media.inputs import InputSpec
from ownmark.schemes.trigger.patterns import Part, PatternSet
from ownmark.schemes.trigger.scores import ScoreLayer
from ownmark.schemes.trigger.survey import Survey
from ownmark.schemes.trigger.weights import WeightLayer


def draw(key: Key, data: Matched, survey: Survey | None) -> list[bytes]:
    """The working set as bytes, and then each further layer that this source can hold."""
    working, reserve = PatternSet.draw(key, data.spec, data.classes, data.train.values)
    parts: dict[Part, bytes] = {"reserve": reserve.content}
    norms = {}
    if survey:
        matrices = survey.teacher.weights(survey.choice.layers)
        norms = {name: float(np.linalg.norm(each)) for name, each in matrices.items()}
        carriers = (matrices[name] for name in survey.choice.window if name != survey.choice.head)
        if weights := WeightLayer.draw(key, carriers):
            parts["weights"] = weights.content
        if isinstance(data.spec, InputSpec) and (scores := ScoreLayer.draw(survey, data.test)):
            parts["scores"] = scores.content
    digests = {part: hashlib.sha256(content).hexdigest() for part, content in parts.items()}
    header = working.header.model_copy(update={"parts": digests, "norms": norms})
    return [PatternSet(header, working.inputs).content, *parts.values()]


@dataclass(frozen=True)
class Layers:
    working: PatternSet
    unseal: Callable[[str], bytes | None] = lambda _: None  # a part, by its digest

    @classmethod
    def of(cls, drawn: list[bytes]) -> "Layers":
        parts = {hashlib.sha256(each).hexdigest(): each for each in drawn[1:]}
        return cls(PatternSet.from_bytes(drawn[0]), parts.get)

    def unsealed(self) -> "Layers":
        """With every part at hand, so that it can leave this process."""
        parts = filter(None, map(self.part, self.working.header.parts))
        return Layers.of([self.working.content, *parts])

    @cached_property
    def reserve(self) -> PatternSet | None:
        return PatternSet.from_bytes(content) if (content := self.part("reserve")) else None

    @cached_property
    def weights(self) -> WeightLayer | None:
        return WeightLayer(content) if (content := self.part("weights")) else None

    @cached_property
    def scores(self) -> ScoreLayer | None:
        return ScoreLayer(content) if (content := self.part("scores")) else None

    def part(self, name: Part) -> bytes | None:
        digest = self.working.header.parts.get(name)
        return self.unseal(digest) if digest else None

    def lesson(self, copy_key: Key) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Every pattern, the reserve last, and this copy's labels for them."""
        sets = [each for each in (self.working, self.reserve) if each]
        labels = np.concatenate([each.labels(copy_key) for each in sets])
        return np.concatenate([each.inputs for each in sets]), labels
