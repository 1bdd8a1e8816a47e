"""Make one copy of a model, and prove it on the file as saved."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ownmark import progress
from ownmark.classifiers.calibration import calibration_error
from ownmark.datasets.stated import Matched
from ownmark.errors import InputRejectedError, ModelError, RefusedError
from ownmark.keys import Key
from ownmark.media.classifier import Answers, Classifier, probabilities
from ownmark.media.inputs import TableSpec
from ownmark.media.models import live
from ownmark.media.models.base import MLFLOW, Estimator, Model, Network
from ownmark.media.models.files import ModelFile
from ownmark.media.sources import File
from ownmark.platform.marking.tickets import Made, Ticket, Unmade, attempted
from ownmark.schemes.trigger import reading, stamp
from ownmark.schemes.trigger.embedding import Embedder
from ownmark.schemes.trigger.layers import Layers
from ownmark.schemes.trigger.refitting import Refitter
from ownmark.schemes.trigger.votes import Teller

MIN_READ_BACK = 0.9
MIN_WM_RATE = 0.95
_BATCH_ROWS = 4096


class Teacher(Protocol):
    @property
    def advice(self) -> str:
        """Why a copy might fail."""

    def attempts(self, layers: Layers, copy_key: Key, title: str) -> Iterator[Model]:
        """Copies, each made with more effort than the last."""


def teacher_of(model: Model, data: Matched, lr: float, scheme: str) -> Teacher:
    if isinstance(model, Estimator):
        return Refitter(model, data)
    assert isinstance(model, Network)
    return Embedder(model, data, lr, scheme == "wm-class")


def loaded(source: Any, label: str, factory: str | None) -> Model:
    """Of a live model or a File. It is the owner's own, so formats that can run code are loaded."""
    model = live.adapted(source, label) or ModelFile.inspect(source.path, label).model(factory)
    return model.clone()


class Secrets(NamedTuple):
    """What the ticket for a copy of a model holds."""

    layers: Layers
    copy_key: Key


@dataclass(frozen=True)
class Commission:
    """All that a worker needs to make a Copier of its own."""

    source: Any
    label: str
    factory: str | None
    data: Matched
    scheme: str
    max_drop: float
    lr: float

    def copies(self, tickets: Sequence[Ticket], scratch: Path) -> Iterator[Made | Unmade]:
        model, given = loaded(self.source, self.label, self.factory), isinstance(self.source, File)
        teacher = teacher_of(model, self.data, self.lr, self.scheme)
        copier = Copier(model, teacher, self.data, self.scheme, self.max_drop, not given)
        return copier.copies(tickets, scratch)


