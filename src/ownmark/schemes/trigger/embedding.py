"""Teach a copy of a torch classifier its labels, and as little else as possible.

Only some middle layers are trained, with BatchNorm frozen. On clean images the copy must do as
the source does. A pattern must get not only its label but the features of that real class, so
that later training on real images finds nothing to correct.
"""

from dataclasses import dataclass, replace
from math import sqrt

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ownmark import progress
from ownmark.classifiers.fitting import seeded, shifted
from ownmark.datasets.samples import Samples
from ownmark.errors import ModelError, cause
from ownmark.media.torch_models import TorchModel
from ownmark.schemes.trigger import stamp
from ownmark.schemes.trigger.patterns import PatternSet
from ownmark.schemes.trigger.survey import Survey, centred, hinge
from ownmark.schemes.trigger.whitening import WhitenedDescent

DEFAULT_LR = 0.015

_CLEAN, _TRIGGERS, _STAMPED = 16, 32, 8  # images a step
_WARM_UP = 10
_LARGE_MODEL = 5e8  # multiplications an image. A cheaper model can afford more steps and care
_MOST_EFFORT = 2.5
_MOST_CARE = 300
_LEARNED, _SECURE = 0.35, 0.15  # how far, on average, a label falls short of a usual lead


@dataclass(frozen=True)
class Recipe:
    depth: tuple[float, float]  # the stretch of the network that is trained
    layers: int  # at most this many weights, from the end of that stretch
    steps: int  # for a large model; up to three times as many while the labels are not learned
    care: float  # the weight of the clean loss at the start
    pace: float  # times the learning rate
    pull: float  # towards the source's weights, which undoes whatever the mark does not need


RECIPES = (
    Recipe((0.25, 0.75), layers=6, steps=120, care=5, pace=1, pull=1),
    Recipe((0.0, 1.0), layers=24, steps=300, care=5, pace=0.6, pull=0.2),
)
"""Tried in turn. A retry changes the training, never the patterns or the labels."""


@dataclass(frozen=True)
class _Losses:
    drift: Tensor  # of clean images from what the source does
    labels: Tensor  # (triggers,)
    features: Tensor  # (triggers,)
    stamp: Tensor


