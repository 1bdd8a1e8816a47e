"""What a thief would do to a stolen model, in any framework. The model itself is never changed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ownmark import progress
from ownmark.datasets import edits
from ownmark.datasets.samples import Samples
from ownmark.errors import ModelError, cause
from ownmark.media.classifier import (
    Classifier,
    are_probabilities,
    by_scores,
    logits,
    probabilities,
    softmax,
)
from ownmark.media.images import Pixels, as_bytes, fit
from ownmark.media.inputs import Batch, InputSpec, Spec
from ownmark.media.models.base import Array, Network

_BATCH = 32
_MOMENTUM, _MEMORY = 0.9, 0.999
TEMPERATURE = 4


@dataclass(frozen=True)
class Thief:
    spec: Spec
    labelled: Samples
    usual_norms: Mapping[str, float] = field(default_factory=dict)

    def fine_tuned(self, network: Network, epochs: int = 5, lr: float = 1e-4) -> Network:
        """Every layer, with BatchNorm updating."""
        return self._taught(network, epochs, lr)

    def pruned(self, network: Network, share: float, lr: float = 3e-4) -> Network:
        """The smallest weights of each layer stay at zero through 5 epochs of recovery.

        As is usual, the first and last layers are spared: they are small, and matter most.
        """
        inner = network.weights(self._layers(network)[1:-1] or self._layers(network)[:1])
        masks = {n: np.abs(w) > np.quantile(np.abs(w), share) for n, w in inner.items()}
        return self._taught(network, 5, lr, masks=masks)

    def with_new_head(self, network: Network) -> Network:
        head = self._layers(network)[-1]
        return self._taught(reinitialised(network, [head], 0.1), 5, 1e-2, only=[head])

    def distilled(
        self, teacher: Classifier, student: Network, values: NDArray[Any], epochs: int, hard: bool
    ) -> Network:
        """From the teacher's scores, softened as Hinton et al. (2015) do, or from its labels."""
        answers = teacher.answer(self.spec.encode(values))
        given = logits(answers, are_probabilities(answers))
        wanted = np.eye(given.shape[1])[given.argmax(1)] if hard else softmax(given / TEMPERATURE)
        heat = 1 if hard else TEMPERATURE
        return _trained(
            student, self.spec, values, wanted, epochs, _Adam(2e-3, annealed=True), heat
        )

    def _taught(
        self,
        network: Network,
        epochs: int,
        lr: float,
        masks: Mapping[str, NDArray[np.bool_]] | None = None,
        only: Collection[str] | None = None,
    ) -> Network:
        optimiser = _Adam(lr, paces=self._growth(network), masks=masks or {}, only=only)
        samples = self.labelled
        wanted = np.eye(samples.labels.max() + 1)[samples.labels]
        return _trained(network, self.spec, samples.values, wanted, epochs, optimiser, 1)

    def _layers(self, network: Network) -> list[str]:
        few = self.spec.encode(self.labelled.values[:5])
        return [each.name for each in network.clone().layers(few)]

    def _growth(self, network: Network) -> dict[str, float]:
        """To Adam, shrinking a layer back to its usual norm is raising its rate by as much.

        So weights that a mark has inflated cannot pass for robust ones.
        """
        weights = network.weights()
        return {
            name: max(float(np.linalg.norm(weights[name])) / usual, 1)
            for name, usual in self.usual_norms.items()
            if name in weights and usual
        }


@dataclass
class _Adam:
    lr: float
    annealed: bool = False
    paces: Mapping[str, float] = field(default_factory=dict)
    masks: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)
    only: Collection[str] | None = None
    _moments: dict[str, tuple[Array, Array]] = field(default_factory=dict)

    def step(self, name: str, weight: Array, gradient: Array, done: int, total: int) -> Array:
        """The next weight. All is kept in the gradient's memory order, which is the framework's."""
        if name not in self._moments:
            self._moments[name] = np.zeros_like(gradient), np.zeros_like(gradient)
        mean, square = self._moments[name]
        mean += (1 - _MOMENTUM) * (gradient - mean)
        square += (1 - _MEMORY) * (gradient * gradient - square)
        rate = (
            self.lr * self.paces.get(name, 1) * (1 - _MEMORY**done) ** 0.5 / (1 - _MOMENTUM**done)
        )
        rate *= min(5 * done / total, 1.25 * (1 - done / total)) if self.annealed else 1
        stepped: Array = -rate * mean / (np.sqrt(square) + 1e-9)
        stepped += weight
        if name in self.masks:
            stepped *= self.masks[name]
        return stepped


