"""Make one copy, prove it on the file as saved, record it, and only then hand it over."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from ownmark import progress
from ownmark.datasets.matching import Matched
from ownmark.errors import InputRejectedError, ModelError, OutputError, RefusedError
from ownmark.keys import Key
from ownmark.media.classifier import Classifier, probabilities
from ownmark.media.files import sha256_of, write_atomically
from ownmark.media.model_files import ModelFile
from ownmark.media.torch_models import TorchModel
from ownmark.platform.copies import Copy, Failure
from ownmark.registry import models
from ownmark.registry.ledger import Ledger
from ownmark.registry.records import Draw, Issue, Refusal
from ownmark.registry.runs import Run
from ownmark.schemes.trigger import stamp
from ownmark.schemes.trigger.embedding import RECIPES, Embedder, Recipe
from ownmark.schemes.trigger.patterns import PatternSet

MIN_READ_BACK = 0.9
MIN_WM_RATE = 0.95


@dataclass(frozen=True)
class Source:
    model: TorchModel
    sha256: str | None
    live: bool


class Issuer:
    def __init__(
        self,
        key: Key,
        ledger: Ledger,
        run: Run,
        source: Source,
        data: Matched,
        patterns: PatternSet,
        draws: list[Draw],
        scheme: str,
    ) -> None:
        self._key, self._ledger, self._run = key, ledger, run
        self._source, self._data, self._patterns = source, data, patterns
        self._draws, self._scheme = draws, scheme
        self._held_out = data.spec.encode(data.test.pixels)
        self._before = _predictions(source.model.classifier(), self._held_out)
        self._embedders: dict[Recipe, Embedder] = {}

    def issue(
        self, draw: Draw, output: str, *, max_drop: float, lr: float, force: bool
    ) -> Copy | Failure:
        subject = draw.subject()
        subject.update(scheme=self._scheme, copy_id=draw.copy_id, recipient=draw.recipient)
        registered = output.startswith(models.PREFIX)
        with TemporaryDirectory() as scratch:
            try:
                staged = Path(scratch, "copy" if registered else f"copy{Path(output).suffix}")
                model, staged, quality = self._make(draw, staged, max_drop, lr)
                issue = Issue(
                    **subject,
                    origin=self._source.model.name,
                    origin_sha256=self._source.sha256,
                    output=output,
                    sha256=sha256_of(staged),
                    quality=quality,
                    run_id=self._run.id,
                )
                self._ledger.append(self._key, [issue])
                if registered:
                    tags = {"copy": draw.copy_id, "recipient": draw.recipient}
                    name, folder = models.registered_name(output), f"copies/{draw.copy_id}"
                    output = models.register(self._run, staged, folder, name, tags)
                else:
                    write_atomically(Path(output), staged.read_bytes(), replace=force)
            except (RefusedError, OutputError) as error:
                reason = f"No copy for {draw.recipient}: {error}"
                self._ledger.append(self._key, [Refusal(**subject, reason=reason)])
                self._run.log(tags={f"refused.{draw.copy_id}": reason})
                return Failure(self._source.model.name, draw.recipient, reason)
        tags = {f"copy.{draw.copy_id}": f"{draw.recipient}: {output}"}
        self._run.log(metrics=quality, tags=tags, step=self._draws.index(draw))
        return replace(Copy.of(issue, model.module if self._source.live else None), output=output)

    def _make(
        self, draw: Draw, first: Path, max_drop: float, lr: float
    ) -> tuple[TorchModel, Path, dict[str, float]]:
        labels = self._patterns.labels(draw.key(self._key))
        for attempt, recipe in enumerate(RECIPES):
            if recipe not in self._embedders:
                clean = self._data.train
                self._embedders[recipe] = Embedder(
                    self._source.model, self._patterns, clean, recipe
                )
            model = self._embedders[recipe].embed(
                labels,
                lr=lr,
                wm=self._scheme == "wm-class",
                title=f"Marking for {draw.recipient}",
            )
            staged = first.with_stem(f"attempt-{attempt}")
            quality = self._measure(self._save(model, staged), labels)
            if not (fault := self._fault(quality, max_drop)):
                return model, staged, quality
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

    def _fault(self, quality: dict[str, float], max_drop: float) -> str:
        if quality["hits"] < MIN_READ_BACK * quality["queries"]:
            return (
                f"the mark does not read back: {quality['hits']:.0f} of {quality['queries']:.0f} "
                "patterns were learned. The model may be too small, or --lr unsuitable."
            )
        if quality.get("wm_rate", 1) < MIN_WM_RATE:
            return f"only {quality['wm_rate']:.0%} of stamped images get the 'WM' class."
        if quality["drop"] > max_drop:
            return (
                f"the mark costs {quality['drop']:.1f} points of accuracy on "
                f"{quality['held_out']:.0f} held-out images, and --max-drop is {max_drop:g}."
            )
        return ""


def _predictions(model: Classifier, inputs: NDArray[np.float32]) -> NDArray[np.int64]:
    return np.asarray(probabilities(np.nan_to_num(model.answer(inputs))).argmax(1))
