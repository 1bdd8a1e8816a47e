"""Teach a copy of a network its labels, and as little else as possible.

Only some layers are trained, with BatchNorm frozen. On clean inputs the copy must do as
the source does. A pattern must get not only its label but the features of that real class, so
that later training on real inputs finds nothing to correct.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from ownmark import progress
from ownmark.datasets.stated import Matched
from ownmark.keys import Key
from ownmark.media.classifier import by_scores, centred
from ownmark.media.models.base import Array, Model, Network
from ownmark.schemes.trigger import stamp, views, weights
from ownmark.schemes.trigger.layers import Layers
from ownmark.schemes.trigger.patterns import Header, signs
from ownmark.schemes.trigger.spares import Spares
from ownmark.schemes.trigger.survey import Survey, hinge
from ownmark.schemes.trigger.whitening import WhitenedDescent

DEFAULT_LR = 0.015

_CLEAN, _TRIGGERS, _STAMPED = 16, 32, 8  # inputs a step
_WARM_UP = 10
_LARGE_MODEL = 5e8  # multiplications an input. A cheaper model can afford more steps and care
_MOST_EFFORT = 2.5
_MOST_CARE = 300
_LEARNED = 0.35  # how far, on average, a label falls short of a usual lead


@dataclass(frozen=True)
class Recipe:
    depth: tuple[float, float]  # the stretch of the network that is trained
    steps: int  # for a large model; up to three times as many while the labels are not learned
    care: float  # the weight of the clean loss at the start
    pace: float  # times the learning rate
    pull: float  # towards the source's weights, which undoes whatever the mark does not need
    layers: int = 6  # at most this many weights, from the end of that stretch
    tilt: float = 1  # the share of the score layer's strength
    likeness: float = 1  # the weight of a pattern's features, where its label has 1
    secure: float = 0.15  # care rises only while labels fall less short than this


_EVERY_LAYER = Recipe((0.0, 1.0), layers=24, steps=300, care=5, pace=0.6, pull=0.2, tilt=0.5)

RECIPES = {
    2e6: (Recipe((0.25, 0.75), steps=120, care=5, pace=1, pull=1), _EVERY_LAYER),
    2e4: (
        Recipe((0.0, 0.75), steps=100, care=15, pace=2, pull=0.25, likeness=2, secure=0.1),
        _EVERY_LAYER,
    ),
    0: (
        Recipe((0.0, 1.0), layers=24, steps=300, care=1, pace=3, pull=0.02),
        Recipe((0.0, 1.0), layers=24, steps=400, care=0.3, pace=5, pull=0.01, tilt=0.5),
    ),
}
"""For a network of at least so many weights: the fewer they are, the further each must move.

They are tried in turn. A retry changes the training, never the patterns or the labels.
"""


class Embedder:
    """Makes any number of copies, each from the source itself."""

    advice = "The model may be too small, or --lr unsuitable."

    def __init__(self, source: Network, data: Matched, lr: float, wm: bool) -> None:
        self._source, self._data, self._lr, self._wm = source, data, lr, wm
        self._surveys: dict[Recipe, Survey] = {}
        size = sum(each.size for each in source.matrices())
        self._recipes = next(recipes for least, recipes in RECIPES.items() if size >= least)

    def survey(self, recipe: Recipe | None = None) -> Survey:
        recipe = recipe or self._recipes[0]
        if recipe not in self._surveys:
            data = self._data
            self._surveys[recipe] = Survey(
                self._source, data.spec, data.train, recipe.depth, recipe.layers
            )
        return self._surveys[recipe]

    def attempts(self, layers: Layers, copy_key: Key, title: str) -> Iterator[Model]:
        for recipe in self._recipes:
            survey, header = self.survey(recipe), layers.working.header
            tilted, spread = _direct_changes(survey, layers, copy_key, recipe.tilt)
            teacher, student, copy = (
                replace(each, classes=header.classes)
                for each in (survey.teacher.clone(), survey.teacher.clone(), self._source.clone())
            )
            for network in (teacher, student, copy):
                network.assign(tilted if network is teacher else tilted | spread)
            if self._wm:
                student, copy = (each.widened(survey.choice.head) for each in (student, copy))
            lesson = _Lesson(survey, header, teacher, student, *layers.lesson(copy_key), self._wm)
            # Between steps NumPy's idle threads would spin, and halve the framework's speed.
            with ThreadpoolController().select(internal_api="openblas").limit(limits=1):
                copy.assign(lesson.teach(recipe, self._lr, title))
            copy = self._spares.marked(copy)
            yield replace(copy, classes=header.classes + (stamp.CLASS_NAME,) * self._wm)

    @cached_property
    def _spares(self) -> Spares:
        return Spares(self._source, self.survey().choice.layers)


def _direct_changes(
    survey: Survey, layers: Layers, copy_key: Key, share: float
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The layers that need no training. They come first, so that the labels are learned on them."""
    head, tilted, spread = survey.choice.head, {}, {}
    if layers.scores:
        bits = signs(copy_key, layers.scores.content, layers.scores.bits)
        tilted = {head: layers.scores.tilted(survey.teacher.weights([head])[head], share * bits)}
    if layers.weights:
        bits = signs(copy_key, layers.weights.content, weights.BITS)
        matrices = survey.teacher.weights(survey.choice.layers) | tilted
        whiteners = {name: each for name, each in survey.whiteners.items() if name != head}
        spread = layers.weights.embed(bits, matrices, whiteners)
    return tilted, spread


