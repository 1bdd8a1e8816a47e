"""Tell what a model's file or folder is without loading it, then load it."""

import sys
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

from ownmark.errors import ModelError, OwnmarkError, cause, require
from ownmark.media.classifier import Classifier
from ownmark.media.inputs import Batch, is_frame
from ownmark.media.limited import calls
from ownmark.media.models import live, other_files
from ownmark.media.models.base import Model
from ownmark.media.models.limits import bounded, limits_for

_PICKLES = (".pkl", ".pickle", ".joblib")
SUFFIXES = (
    ".onnx",
    ".pt2",
    ".pt",
    ".pth",
    ".safetensors",
    ".ckpt",
    ".keras",
    ".h5",
    ".skops",
    *_PICKLES,
)
MANIFEST = "MLmodel"
_HUB_CONFIG = "config.json"
_TORCH_MAGIC = b"\x8a\x0al\xfc\x9cF"

# The forms that can run code: what each is called, and the module that it needs.
_RUNS_CODE = {
    "pickle": ("a pickle", "torch"),
    "pt2": ("a pt2 archive", "torch"),
    "torchscript": ("TorchScript", "torch"),
    "joblib": ("a pickle", None),
    "skops": ("a skops file", None),
    "keras": ("a Keras file", "keras"),
    "hub": ("a Hugging Face folder", "transformers"),
    "mlflow.pytorch": ("an MLflow torch model", "torch"),
    "mlflow.keras": ("an MLflow Keras model", "keras"),
    "mlflow.tensorflow": ("an MLflow TensorFlow model", "tensorflow"),
    "mlflow.sklearn": ("an MLflow scikit-learn model", None),
    "mlflow.transformers": ("an MLflow Hugging Face model", "transformers"),
    "pyfunc": ("an MLflow Python model", None),
}
_FORM_OF_MEMBER = {"archive_format": "pt2", "constants.pkl": "torchscript"}
_FORM_OF_MEMBER |= {"model.weights.h5": "keras", "schema.json": "skops"}


def is_model_folder(names: list[str]) -> bool:
    """Given the names of the files in it."""
    weights = any(name.endswith((".safetensors", "model.bin")) for name in names)
    return MANIFEST in names or (_HUB_CONFIG in names and weights)


@dataclass(frozen=True)
class ModelFile:
    path: Path
    name: str
    form: str
    classes: tuple[str, ...] | None = None
    unread: tuple[str, ...] = ()  # the other model files in its folder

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
        return _RUNS_CODE.get(self.form, (None, None))[0]

    def model(self, factory: str | None = None) -> Model:
        if self.form in ("onnx", "pyfunc"):
            if self.form == "onnx":
                with self.as_suspect():
                    pass  # whatever is not recognised lands here, so say if it is corrupt
            raise ModelError(
                f"{self.name} only answers queries, and cannot be trained to hold a mark. "
                "Mark the torch, Keras or scikit-learn model that it came from."
            )
        if self.form == "safetensors" and not factory:
            raise ModelError(f"{self.name} holds only weights. Add --factory module:function.")
        if needed := "torch" if factory else _RUNS_CODE[self.form][1]:
            require(needed, f"Loading {self.name}")
        with self._loading():
            native = self._read(factory)
        if isinstance(native, dict):
            raise ModelError(
                f"{self.name} holds weights but no architecture. "
                "Add --factory module:function, naming a function that builds the model."
            )
        if (model := live.adapted(native, self.name)) is None:
            raise ModelError(f"{self.name} holds a {type(native).__name__}, which is no model.")
        return replace(model.for_inference(), classes=model.classes or self.classes or None)

    def classifier(self, factory: str | None = None) -> Classifier:
        if self.form == "onnx":
            from ownmark.media.models import onnx_models

            return onnx_models.load(self.path, self.name)
        if self.form in ("pyfunc", "mlflow.tensorflow"):  # the second may be a bare SavedModel
            return self._pyfunc()
        return self.model(factory).classifier()

    @contextmanager
    def as_suspect(self, factory: str | None = None) -> Iterator[Classifier]:
        """An ONNX graph runs under limits. Any other form runs code that the user trusts."""
        if self.form != "onnx":
            yield self.classifier(factory)
            return
        from ownmark.media.models import onnx_models

        limits = limits_for(self.path)
        with onnx_models.limited(self.path, self.name, limits) as model:
            yield bounded(model, limits)

    def _read(self, factory: str | None) -> object:
        if factory or self.form in ("pickle", "pt2", "torchscript"):
            from ownmark.media.models import torch_files

            if factory:
                return torch_files.fill(torch_files.build(factory), self.path, self.name)
            return torch_files.read(self.path, self.form)
        if self.form.startswith("mlflow."):
            options = {"map_location": "cpu"} if self.form == "mlflow.pytorch" else {}
            return import_module(self.form).load_model(str(self.path), **options)
        if self.form in ("keras", "hub"):
            adapter = {"keras": "keras_models", "hub": "hugging_face"}[self.form]
            return import_module(f"{__package__}.{adapter}").read(self.path)
        if self.form == "skops":
            from skops import io

            return io.load(self.path, trusted=io.get_untrusted_types(file=self.path))
        import joblib

        return joblib.load(self.path)

    def _pyfunc(self) -> Classifier:
        import mlflow.pyfunc

        with self._loading():
            model = mlflow.pyfunc.load_model(str(self.path))
        schema = model.metadata.get_input_schema()
        if not (schema and schema.is_tensor_spec()):
            return Classifier(self.name, model.predict)
        tensor = schema.inputs[0]

        def predict(batch: Batch) -> Any:
            return model.predict(
                (batch.to_numpy() if is_frame(batch) else batch).astype(tensor.type)
            )

        return Classifier(self.name, predict, [size if size > 0 else None for size in tensor.shape])

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """The model's own classes may be in the working folder."""
        sys.path.append(folder := str(Path.cwd()))
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except OwnmarkError:
            raise
        except Exception as error:  # loading runs the model's own code
            raise ModelError(
                f"{self.name} is corrupt, or cannot be loaded: {cause(error)}"
            ) from error
        finally:
            sys.path.remove(folder)