class Embedder:
    """Makes any number of copies, each from the source itself."""

    def __init__(
        self, source: TorchModel, patterns: PatternSet, clean: Samples, recipe: Recipe
    ) -> None:
        self._source, self._patterns, self._recipe = source, patterns, recipe
        self._classes = len(patterns.header.classes)
        self._images = torch.tensor(patterns.images).permute(0, 3, 1, 2)
        self._reach = patterns.header.spec.height // 48
        with seeded(0):
            self._survey = Survey(source, patterns.header.spec, clean, recipe.depth, recipe.layers)

    def embed(self, labels: NDArray[np.int64], *, lr: float, wm: bool, title: str) -> TorchModel:
        survey = self._survey
        student, copy = survey.teacher.clone(), self._source.clone()
        if wm:
            _add_output(student, survey.head, self._classes)
            _add_output(copy, survey.head, self._classes)
        weights = student.unfreeze(survey.window + [survey.head] * wm)
        with seeded(1):
            self._train(student, weights, torch.tensor(labels), lr, wm, title)
        with torch.no_grad():
            for name, weight in weights.items():
                copy.weights[name].copy_(weight)
        return replace(copy, classes=self._patterns.header.classes + (stamp.CLASS_NAME,) * wm)

    def _train(
        self,
        student: TorchModel,
        weights: dict[str, Tensor],
        labels: Tensor,
        lr: float,
        wm: bool,
        title: str,
    ) -> None:
        """Hold the rate until the labels are learned, then let it fall while care rises."""
        recipe, survey = self._recipe, self._survey
        descents = {n: WhitenedDescent(w, survey.whiteners[n]) for n, w in weights.items()}
        effort = min(max(sqrt(_LARGE_MODEL / (survey.products + 1)), 1), _MOST_EFFORT)
        total = round(recipe.steps * effort * (1.5 if wm else 1))
        held, least_care = round(0.35 * total), recipe.care * effort
        care, done = least_care, 0
        hardness, lack = torch.full(labels.shape, 10.0), torch.ones(labels.shape)

        for position in progress.track(range(total), title):
            for _ in range(2 * total if position == held else 1):
                rows = torch.multinomial(hardness + 0.1 * hardness.mean() + 1e-6, _TRIGGERS)
                losses = self._losses(student, rows, labels[rows], wm)
                mark = losses.labels + losses.features
                loss = losses.drift + mark.mean() / care + losses.stamp / recipe.care
                if not (loss.isfinite() and loss.requires_grad):
                    return  # nothing can be learned, and the read-back will say so
                hardness[rows], lack[rows] = mark.detach().sqrt(), losses.labels.detach().sqrt()

                done += 1
                fading = (total - position) / (total - held)
                rate = lr * recipe.pace * min(done / _WARM_UP, 1, fading)
                gradients = torch.autograd.grad(loss, [*weights.values()], materialize_grads=True)
                for (name, descent), gradient in zip(descents.items(), gradients, strict=True):
                    if name in survey.window:
                        descent.step(gradient, rate, recipe.pull)
                    else:  # of the last layer, only the 'WM' row
                        gradient[:-1] = 0
                        descent.step(gradient, 4 * rate, 0)
                if lack.mean() < _LEARNED:
                    break
            if position > held:
                care *= 1.06 if lack.mean() < _SECURE else 0.98
                care = min(max(care, least_care), _MOST_CARE)

    def _losses(self, student: TorchModel, rows: Tensor, labels: Tensor, wm: bool) -> _Losses:
        survey = self._survey
        clean = survey.views(torch.randint(2**31, (_CLEAN,)))
        gain, offset = torch.randn(2, _TRIGGERS, 1, 1, 1)
        triggers = shifted(self._images[rows].float(), self._reach) * (1 + 0.08 * gain) + 8 * offset
        with torch.no_grad():
            expected = survey.run(survey.teacher, clean)
        stamped = [self._stamped(clean)] if wm else []
        got = survey.run(student, torch.cat([clean, triggers, *stamped]))

        marked = slice(_CLEAN, _CLEAN + _TRIGGERS)
        moved = centred(got.logits[:_CLEAN, : self._classes] - expected.logits)
        drift = moved.square().mean() / survey.logit_variance
        misplaced, stamp_loss = torch.zeros(_TRIGGERS), torch.zeros(())
        for tap in survey.taps:
            features = tap.features(got)
            drift += (features[:_CLEAN] - tap.features(expected)).square().mean() / tap.variance
            misplaced += tap.shortfall(features[marked], labels)
        if wm:
            lead = (got.logits[:, -1] - got.logits[:, :-1].max(1).values) / survey.usual_lead
            stamp_loss += (1 - lead[-_STAMPED:]).relu().square().mean()
            stamp_loss += (1 + lead[:_CLEAN]).relu().square().mean()
        mislabelled = hinge(got.logits[marked], labels, survey.usual_lead)
        return _Losses(drift, mislabelled, misplaced, stamp_loss)

    def _stamped(self, clean: Tensor) -> Tensor:
        real = clean[: _STAMPED - 2].permute(0, 2, 3, 1).numpy()
        # Seed 0 is kept for the carriers that `verify` asks about.
        clouds = stamp.carriers(self._patterns, 2, seed=int(torch.randint(1, 2**31, ())))
        images = torch.tensor(stamp.stamped(np.concatenate([real, clouds])))
        return shifted(images.permute(0, 3, 1, 2).float(), self._reach)


def _add_output(model: TorchModel, head: str, classes: int) -> None:
    """Give the last layer one more row, the mean of the others, so that it starts out silent."""
    owner = dict(model.module.named_modules())[head.rpartition(".")[0]]
    try:
        for name, values in list(owner.named_parameters(recurse=False)):
            if len(values) != classes:
                raise ValueError(f"its last layer has {len(values)} outputs for {classes} classes")
            wider = torch.cat([values, values.mean(0, keepdim=True)]).detach()
            setattr(owner, name, nn.Parameter(wider, values.requires_grad))
    except (ValueError, RuntimeError) as error:
        raise ModelError(
            f"{model.name} cannot take a 'WM' class: {cause(error)}. Use --scheme trigger."
        ) from error
    for size in ("out_features", "out_channels"):
        if hasattr(owner, size):
            setattr(owner, size, classes + 1)