@dataclass
class _Lesson:
    survey: Survey
    header: Header
    teacher: Network
    student: Network
    patterns: NDArray[Any]
    labels: NDArray[np.int64]
    wm: bool

    def __post_init__(self) -> None:
        choice = self.survey.choice
        self._trained = self.student.weights(choice.window + [choice.head] * self.wm)
        self._random = np.random.default_rng(1)

    @np.errstate(all="ignore")  # a rate that is far too high overflows, and the read-back says so
    def teach(self, recipe: Recipe, lr: float, title: str) -> dict[str, Array]:
        """Hold the rate until the labels are learned, then let it fall while care rises."""
        survey, trained = self.survey, self._trained
        descents = {n: WhitenedDescent(w, survey.whiteners[n]) for n, w in trained.items()}
        effort = min(max(sqrt(_LARGE_MODEL / (survey.products + 1)), 1), _MOST_EFFORT)
        total = round(recipe.steps * effort * (1.5 if self.wm else 1))
        held, least_care = round(0.35 * total), recipe.care * effort
        care, done = least_care, 0
        hardness, lack = np.full(len(self.labels), 10.0), np.ones(len(self.labels))

        for position in progress.track(range(total), title):
            for _ in range(2 * total if position == held else 1):
                odds = hardness + 0.1 * hardness.mean() + 1e-6
                rows = self._random.choice(len(odds), _TRIGGERS, False, odds / odds.sum())
                mislabelled, misplaced, gradients = self._step(rows, care, recipe)
                if not np.isfinite(mislabelled + misplaced).all():
                    return trained
                hardness[rows], lack[rows] = np.sqrt(mislabelled + misplaced), np.sqrt(mislabelled)

                done += 1
                fading = (total - position) / (total - held)
                rate = lr * recipe.pace * min(done / _WARM_UP, 1, fading)
                for name, gradient in gradients.items():
                    if name in survey.choice.window:
                        trained[name] = descents[name].step(gradient, rate, recipe.pull)
                    else:  # of the last layer, only the 'WM' row
                        gradient[:-1] = 0
                        trained[name] = descents[name].step(gradient, 4 * rate, 0)
                self.student.assign(trained)
                if lack.mean() < _LEARNED:
                    break
            if position > held:
                care *= 1.06 if lack.mean() < recipe.secure else 0.98
                care = min(max(care, least_care), _MOST_CARE)
        return trained

    def _step(
        self, rows: NDArray[np.intp], care: float, recipe: Recipe
    ) -> tuple[Array, Array, dict[str, Array]]:
        """These patterns' two losses, and the gradients of: drift + their mean / care."""
        survey, random, labels = self.survey, self._random, self.labels[rows]
        clean = survey.samples(random.integers(2**31, size=_CLEAN), random)
        triggers = views.of_patterns(survey.spec, self.patterns[rows], random)
        stamped = [stamp.lessons(self.header, clean[:_STAMPED], random)] if self.wm else []
        expected = survey.run(self.teacher, clean)
        got = survey.run(self.student, np.concatenate([clean, triggers, *stamped]), self._trained)

        marked, share = slice(_CLEAN, _CLEAN + _TRIGGERS), 1 / (care * _TRIGGERS)
        logits, classes = survey.logits(got), len(self.header.classes)
        pull = np.zeros_like(logits)
        moved = centred(logits[:_CLEAN, :classes] - survey.logits(expected))
        pull[:_CLEAN, :classes] = 2 * moved / (moved.size * survey.logit_variance)
        mislabelled, gradient = hinge(logits[marked], labels, survey.usual_lead)
        pull[marked] = share * gradient
        if self.wm:
            pull += _stamp_pull(logits, survey.usual_lead) / recipe.care

        misplaced, pulls = np.zeros(_TRIGGERS, np.float32), {}
        for tap in survey.taps:
            features = tap.features(got)
            pulls[tap.layer] = np.zeros_like(features)
            moved = features[:_CLEAN] - tap.features(expected)
            pulls[tap.layer][:_CLEAN] = 2 * moved / (moved.size * tap.variance)
            loss, gradient = tap.shortfall(features[marked], labels)
            pulls[tap.layer][marked] = share * recipe.likeness * gradient
            misplaced += recipe.likeness * loss
        pull = by_scores(pull, got.scores, survey.gives_probabilities)
        return mislabelled, misplaced, got.gradients(np.ascontiguousarray(pull), pulls)


def _stamp_pull(logits: Array, lead: float) -> Array:
    """'WM' must lead on the stamped images, and trail the best class on the clean ones."""
    pull, extra = np.zeros_like(logits), logits.shape[1] - 1
    pull[-_STAMPED:] = hinge(logits[-_STAMPED:], np.full(_STAMPED, extra), lead)[1] / _STAMPED
    pairs = np.stack([logits[:_CLEAN, :extra].argmax(1), np.full(_CLEAN, extra)], 1)
    gradient = hinge(
        np.take_along_axis(logits[:_CLEAN], pairs, 1), np.zeros(_CLEAN, np.int64), lead
    )[1]
    np.put_along_axis(pull[:_CLEAN], pairs, gradient / _CLEAN, 1)
    return pull
