"""Study a network once: which layers to train, and what clean inputs do there."""

from collections.abc import Collection
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark import progress
from ownmark.datasets.samples import Samples
from ownmark.errors import ModelError
from ownmark.media.classifier import are_probabilities, centred, logits
from ownmark.media.inputs import Spec
from ownmark.media.models.base import Array, Layer, Network, Pass
from ownmark.schemes.trigger import views
from ownmark.schemes.trigger.whitening import Whitener

_SAMPLES = 512
_ROWS = 4096
_FEW = 5  # no layer is likely to have this many of anything but samples
_LAST_MARGIN, _MIDDLE_MARGIN = 1.2, 1.5  # a class's centre is at 1, and its border at 0


@dataclass(frozen=True)
class Tap:
    """The input of one layer, and how clean samples spread there."""

    layer: str
    centres: Array  # (classes, channels)
    variance: float
    margin: float

    def features(self, seen: Pass) -> Array:
        return features(seen, self.layer)

    def shortfall(self, found: Array, labels: NDArray[np.int64]) -> tuple[Array, Array]:
        """How far each is from lying with its class, against the nearest rival; the gradient."""
        closeness = 2 * found.mean(2) @ self.centres.T - np.square(self.centres).sum(1)
        apart = np.square(self.centres[labels, None] - self.centres).sum(2) + 1e-9
        loss, gradient = hinge(closeness, labels, apart * self.margin)
        return loss, (2 * gradient @ self.centres / found.shape[2])[..., None]


@dataclass(frozen=True)
class Choice:
    head: str
    window: list[str]  # the weights to train
    margins: dict[str, float]  # of the layers to tap
    layers: dict[str, Layer]

    @classmethod
    def of(cls, network: Network, few: Any, depth: tuple[float, float], most: int) -> "Choice":
        layers = {each.name: each for each in network.layers(few)}
        if not layers:
            raise ModelError(f"{network.name} has no weights that could learn a mark.")
        plain = [name for name, layer in layers.items() if layer.plain]
        *body, head = plain if len(plain) > 1 else layers
        start, end = int(depth[0] * len(body)), ceil(depth[1] * len(body))
        following = network.weights(body[end : end + 1])
        margins = {name: _MIDDLE_MARGIN for name, weight in following.items() if weight.ndim == 4}
        margins |= {head: _LAST_MARGIN} if body else {}
        margins = {name: margin for name, margin in margins.items() if layers[name].per_sample}
        return cls(head, body[start:end][-most:] or [head], margins, layers)


class Survey:
    def __init__(
        self, source: Network, spec: Spec, clean: Samples, depth: tuple[float, float], most: int
    ) -> None:
        self.spec, self.clean = spec, clean
        first = spec.encode(clean.values[:32])
        self.teacher = source.quickened(first)
        self.gives_probabilities = are_probabilities(self.teacher.run(first).scores)
        self.choice = Choice.of(self.teacher, first[:_FEW], depth, most)
        self.products = sum(layer.products for layer in self.choice.layers.values())
        self._measure(np.random.default_rng(0))

    def samples(self, rows: NDArray[np.integer], random: views.Random) -> NDArray[Any]:
        return views.of_samples(self.spec, self.clean.values[rows % len(self.clean)], random)

    def run(self, network: Network, values: NDArray[Any], train: Collection[str] = ()) -> Pass:
        return network.run(self.spec.encode(values), self.choice.margins, train)

    def logits(self, seen: Pass) -> Array:
        """(n, classes), with the 'WM' class last where there is one."""
        return logits(seen.scores, self.gives_probabilities)

    def _measure(self, random: views.Random) -> None:
        choice, labels = self.choice, self.clean.labels
        weights = self.teacher.weights([*choice.window, choice.head])
        plain = [name for name in weights if choice.layers[name].plain]
        # A dense layer gives one row a sample, where a convolution gives many.
        dense = any(weights[name].ndim == 2 for name in choice.window)
        chosen = np.arange(max(_SAMPLES * (1 + dense), 2 * (labels.max() + 1)))
        batches = np.array_split(chosen, ceil(len(chosen) / 64))

        rows = {name: [np.empty((0, each[0].size), np.float32)] for name, each in weights.items()}
        pooled: dict[str, list[Array]] = {name: [] for name in choice.margins}
        variances, answers, count = {}, [], ceil(_ROWS / len(batches))
        for batch in progress.track(batches, "Studying the model"):
            seen = self.teacher.run(
                self.spec.encode(self.samples(batch, random)), {*plain, *pooled}
            )
            answers.append(centred(self.logits(seen)))
            for name in plain:
                layer, shape = choice.layers[name], weights[name].shape
                rows[name].append(_rows(seen.inputs[name], layer, shape, count, random))
            for name in pooled:
                pooled[name].append(features(seen, name).mean(2))
                variances[name] = float(features(seen, name).var(0).mean()) + 1e-9

        self.whiteners = {
            name: Whitener.fit(weight, random.permutation(np.concatenate(rows[name])))
            for name, weight in weights.items()
        }
        members = np.eye(labels.max() + 1, dtype=np.float32)[labels[chosen % len(labels)]].T
        members /= members.sum(1, keepdims=True)
        self.taps = [
            Tap(name, members @ np.concatenate(pooled[name]), variances[name], margin)
            for name, margin in choice.margins.items()
        ]
        ranked = np.sort(np.concatenate(answers), 1)
        self.usual_lead = float(np.median(ranked[:, -1] - ranked[:, -2])) + 1e-6
        self.logit_variance = float(np.concatenate(answers).var(0).mean()) + 1e-9


def features(seen: Pass, layer: str) -> Array:
    """A layer's input as (samples, channels, positions)."""
    return seen.inputs[layer].reshape(len(seen.scores), seen.inputs[layer].shape[1], -1)


def hinge(scores: Array, labels: NDArray[np.int64], margin: Array | float) -> tuple[Array, Array]:
    """Zero once each row's label leads every other class by the margin; and its gradient."""
    rows, margins = np.arange(len(scores)), np.broadcast_to(margin, scores.shape)
    leads = (scores[rows, labels, None] - scores) / margins
    leads[rows, labels] = np.inf
    rivals = leads.argmin(1)
    short = (1 - leads[rows, rivals]).clip(0)
    gradient = np.zeros_like(scores)
    gradient[rows, rivals] = 2 * short / margins[rows, rivals]
    gradient[rows, labels] = -gradient[rows, rivals]
    return short**2, gradient


def _rows(
    given: Array, layer: Layer, shape: tuple[int, ...], count: int, random: views.Random
) -> Array:
    """Up to `count` of the vectors that each row of a weight was multiplied by."""
    if len(shape) == 2:
        vectors = given.reshape(-1, shape[1])
        return vectors[random.permutation(len(vectors))[:count]]
    padded = np.pad(given, [(0, 0), (0, 0), *((each, each) for each in layer.padding)])
    spans = [(size - 1) * gap + 1 for size, gap in zip(shape[2:], layer.dilation, strict=True)]
    padded = np.pad(
        padded,
        [
            (0, 0),
            (0, 0),
            *((0, max(s - n, 0)) for s, n in zip(spans, padded.shape[2:], strict=True)),
        ],
    )
    patches = np.lib.stride_tricks.sliding_window_view(padded, spans, (2, 3))
    patches = patches[..., :: layer.dilation[0], :: layer.dilation[1]].transpose(0, 2, 3, 1, 4, 5)
    places = random.permutation(int(np.prod(patches.shape[:3])))[:count]
    return np.asarray(patches[np.unravel_index(places, patches.shape[:3])].reshape(len(places), -1))
