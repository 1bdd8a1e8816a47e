"""Tell what a model file or MLflow model folder is without loading it, then load it."""

import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from ownmark.errors import ModelError, cause, require_torch
from ownmark.media.classifier import Classifier

if TYPE_CHECKING:
    from ownmark.media.torch_models import TorchModel

WRITTEN_SUFFIXES = (".onnx", ".pt2", ".pt", ".pth", ".safetensors")
SUFFIXES = (*WRITTEN_SUFFIXES, ".ckpt", ".pkl", ".pickle", ".joblib", ".keras", ".h5", ".skops")
MANIFEST = "MLmodel"

_RUNS_CODE = {
    "pickle": "a pickle",
    "pt2": "a pt2 archive",
    "torchscript": "TorchScript",
    "mlflow": "an MLflow torch model",
    "pyfunc": "an MLflow Python model",
}


@dataclass(frozen=True)
class ModelFile:
    path: Path
    name: str
    form: str
    classes: tuple[str, ...] | None = None

    @classmethod
    def inspect(cls, path: Path, name: str) -> "ModelFile":
        try:
            return (
                _inspect_folder(path, name) if path.is_dir() else cls(path, name, _form(path, name))
            )
        except FileNotFoundError as error:
            raise ModelError(f"{name} does not exist.") from error
        except (OSError, zipfile.BadZipFile) as error:
            raise ModelError(f"{name} is corrupt, or cannot be read: {cause(error)}") from error

    @property
    def danger(self) -> str | None:
        """What this is, if loading it could run its author's code."""
        return _RUNS_CODE.get(self.form)

    def torch_model(self, factory: str | None = None) -> "TorchModel":
        if self.form in ("onnx", "pyfunc"):
            if self.form == "onnx":
                self.classifier()  # whatever is not recognised lands here, so say if it is corrupt
            raise ModelError(
                f"{self.name} is not a torch model, so it cannot be trained to hold a mark. "
                "Mark the torch model that it came from."
            )
        require_torch(f"Loading {self.name}")
        from ownmark.media import torch_models

        if factory:
            return torch_models.build(factory, self.name).with_weights(self.path)
        if self.form == "safetensors":
            raise ModelError(f"{self.name} holds only weights. Add --factory module:function.")

        def read() -> object:
            if self.form != "mlflow":
                return torch_models.read(self.path, self.form)
            import mlflow.pytorch

            return mlflow.pytorch.load_model(str(self.path), map_location="cpu")

        return replace(torch_models.load(read, self.name), classes=self.classes)

    def classifier(self, factory: str | None = None) -> Classifier:
        if self.form == "onnx":
            from ownmark.media import onnx_models

            return onnx_models.load(self.path, self.name)
        if self.form == "pyfunc":
            return self._pyfunc()
        return self.torch_model(factory).classifier()

    def _pyfunc(self) -> Classifier:
        import mlflow.pyfunc

        try:
            model = mlflow.pyfunc.load_model(str(self.path))
        except Exception as error:  # loading runs the model's own code
            raise ModelError(f"{self.name} cannot be loaded: {cause(error)}") from error
        schema = model.metadata.get_input_schema()
        if not (schema and schema.is_tensor_spec()):
            return Classifier(self.name, model.predict)
        tensor = schema.inputs[0]
        shape = [size if size > 0 else None for size in tensor.shape]
        return Classifier(self.name, lambda batch: model.predict(batch.astype(tensor.type)), shape)


def _form(path: Path, name: str) -> str:
    """By content, as a suffix is only a claim."""
    with path.open("rb") as file:
        head = file.read(16)
    if head.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            members = {Path(member).name for member in archive.namelist()}
        if "archive_format" in members:
            return "pt2"
        return "torchscript" if "constants.pkl" in members else "pickle"
    if head[8:10] == b'{"':
        return "safetensors"
    if head.startswith((b"\x80", b"\x89HDF")) or path.suffix.lower() in (".pkl", ".joblib"):
        return "pickle"
    return "onnx"


def _inspect_folder(path: Path, name: str) -> ModelFile:
    if not (path / MANIFEST).is_file():
        raise ModelError(f"{name} is a folder with no {MANIFEST} file, so it is no MLflow model.")
    try:
        manifest: dict[str, Any] = yaml.safe_load((path / MANIFEST).read_bytes())
        flavors = manifest["flavors"]
        listed = (manifest.get("metadata") or {}).get("classes")
        classes = tuple(map(str, listed)) if isinstance(listed, list) else None
        if "onnx" in flavors:
            # The graph is read directly, so code that the folder brings along never runs.
            graph = (path / flavors["onnx"]["data"]).resolve()
            graph.relative_to(path.resolve())
            return ModelFile(graph, name, "onnx", classes)
        return ModelFile(path, name, "mlflow" if "pytorch" in flavors else "pyfunc", classes)
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"{name} has a corrupt {MANIFEST} file: {cause(error)}") from error
