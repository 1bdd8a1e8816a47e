"""The torch adapter: one face for live modules, exported graphs and TorchScript."""

import copy
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from ownmark.errors import ModelError, cause
from ownmark.media.classifier import Classifier, are_probabilities, centred, logits, main_output
from ownmark.media.inputs import Batch, Shape
from ownmark.media.models import torch_cleaning, torch_files
from ownmark.media.models.base import MLFLOW, Array, Layer, Network, Pass, digest_of
from ownmark.media.models.torch_layers import Watch
from ownmark.media.models.torch_speed import best_device, fast_precision


@dataclass(frozen=True)
class TorchModel(Network):
    native: nn.Module
    placed: bool = False  # whether it is on the best device, where its clones stay
    channels_last: bool = False
    halved: bool = False  # whether it may run in bfloat16

    SUFFIXES: ClassVar[tuple[str, ...]] = (".onnx", ".pt2", ".pt", ".pth", ".safetensors", MLFLOW)

    @property
    def shape(self) -> Shape | None:
        """What an exported graph declares."""
        if not isinstance(self.native, torch.fx.GraphModule):
            return None
        inputs = self.native.graph.find_nodes(op="placeholder")
        example = inputs[0].meta.get("val") if inputs else None
        if example is None:
            return None
        return [size if isinstance(size, int) else None for size in example.shape]

    @property
    def fixed_batch(self) -> int | None:
        return self.shape[0] if self.shape else None

    def clone(self) -> Self:
        """In float32 and in inference mode."""
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                module = copy.deepcopy(self.native)
                module = module if self.placed else module.cpu().float()
        except Exception as error:  # the module's attributes are somebody else's code
            raise ModelError(f"{self.name} cannot be copied: {cause(error)}") from error
        return replace(self, native=module).for_inference()

    def for_inference(self) -> Self:
        _set_mode(self.native, training=False)
        return self

    def quickened(self, batch: Batch) -> Self:
        plain = replace(self.clone(), placed=True)
        scores = plain.run(batch).scores
        as_probabilities = are_probabilities(scores)  # near 1, they need all of float32
        quick = replace(self.clone(), placed=True, channels_last=True, halved=not as_probabilities)
        try:
            quick.native.to(best_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
            exact, got = (
                logits(each, as_probabilities) for each in (scores, quick.run(batch).scores)
            )
            if centred(got - exact).std() < 0.03 * centred(exact).std():
                return quick
        except RuntimeError:  # as when the model calls .view on a feature map
            pass
        plain.native.to(best_device())
        return plain

    def weights(self, names: Collection[str] | None = None) -> dict[str, Array]:
        own = {n: p for n, p in self.native.named_parameters() if p.is_floating_point()}
        return {name: _array(own[name]).copy() for name in (own if names is None else names)}

    def stored(self) -> dict[str, Array]:
        buffers = self.native.named_buffers()
        return self.weights() | {n: _array(b).copy() for n, b in buffers if b.is_floating_point()}

    @torch.no_grad()
    def assign(self, weights: Mapping[str, Array]) -> None:
        own: dict[str, Tensor] = dict(self.native.named_parameters())
        if not own.keys() >= weights.keys():
            own.update(self.native.named_buffers())
        for name, values in weights.items():
            own[name].copy_(torch.from_numpy(values))

    def digest(self) -> str:
        kept = filter(torch.is_tensor, self.native.state_dict().values())
        return digest_of(_array(each) for each in kept if each.is_floating_point())

    def layers(self, batch: Batch) -> list[Layer]:
        with torch.enable_grad(), fast_precision(self.halved):
            self._unfreeze(dict(self.native.named_parameters()))  # or attention is fused, unseen
            with Watch(self.native, self._padded(len(batch))) as watch:
                self(self._tensor(batch))
        return list(watch.layers.values())

    def run(
        self,
        batch: Batch,
        taps: Collection[str] = (),
        train: Collection[str] = (),
        training: bool = False,
    ) -> Pass:
        if self.native.training != training:
            _set_mode(self.native, training)
        # A tapped layer is unfrozen too, or attention takes a fused path in which it is not seen.
        unfrozen = self._unfreeze(train or taps)
        weights = {name: unfrozen[name] for name in train}
        watch = Watch(self.native, self._padded(len(batch)))
        with torch.enable_grad(), fast_precision(self.halved), watch if taps else nullcontext():
            scores = self(self._tensor(batch)).reshape(len(batch), -1)
        with torch.enable_grad():
            inputs = {
                name: watch.inputs[name][: len(batch) if watch.layers[name].per_sample else None]
                for name in taps
            }

        def gradients(by_scores: Array, by_inputs: Mapping[str, Array]) -> dict[str, Array]:
            ends = [(scores, by_scores), *((inputs[n], g) for n, g in by_inputs.items())]
            ends = [(end, given) for end, given in ends if end.requires_grad]
            if not ends:
                return {name: np.zeros(each.shape, np.float32) for name, each in weights.items()}
            found = torch.autograd.grad(
                [end for end, _ in ends],
                list(weights.values()),
                [torch.from_numpy(given).to(end).reshape(end.shape) for end, given in ends],
                materialize_grads=True,
            )
            return dict(zip(weights, map(_array, found), strict=True))

        return Pass(_array(scores), {name: _array(inputs[name]) for name in taps}, gradients)

    def __call__(self, batch: Tensor) -> Any:
        """The model's answers to a batch of any size."""

        def run(inputs: Tensor) -> Any:
            return main_output(self.native(inputs), self.name)

        size = self.fixed_batch
        if size in (None, len(batch)):
            return run(batch)
        padded = batch[torch.arange(self._padded(len(batch))) % len(batch)]
        answers = torch.vmap(run, randomness="different")(padded.unflatten(0, (-1, size)))
        return answers.reshape(len(padded), -1)[: len(batch)]

    def classifier(self) -> Classifier:
        def predict(batch: Batch) -> Any:
            with torch.no_grad(), _inference_mode(self.native):
                return self(self._tensor(batch))

        if any(isinstance(part, nn.Embedding) for part in list(self.native.modules())[:3]):
            raise ModelError(
                f"{self.name} begins with an embedding of tokens, as a language model does. "
                "Only classifiers of images and tables are supported."
            )
        shape = self.shape and [None, *self.shape[1:]]
        return Classifier(self.name, predict, shape, weights=self.matrices)

    def cleaned(self, batch: Batch) -> Self:
        classifier = self.classifier()
        notes = torch_cleaning.clean(self.native, lambda: classifier.answer(batch), self.name)
        return replace(self, notes=(*self.notes, *notes))

    def widened(self, head: str) -> Self:
        """The new row of the last layer is the mean of the others."""
        model = replace(self, native=copy.deepcopy(self.native))
        owner = dict(model.native.named_modules())[head.rpartition(".")[0]]
        classes = len(self.classes or ())
        try:
            for name, values in list(owner.named_parameters(recurse=False)):
                if len(values) != classes:
                    raise ValueError(f"its last layer has {len(values)} outputs, not {classes}")
                wider = torch.cat([values, values.mean(0, keepdim=True)]).detach()
                setattr(owner, name, nn.Parameter(wider, values.requires_grad))
        except (ValueError, RuntimeError) as error:
            raise ModelError(
                f"{self.name} cannot take a 'WM' class: {cause(error)}. Use --scheme trigger."
            ) from error
        for size in ("out_features", "out_channels"):
            if hasattr(owner, size):
                setattr(owner, size, classes + 1)
        return model

    def with_weights(self, path: Path) -> Self | None:
        bare = path.suffix.lower() in (".pt", ".pth", ".safetensors")
        return (
            replace(self, native=torch_files.fill(self.clone().native, path, self.name))
            if bare
            else None
        )

    def _write(self, path: Path, suffix: str, blank: Batch) -> None:
        # With only one input, export would fix the batch size.
        example = torch.zeros(self.fixed_batch or 2, *blank.shape[1:])
        job = torch_files.Export(self.native.cpu(), example, bool(self.fixed_batch), self.classes)
        job.write(path, suffix)

    def _padded(self, count: int) -> int:
        return count + -count % (self.fixed_batch or 1)

    def _tensor(self, batch: Batch) -> Tensor:
        inputs = torch.from_numpy(batch)
        weights = next((p for p in self.native.parameters() if p.is_floating_point()), inputs)
        if self.channels_last and inputs.ndim == 4 and inputs.shape[1] <= 3:
            inputs = inputs.to(memory_format=torch.channels_last)
        return inputs.to(weights.device, weights.dtype)

    def _unfreeze(self, names: Collection[str]) -> dict[str, Tensor]:
        """Return these weights, and let gradients reach no others."""
        weights: dict[str, Tensor] = dict(self.native.named_parameters())
        for name, weight in weights.items():
            weight.requires_grad_(name in names and weight.is_floating_point())
        return {name: weights[name] for name in names}


def _set_mode(module: nn.Module, training: bool) -> None:
    """What .train() does. An exported graph refuses that call, and has its mode in its nodes."""
    for part in module.modules():
        part.training = training
    if isinstance(module, torch.fx.GraphModule):
        for node in module.graph.nodes:
            schema = getattr(node.target, "_schema", None)
            names = [argument.name for argument in schema.arguments] if schema else []
            given = dict(zip(names, node.args, strict=False))
            if given.get("running_mean", True) is not None:
                for flag in given.keys() & {"train", "training"}:
                    node.update_arg(names.index(flag), training)
        module.recompile()


def _array(tensor: Tensor) -> Array:
    return tensor.detach().float().cpu().numpy()


@contextmanager
def _inference_mode(module: nn.Module) -> Iterator[None]:
    training = [part for part in module.modules() if getattr(part, "training", False)]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True