def _form(path: Path, name: str) -> str:
    """By content, as a suffix is only a claim."""
    with path.open("rb") as file:
        head = file.read(32)
    if head.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            members = {Path(member).name for member in archive.namelist()}
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > (most := limits_for(path).memory):
            raise ModelError(f"{name} is past the limit of {most >> 20:,} MiB when unpacked.")
        return next((form for each, form in _FORM_OF_MEMBER.items() if each in members), "pickle")
    if head[8:10] == b'{"':
        return "safetensors"
    if head.startswith(b"\x89HDF"):
        return "keras"
    if head.startswith(b"\x80") or path.suffix.lower() in _PICKLES:
        return "pickle" if _TORCH_MAGIC in head else "joblib"
    return "onnx"


def _inspect_folder(path: Path, name: str) -> ModelFile:
    if not is_model_folder([each.name for each in path.iterdir()]):
        raise ModelError(
            f"{name} is a folder with no {MANIFEST} file, nor {_HUB_CONFIG} and weights, so it is "
            "neither an MLflow model nor a Hugging Face one."
        )

    def beside(own: list[Path]) -> tuple[str, ...]:
        return other_files.other_model_files(path, own, SUFFIXES)

    if not (path / MANIFEST).exists():
        return ModelFile(path, name, "hub", None, beside(other_files.files_of_hub_model(path)))
    try:
        # A few lines of YAML can refer to each other until they fill any memory.
        text, limits = (path / MANIFEST).read_bytes(), limits_for(path / MANIFEST)
        manifest: dict[str, Any] = calls.call(name, limits, yaml.safe_load, text)
        flavors = manifest["flavors"]
        listed = (manifest.get("metadata") or {}).get("classes")
        flat = isinstance(listed, list) and not any(isinstance(c, list | dict) for c in listed)
        classes = tuple(map(str, listed or ())) if flat else None
        if "onnx" in flavors:
            # The graph is read directly, so code that the folder brings along never runs.
            graph = (path / flavors["onnx"]["data"]).resolve()
            own = [path / graph.relative_to(path.resolve())]
            return ModelFile(graph, name, "onnx", classes, beside(own))
        native = next((each for each in flavors if f"mlflow.{each}" in _RUNS_CODE), None)
        loaded = [flavors[native]] if native else flavors.values()
        own = [file for each in loaded for file in other_files.files_of_flavor(path, each or {})]
        return ModelFile(
            path, name, f"mlflow.{native}" if native else "pyfunc", classes, beside(own)
        )
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"{name} has a corrupt {MANIFEST} file: {cause(error)}") from error