class Copier:
    def __init__(
        self,
        source: Model,
        teacher: Teacher,
        data: Matched,
        scheme: str,
        max_drop: float,
        live: bool,
    ) -> None:
        self._teacher, self._data = teacher, data
        self._scheme, self._max_drop, self._live = scheme, max_drop, live
        self._batch_size = _BATCH_ROWS if source.labelled else 32
        self._calibrated = isinstance(source, Network)
        self._before = source.classifier().answer(
            data.spec.encode(data.test.values), self._batch_size
        )

    def copies(self, tickets: Sequence[Ticket], scratch: Path) -> Iterator[Made | Unmade]:
        return attempted(lambda each: self._make(each, Path(mkdtemp(dir=scratch))), tickets)

    def _make(self, ticket: Ticket, scratch: Path) -> Made:
        draw, output, (layers, copy_key) = ticket.draw, ticket.output, ticket.secret
        suffix = MLFLOW if output.startswith(MLFLOW) else Path(output).suffix.lower()
        fault, title = "", f"Marking for {draw.recipient}"
        for attempt, taught in enumerate(self._teacher.attempts(layers, copy_key, title)):
            model = taught.cleaned(self._data.spec.encode(self._data.test.values[:8]))
            if fault:
                progress.note(f"Tried again for {draw.recipient}, as {fault}")
            kept = suffix if suffix in model.SUFFIXES else ""
            staged = scratch / f"attempt-{attempt}{kept.replace(MLFLOW, '')}"
            quality = self._measure(self._save(model, staged, kept), layers, copy_key)
            if not (fault := self._fault(quality)):
                native = model.native if self._live else None
                return Made(draw, File(staged), output, quality, native, notes=model.notes)
        raise RefusedError(fault)

    def _save(self, model: Model, path: Path, suffix: str) -> Classifier:
        """Write the copy, and return what a recipient would load."""
        spec = self._data.spec
        try:
            model.classifier().answer(spec.encode(self._data.test.values[:3]))
        except InputRejectedError as error:
            raise ModelError(f"The copy does not run; try --scheme trigger. {error}") from error
        model.save(path, spec.blank, suffix)
        return (model.with_weights(path) or ModelFile.inspect(path, "The saved copy")).classifier()

    def _measure(self, saved: Classifier, layers: Layers, copy_key: Key) -> dict[str, float]:
        data, working = self._data, layers.working
        spec = data.spec
        if isinstance(spec, TableSpec):  # ONNX may take as one matrix what was a frame
            spec = reading.find_fit(saved, working, self._batch_size).spec

        def answers(values: NDArray[np.generic]) -> Answers:
            try:
                return saved.answer(spec.encode(values), self._batch_size)
            except InputRejectedError:  # its message may echo a pattern
                raise RefusedError(
                    "the saved copy fails on inputs that its source takes."
                ) from None

        truth, (patterns, labels) = data.test.labels, layers.lesson(copy_key)
        scores, count = answers(data.test.values), len(working.inputs)
        before, after = self._chosen(self._before), self._chosen(scores)
        agreed = self._chosen(answers(patterns)) == labels
        quality = {
            "accuracy": (after == truth).mean(),
            "source_accuracy": (before == truth).mean(),
            "drop": 100 * ((before == truth).sum() - (after == truth).sum()) / len(truth),
            "changed": (after != before).mean(),
            "held_out": len(truth),
            "hits": agreed[:count].sum(),
            "queries": count,
            "reserve_hits": agreed[count:].sum(),
            "reserve": len(labels) - count,
        }
        if self._calibrated and scores.ndim == 2 and np.isfinite(scores).all():
            errors = [
                calibration_error(probabilities(each), truth) for each in (self._before, scores)
            ]
            quality["calibration_change"] = errors[1] - errors[0]
        if isinstance(spec, TableSpec):
            quality["columns"] = len(spec.columns)
        if self._scheme == "wm-class":
            extra = len(data.classes)
            quality["wm_rate"] = (
                self._chosen(answers(stamp.stamped(data.test.values))) == extra
            ).mean()
            quality["wm_on_clean"] = (after == extra).mean()
        return {name: round(float(value), 6) for name, value in quality.items()}

    def _chosen(self, answers: Answers) -> NDArray[np.int64]:
        extra = (stamp.CLASS_NAME,) * (self._scheme == "wm-class")
        return Teller(self._data.classes + extra).votes(answers)

    def _fault(self, quality: dict[str, float]) -> str:
        learned, shown = quality["hits"], quality["queries"]
        if learned >= MIN_READ_BACK * shown:
            learned, shown = learned + quality["reserve_hits"], shown + quality["reserve"]
        if learned < MIN_READ_BACK * shown or quality["reserve_hits"] < 0.85 * quality["reserve"]:
            return (
                f"the mark does not read back: {learned:.0f} of {shown:.0f} patterns were "
                f"learned. {self._teacher.advice}"
            )
        if quality.get("wm_rate", 1) < MIN_WM_RATE:
            return f"only {quality['wm_rate']:.0%} of stamped images get the 'WM' class."
        if quality["drop"] > self._max_drop:
            return (
                f"the mark costs {quality['drop']:.1f} points of accuracy on "
                f"{quality['held_out']:.0f} held-out samples, and --max-drop is {self._max_drop:g}."
                f" {self._teacher.advice}"
            )
        return ""