def _trained(
    network: Network,
    spec: Spec,
    values: NDArray[Any],
    wanted: NDArray[Any],
    epochs: int,
    optimiser: _Adam,
    temperature: float,
) -> Network:
    """By cross-entropy against the wanted probabilities."""
    network = network.quickened(first := spec.encode(values[:_BATCH]))
    from_probabilities = are_probabilities(network.run(first).scores)
    weights, random = network.weights(optimiser.only), np.random.default_rng(0)
    weights = {name: each * optimiser.masks.get(name, True) for name, each in weights.items()}
    count = ceil(len(values) / _BATCH)
    batches = [
        b for _ in range(epochs) for b in np.array_split(random.permutation(len(values)), count)
    ]
    for done, rows in enumerate(progress.track(batches, "Training"), 1):
        network.assign(weights)
        seen = network.run(spec.encode(values[rows]), (), weights, optimiser.only is None)
        pull = softmax(logits(seen.scores, from_probabilities) / temperature)
        pull[:, : wanted.shape[1]] -= wanted[rows]
        pull = by_scores(pull * (temperature / len(rows)), seen.scores, from_probabilities)
        for name, gradient in seen.gradients(np.ascontiguousarray(pull), {}).items():
            weights[name] = optimiser.step(name, weights[name], gradient, done, len(batches))
    network.assign(weights)
    return network.for_inference()


def reinitialised(
    network: Network, names: Collection[str] | None = None, gain: float = 1
) -> Network:
    """With random matrices, by He's rule."""
    fresh, random = network.clone(), np.random.default_rng(0)
    fresh.assign(
        {
            name: random.standard_normal(each.shape, np.float32)
            * (gain * (2 / each[0].size) ** 0.5)
            for name, each in network.weights(names).items()
            if each.ndim > 1
        }
    )
    return fresh


def averaged(networks: Sequence[Network]) -> Network:
    mixed, every = networks[0].clone(), [each.weights() for each in networks]
    if len({tuple(w.shape for w in each.values()) for each in every}) > 1:
        raise ModelError("Only copies of one model can be averaged.")
    values = zip(*(each.values() for each in every), strict=True)
    mixed.assign({name: np.mean(each, 0) for name, each in zip(every[0], values, strict=True)})
    return mixed


def converted(exported: Path, precision: str) -> Path:
    """An ONNX file in int8 or float16, by ONNX Runtime's own tools."""
    import onnx
    from onnxruntime import quantization
    from onnxruntime.transformers import float16

    path = exported.with_name(f"{precision}.onnx")
    try:
        graph = onnx.load(exported)
        if precision == "int8":
            del graph.graph.value_info[:]  # the quantiser transposes weights, and keeps old shapes
            quantization.quantize_dynamic(graph, path, weight_type=quantization.QuantType.QUInt8)
        else:
            onnx.save(float16.convert_float_to_float16(graph, keep_io_types=True), path)
    except Exception as error:  # its tools fail in many ways on unusual graphs
        raise ModelError(f"It has no {precision} form: {cause(error)}") from error
    return path


def _resized(
    image: Pixels, factor: float, resample: Image.Resampling = Image.Resampling.BILINEAR
) -> Pixels:
    height, width, channels = image.shape
    there = edits.resize(image[..., 0] if channels == 1 else image, factor, resample)
    return fit(Image.fromarray(there), height, width, channels, resample)


INPUT_EDITS: dict[str, Callable[[Any], Any]] = {
    "input mirrored": lambda image: image[:, ::-1],
    "input shrunk and back": lambda image: _resized(image, 0.75),
    "input enlarged and back": lambda image: _resized(image, 2),
    "input resized by Lanczos": lambda image: _resized(image, 1.25, Image.Resampling.LANCZOS),
    "input as JPEG 75": lambda image: edits.jpeg(image.squeeze(), 75).reshape(image.shape),
}


def behind(model: Classifier, spec: InputSpec, edit: str) -> Classifier:
    """Served behind an edit of each image, so that its weights are out of sight."""

    def predict(batch: Batch) -> Any:
        images = as_bytes(spec.decode(batch))
        return model.answer(spec.encode(np.stack([INPUT_EDITS[edit](each) for each in images])))

    return Classifier(model.name, predict, (None, *spec.shape))


def lying(model: Classifier, classes: int, share: float) -> Classifier:
    """Served as labels, some of them random."""
    random = np.random.default_rng(0)

    def predict(batch: Batch) -> Any:
        chances = probabilities(model.answer(batch))
        lies, lied = random.integers(classes, size=len(batch)), random.random(len(batch)) < share
        return np.eye(chances.shape[1])[np.where(lied, lies, chances.argmax(1))]

    return replace(model, predict=predict, weights=None)
