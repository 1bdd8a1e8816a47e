"""Each way of stealing a model, as a suspect to verify."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ownmark.datasets import attacks
from ownmark.datasets.attacks import Thief
from ownmark.datasets.stated import Matched
from ownmark.keys import Key
from ownmark.media.classifier import Classifier
from ownmark.media.inputs import InputSpec
from ownmark.media.models import onnx_models
from ownmark.media.models.base import Estimator, Model, Network
from ownmark.schemes.trigger import layers
from ownmark.schemes.trigger.embedding import DEFAULT_LR, Embedder

LABELLED, UNLABELLED = 600, 2000
_STUDENT_EPOCHS = 20

Theft = Callable[[], Classifier]


@dataclass(frozen=True)
class Thefts:
    copy: Model
    data: Matched  # the thief's
    usual_norms: Mapping[str, float]
    others: Sequence[Model]  # other licensees' copies
    scratch: Path

    @cached_property
    def thief(self) -> Thief:
        return Thief(self.data.spec, self.data.train[:LABELLED], self.usual_norms)

    def all(self) -> dict[str, Theft]:
        """Those that apply to this kind of model."""
        copy, spec, served = self.copy, self.data.spec, self.copy.classifier()
        found: dict[str, Theft] = {}
        if isinstance(copy, Network):
            found |= {
                name: lambda make=make: make().classifier()
                for name, make in self._training(copy).items()
            }
            found |= {f"ONNX {each}": partial(self._exported, each) for each in ("int8", "float16")}
        else:
            found |= {
                "ONNX": partial(self._exported, None),
                "refitted to its labels": self._refitted,
            }
        if isinstance(spec, InputSpec):
            found |= {e: partial(attacks.behind, served, spec, e) for e in attacks.INPUT_EDITS}
        found["5% of answers random"] = partial(attacks.lying, served, len(self.data.classes), 0.05)
        return found

    def distilled(
        self,
        student: Network,
        values: NDArray[Any],
        epochs: int = _STUDENT_EPOCHS,
        hard: bool = False,
    ) -> Network:
        return self.thief.distilled(self.copy.classifier(), student, values, epochs, hard)

    def _training(self, copy: Network) -> dict[str, Callable[[], Model]]:
        thief, values = self.thief, self.data.train.values[:UNLABELLED]
        group = [copy, *(each for each in self.others if isinstance(each, Network))]

        def student(count: int, hard: bool) -> Network:
            return self.distilled(attacks.reinitialised(copy), values[:count], hard=hard)

        found: dict[str, Callable[[], Model]] = {
            "fine-tuned, 5 epochs at 1e-4": partial(thief.fine_tuned, copy, 5, 1e-4),
            "fine-tuned, 5 epochs at 2e-3": partial(thief.fine_tuned, copy, 5, 2e-3),
            "fine-tuned, 50 epochs at 1e-4": partial(thief.fine_tuned, copy, 50, 1e-4),
            "pruned 60%": partial(thief.pruned, copy, 0.6),
            "pruned 80%": partial(thief.pruned, copy, 0.8),
            "last layer reset": partial(thief.with_new_head, copy),
            "marked again": partial(self._marked_again, copy),
        }
        for count in range(2, len(group) + 1):
            found[f"{count} copies averaged"] = partial(attacks.averaged, group[:count])
        for count in sorted({len(values), min(len(values), LABELLED)}, reverse=True):
            found[f"distilled from {count:,} scores"] = partial(student, count, False)
        found[f"distilled from {len(values):,} labels"] = partial(student, len(values), True)
        return found

    def _marked_again(self, copy: Network) -> Model:
        """By Ownmark itself, with every layer, under the thief's own key."""
        data = Matched(self.data.spec, self.data.classes, self.thief.labelled, self.data.test)
        embedder, key = Embedder(copy, data, DEFAULT_LR, wm=False), Key(bytes(32))
        theirs = layers.Layers.of(layers.draw(key, data, embedder.survey()))
        return next(embedder.attempts(theirs, key, "Marking again"))

    def _exported(self, precision: str | None) -> Classifier:
        if not (path := self.scratch / "copy.onnx").exists():
            self.copy.save(path, self.data.spec.blank)
        return onnx_models.load(attacks.converted(path, precision) if precision else path, "It")

    def _refitted(self) -> Classifier:
        assert isinstance(self.copy, Estimator)
        batch = self.data.spec.encode(self.data.train.values)
        labels = self.copy.classifier().answer(batch, len(batch)).argmax(1)
        return self.copy.refitted(batch, labels, labels * 0 + 1, roomy=False).classifier()
