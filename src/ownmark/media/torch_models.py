"""The torch adapter: one face for live modules, exported graphs and TorchScript."""

import copy
import hashlib
import importlib
import json
import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from ownmark.errors import ModelError, OutputError, UsageError, cause
from ownmark.media.classifier import Classifier, main_output
from ownmark.media.inputs import Batch, Shape

if TYPE_CHECKING:
    from onnx import ModelProto


@dataclass(frozen=True)
class TorchModel:
    module: nn.Module
    name: str
    shape: Shape | None = None
    classes: tuple[str, ...] | None = None

    @classmethod
    def of(cls, module: nn.Module, name: str) -> "TorchModel":
        return cls(module, name, _exported_shape(module))

    @property
    def fixed_batch(self) -> int | None:
        return self.shape[0] if self.shape else None

    def clone(self) -> "TorchModel":
        """A float32 copy on the CPU, in inference mode, that shares nothing with this one."""
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                module = copy.deepcopy(self.module).cpu().float()
        except Exception as error:  # the module's attributes are somebody else's code
            raise ModelError(f"{self.name} cannot be copied: {cause(error)}") from error
        return replace(self, module=_set_for_inference(module))

    @property
    def weights(self) -> dict[str, Tensor]:
        return dict(self.module.named_parameters())

    def unfreeze(self, names: Collection[str]) -> dict[str, Tensor]:
        """Return these weights, and let gradients reach no others."""
        weights = self.weights
        for name, weight in weights.items():
            weight.requires_grad_(name in names and weight.is_floating_point())
        return {name: weights[name] for name in names}

    def digest(self) -> str:
        """Of the weights alone, so that a model is one source whichever way it was stored."""
        tensors = [
            t.detach().cpu() for t in self.module.state_dict().values() if torch.is_tensor(t)
        ]
        parts = [
            hashlib.sha256(tensor.float().contiguous().numpy().tobytes()).digest()
            for tensor in tensors
            if tensor.is_floating_point()
        ]
        return hashlib.sha256(b"".join(sorted(parts))).hexdigest()

    def __call__(self, batch: Tensor) -> Any:
        """The model's answers to a batch of any size."""

        def run(images: Tensor) -> Any:
            return main_output(self.module(images), self.name)

        size = self.fixed_batch
        if size in (None, len(batch)):
            return run(batch)
        padded = batch[torch.arange(len(batch) + -len(batch) % size) % len(batch)]
        answers = torch.vmap(run, randomness="different")(padded.unflatten(0, (-1, size)))
        return answers.reshape(len(padded), -1)[: len(batch)]

    def classifier(self) -> Classifier:
        weights = next((p for p in self.module.parameters() if p.is_floating_point()), None)

        def predict(batch: Batch) -> Any:
            images = torch.from_numpy(batch)
            with torch.no_grad(), _inference_mode(self.module):
                return self(images if weights is None else images.to(weights))

        if any(isinstance(part, nn.Embedding) for part in list(self.module.modules())[:3]):
            raise ModelError(
                f"{self.name} begins with an embedding of tokens, as a language model does. "
                "Only image classifiers are supported."
            )
        return Classifier(self.name, predict, self.shape and [None, *self.shape[1:]])

    def blank_batch(self, shape: tuple[int, ...]) -> Batch:
        """A batch to export with. With only one image, export would fix the batch size."""
        return np.zeros((self.fixed_batch or 2, *shape), np.float32)

    def save(self, path: Path, shape: tuple[int, ...]) -> None:
        """Write the format that the suffix names, for images of this shape."""
        images = torch.from_numpy(self.blank_batch(shape))
        try:
            with warnings.catch_warnings(action="ignore"):
                _WRITERS[path.suffix.lower()](self, images, path)
        except Exception as error:  # exporters fail in many ways on unusual code
            raise OutputError(
                f"{self.name} cannot be saved as {path.suffix}: {cause(error)}"
            ) from error

    def with_weights(self, path: Path) -> "TorchModel":
        """This architecture with the weights of a state dict. Reading one runs no code."""
        model = self.clone()
        state: Any
        try:
            if path.suffix.lower() == ".safetensors":
                from safetensors.torch import load_file

                state = load_file(path)
            else:
                state = torch.load(path, map_location="cpu", weights_only=True)
            state = next((state[key] for key in _CHECKPOINT_KEYS if key in state), state)
            if not hasattr(model.module, "module"):  # DataParallel puts this before every key
                state = {key.removeprefix("module."): value for key, value in state.items()}
            model.module.load_state_dict(state)
        except Exception as error:  # unpickling damaged bytes can raise anything
            raise ModelError(
                f"{self.name} is not a state dict that fits the factory's model: {cause(error)}"
            ) from error
        return model


_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")


