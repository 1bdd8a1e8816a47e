"""torch's formats, in and out."""

import importlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ownmark.errors import ModelError, UsageError, cause
from ownmark.media.classifier import main_output
from ownmark.media.models import onnx_models, packaging, source_paths, torch_cleaning
from ownmark.media.models.base import MLFLOW

_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")


def build(factory: str) -> nn.Module:
    """Call the user's `module:function`."""
    module_name, _, function = factory.rpartition(":")
    if not module_name:
        raise UsageError(f"--factory {factory!r} is not of the form module:function.")
    try:
        with torch.random.fork_rng(devices=[]):
            module = getattr(importlib.import_module(module_name), function)()
    except Exception as error:  # the factory is the user's code
        raise ModelError(f"--factory {factory} failed: {cause(error)}") from error
    if not isinstance(module, nn.Module):
        raise ModelError(f"--factory {factory} gave a {type(module).__name__}, not a torch module.")
    return module


def fill(module: nn.Module, path: Path, name: str) -> nn.Module:
    """With the weights of a state dict. Reading one runs no code."""
    state: Any
    try:
        if path.suffix.lower() == ".safetensors":
            from safetensors.torch import load_file

            state = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
        state = next((state[key] for key in _CHECKPOINT_KEYS if key in state), state)
        if not hasattr(module, "module"):  # DataParallel puts this before every key
            state = {key.removeprefix("module."): value for key, value in state.items()}
        module.load_state_dict(state)
    except Exception as error:  # unpickling damaged bytes can raise anything
        raise ModelError(
            f"{name} is not a state dict that fits the factory's model: {cause(error)}"
        ) from error
    return module


def read(path: Path, form: str) -> object:
    """What a file holds. This can run its author's code: the caller decides on trust."""
    if form == "pt2":
        with path.open("rb") as file:
            return torch.export.load(file).module()
    if form == "torchscript":
        return torch.jit.load(path, map_location="cpu")
    return torch.load(path, map_location="cpu", weights_only=False)


@dataclass(frozen=True)
class Export:
    module: nn.Module
    example: Tensor
    fixed: bool  # whether the batch size is
    classes: tuple[str, ...] | None

    def write(self, path: Path, suffix: str) -> None:
        if suffix == ".onnx":
            onnx_models.finish(self._onnx(path), path, self.classes)
        elif suffix == MLFLOW:
            self._mlflow(path)
            for archive in path.glob("data/model.*"):
                source_paths.strip_archive(archive)
        elif suffix == ".pt2":
            torch.export.save(self._program(), path)
            source_paths.strip_archive(path)
        elif suffix == ".safetensors":
            from safetensors.torch import save_file

            save_file(
                {k: v.contiguous().clone() for k, v in self.module.state_dict().items()}, path
            )
        else:
            torch.save(self.module.state_dict(), path)

    def _program(self) -> torch.export.ExportedProgram:
        dynamic = None if self.fixed else ({0: torch.export.Dim.AUTO},)
        return torch.export.export(self.module, (self.example,), dynamic_shapes=dynamic)

    def _onnx(self, path: Path) -> Any:
        import onnx

        names: dict[str, Any] = {"input_names": ["images"], "output_names": ["scores"]}
        try:
            program = self._program()
        except Exception:  # TorchScript, or code that branches on pixels: only tracing takes those
            names["dynamic_axes"] = {"images": {0: "batch"}, "scores": {0: "batch"}}
            torch.onnx.export(self.module, (self.example,), path, dynamo=False, **names)
            return onnx.load(path)
        exported = torch.onnx.export(program, verbose=False, **names)
        assert exported is not None
        return exported.model_proto

    def _mlflow(self, folder: Path) -> None:
        import mlflow.pytorch

        blank = self.example.numpy()
        with torch.no_grad():
            answers = main_output(self.module(self.example), "").numpy()
        stated = packaging.described(self.classes, "torch", "numpy")
        stated["signature"] = packaging.signature(blank, answers, self.fixed)
        try:
            mlflow.pytorch.save_model(
                self.module, folder, input_example=blank, serialization_format="pt2", **stated
            )
        except Exception:  # TorchScript, or code that branches on pixels, has no pt2 form
            shutil.rmtree(folder, ignore_errors=True)
            torch_cleaning.check_classes(self.module)
            mlflow.pytorch.save_model(self.module, folder, serialization_format="pickle", **stated)
