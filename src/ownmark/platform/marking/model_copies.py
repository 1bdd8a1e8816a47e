"""Make one copy of a model, and prove it on the file as saved."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ownmark import progress
from ownmark.datasets.matching import Matched
from ownmark.errors import InputRejectedError, ModelError, RefusedError
from ownmark.keys import Key
from ownmark.media.classifier import Classifier, probabilities
from ownmark.media.model_files import ModelFile
from ownmark.media.torch_models import TorchModel
from ownmark.platform.marking.handover import Made
from ownmark.registry import models
from ownmark.registry.records import Draw
from ownmark.schemes.trigger import stamp
from ownmark.schemes.trigger.embedding import RECIPES, Embedder, Recipe
from ownmark.schemes.trigger.patterns import PatternSet

MIN_READ_BACK = 0.9
MIN_WM_RATE = 0.95


class Copier:
    def __init__(
        self,
        source: TorchModel,
        data: Matched,
        patterns: PatternSet,
        scheme: str,
        max_drop: float,
        lr: float,
    ) -> None:
        self._source, self._data, self._patterns = source, data, patterns
        self._scheme, self._max_drop, self._lr = scheme, max_drop, lr
        self._held_out = data.spec.encode(data.test.pixels)
        self._before = _predictions(source.classifier(), self._held_out)
        self._embedders: dict[Recipe, Embedder] = {}

    def make(self, draw: Draw, copy_key: Key, output: str, scratch: Path) -> Made:
        labels = self._patterns.labels(copy_key)
        suffix = "" if output.startswith(models.PREFIX) else Path(output).suffix
        for attempt, recipe in enumerate(RECIPES):
            if recipe not in self._embedders:
                clean = self._data.train
                self._embedders[recipe] = Embedder(self._source, self._patterns, clean, recipe)
            model = self._embedders[recipe].embed(
                labels,
                lr=self._lr,
                wm=self._scheme == "wm-class",
                title=f"Marking for {draw.recipient}",
            )
            staged = scratch / f"attempt-{attempt}{suffix}"
            quality = self._measure(self._save(model, staged), labels)
            if not (fault := self._fault(quality)):
                return Made(draw, staged, output, quality, model.module)
            if recipe is not RECIPES[-1]:
                progress.note(f"Trying again for {draw.recipient}: {fault}")
        raise RefusedError(fault)

    def _save(self, model: TorchModel, path: Path) -> Classifier:
        """Write the copy, and return what a recipient would load."""
        try:
            model.classifier().answer(self._held_out[:3])
        except InputRejectedError as error:
            raise ModelError(f"The copy does not run; try --scheme trigger. {error}") from error
        if path.suffix:
            model.save(path, self._data.spec.shape)
        else:
            models.package(model, self._data.spec.shape, path)
        file = ModelFile.inspect(path, "The saved copy")
        if file.form in ("pickle", "safetensors"):
            return model.with_weights(path).classifier()
        return file.classifier()

    def _measure(self, saved: Classifier, labels: NDArray[np.int64]) -> dict[str, float]:
        spec, truth, extra = self._data.spec, self._data.test.labels, len(self._data.classes)
        after = _predictions(saved, self._held_out)
        votes = _predictions(saved, spec.encode(self._patterns.images))
        quality = {
            "accuracy": (after == truth).mean(),
            "source_accuracy": (self._before == truth).mean(),
            "drop": 100 * ((self._before == truth).sum() - (after == truth).sum()) / len(truth),
            "changed": (after != self._before).mean(),
            "held_out": len(truth),
            "hits": (votes == labels).sum(),
            "queries": len(labels),
        }
        if self._scheme == "wm-class":
            stamped = spec.encode(stamp.stamped(self._data.test.pixels))
            quality["wm_rate"] = (_predictions(saved, stamped) == extra).mean()
            quality["wm_on_clean"] = (after == extra).mean()
        return {name: round(float(value), 6) for name, value in quality.items()}

    def _fault(self, quality: dict[str, float]) -> str:
        if quality["hits"] < MIN_READ_BACK * quality["queries"]:
            return (
                f"the mark does not read back: {quality['hits']:.0f} of {quality['queries']:.0f} "
                "patterns were learned. The model may be too small, or --lr unsuitable."
            )
        if quality.get("wm_rate", 1) < MIN_WM_RATE:
            return f"only {quality['wm_rate']:.0%} of stamped images get the 'WM' class."
        if quality["drop"] > self._max_drop:
            return (
                f"the mark costs {quality['drop']:.1f} points of accuracy on "
                f"{quality['held_out']:.0f} held-out images, and --max-drop is {self._max_drop:g}."
            )
        return ""


def _predictions(model: Classifier, inputs: NDArray[np.float32]) -> NDArray[np.int64]:
    return np.asarray(probabilities(np.nan_to_num(model.answer(inputs))).argmax(1))