def build(factory: str, name: str) -> TorchModel:
    """Call the user's `module:function`, looking in the working folder too."""
    module_name, _, function = factory.rpartition(":")
    if not module_name:
        raise UsageError(f"--factory {factory!r} is not of the form module:function.")
    try:
        with _working_folder_importable(), torch.random.fork_rng(devices=[]):
            module = getattr(importlib.import_module(module_name), function)()
    except Exception as error:  # the factory is the user's code
        raise ModelError(f"--factory {factory} failed: {cause(error)}") from error
    if not isinstance(module, nn.Module):
        raise ModelError(f"--factory {factory} gave a {type(module).__name__}, not a torch module.")
    return TorchModel(module, name)


def read(path: Path, form: str) -> object:
    """What a file holds. This can run its author's code: the caller decides on trust."""
    if form == "pt2":
        with path.open("rb") as file:
            return torch.export.load(file).module()
    if form == "torchscript":
        return torch.jit.load(path, map_location="cpu")
    return torch.load(path, map_location="cpu", weights_only=False)


def load(reader: Callable[[], object], name: str) -> TorchModel:
    try:
        with warnings.catch_warnings(action="ignore"), _working_folder_importable():
            module = reader()
    except Exception as error:  # unpickling damaged bytes can raise anything
        raise ModelError(f"{name} is corrupt, or cannot be loaded: {cause(error)}") from error
    if isinstance(module, dict):
        raise ModelError(
            f"{name} holds weights but no architecture. "
            "Add --factory module:function, naming a function that builds the model."
        )
    if not isinstance(module, nn.Module):
        raise ModelError(f"{name} holds a {type(module).__name__}, not a torch module.")
    return TorchModel.of(_set_for_inference(module), name)


def _set_for_inference(module: nn.Module) -> nn.Module:
    """What .eval() does. An exported graph refuses that call, and has its mode in its nodes."""
    for part in module.modules():
        part.training = False
    if isinstance(module, torch.fx.GraphModule):
        for node in module.graph.nodes:
            schema = getattr(node.target, "_schema", None)
            names = [argument.name for argument in schema.arguments] if schema else []
            given = dict(zip(names, node.args, strict=False))
            if given.get("running_mean", True) is not None:
                for flag in given.keys() & {"train", "training"}:
                    node.update_arg(names.index(flag), False)
        module.recompile()
    return module


def _exported_shape(module: nn.Module) -> Shape | None:
    if not isinstance(module, torch.fx.GraphModule):
        return None
    inputs = module.graph.find_nodes(op="placeholder")
    example = inputs[0].meta.get("val") if inputs else None
    if example is None:
        return None
    return [size if isinstance(size, int) else None for size in example.shape]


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


@contextmanager
def _working_folder_importable() -> Iterator[None]:
    folder = str(Path.cwd())
    sys.path.append(folder)
    try:
        yield
    finally:
        sys.path.remove(folder)


def _export(model: TorchModel, images: Tensor) -> torch.export.ExportedProgram:
    dynamic = None if model.fixed_batch else ({0: torch.export.Dim.AUTO},)
    return torch.export.export(model.module, (images,), dynamic_shapes=dynamic)


def _write_pt2(model: TorchModel, images: Tensor, path: Path) -> None:
    torch.export.save(_export(model, images), path)


def _write_onnx(model: TorchModel, images: Tensor, path: Path) -> None:
    import onnx

    names: dict[str, Any] = {"input_names": ["images"], "output_names": ["scores"]}
    try:
        program = _export(model, images)
    except Exception:  # TorchScript, or code that branches on pixels: only tracing takes those
        axes = {"images": {0: "batch"}, "scores": {0: "batch"}}
        torch.onnx.export(model.module, (images,), path, dynamo=False, dynamic_axes=axes, **names)
        proto = onnx.load(path)
    else:
        exported = torch.onnx.export(program, verbose=False, **names)
        assert exported is not None
        proto = exported.model_proto
    if model.classes:
        proto.metadata_props.add(key="classes", value=json.dumps(model.classes))
    onnx.save(without_traces(proto), path)


def without_traces(proto: "ModelProto") -> "ModelProto":
    """The exporter notes stack traces, with the owner's paths and code."""
    for part in (proto.graph, *proto.graph.node):
        del part.metadata_props[:]
    return proto


def _write_state_dict(model: TorchModel, images: Tensor, path: Path) -> None:
    torch.save(model.module.state_dict(), path)


def _write_safetensors(model: TorchModel, images: Tensor, path: Path) -> None:
    from safetensors.torch import save_file

    save_file({k: v.contiguous().clone() for k, v in model.module.state_dict().items()}, path)


_WRITERS = {
    ".onnx": _write_onnx,
    ".pt2": _write_pt2,
    ".pt": _write_state_dict,
    ".pth": _write_state_dict,
    ".safetensors": _write_safetensors,
}
