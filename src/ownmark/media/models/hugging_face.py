"""Hugging Face image classifiers: torch modules that come with their preprocessing."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from ownmark.errors import ModelError
from ownmark.media.classifier import Classifier
from ownmark.media.inputs import Batch
from ownmark.media.models.base import MLFLOW, Model
from ownmark.media.models.torch_models import TorchModel

_PREPROCESSING = "preprocessor_config.json"


@dataclass(frozen=True)
class HubModel(TorchModel):
    preprocessing: str | None = None  # that file's text, which goes with every copy

    SUFFIXES = ("", ".onnx", ".safetensors", MLFLOW)

    def classifier(self) -> Classifier:
        config, stated = self.native.config, json.loads(self.preprocessing or "{}")
        size = stated.get("crop_size") if stated.get("do_center_crop") else stated.get("size")
        size = size if isinstance(size, dict) else {"shortest_edge": size}
        side = size.get("shortest_edge") or getattr(config, "image_size", None)
        side = side if isinstance(side, int) else None
        channels = getattr(config, "num_channels", None)
        shape = (None, channels, size.get("height", side), size.get("width", side))
        return replace(super().classifier(), shape=shape)

    def cleaned(self, batch: Batch) -> Self:
        """It remembers the folder that it was loaded from, unless that was a name on the Hub."""
        modules: list[Any] = list(self.native.modules())
        modules += [each.config for each in modules if hasattr(each, "config")]
        for each in modules:
            name = getattr(each, "name_or_path", "")
            if name and (Path(name).is_absolute() or Path(name).exists()):
                each.name_or_path = ""
        return super().cleaned(batch)

    def _write(self, path: Path, suffix: str, blank: Batch) -> None:
        native: Any = self.native
        if suffix == MLFLOW and self.preprocessing:
            self._pipeline(path)
        elif suffix:
            super()._write(path, suffix, blank)
        else:
            native.save_pretrained(path)
            if self.preprocessing:
                (path / _PREPROCESSING).write_text(self.preprocessing)

    def _pipeline(self, folder: Path) -> None:
        import mlflow.transformers
        from transformers import AutoImageProcessor

        from ownmark.media.models import packaging

        with TemporaryDirectory() as scratch:
            Path(scratch, _PREPROCESSING).write_text(self.preprocessing or "")
            processor = AutoImageProcessor.from_pretrained(scratch)
        mlflow.transformers.save_model(
            {"model": self.native, "image_processor": processor},
            str(folder),
            task="image-classification",
            **packaging.described(self.classes, "transformers", "torch", "pillow"),
        )


def adapt(native: Any, name: str) -> Model:
    """From a model, or from a pipeline that holds one."""
    processor = getattr(native, "image_processor", None)
    model = native if hasattr(native, "config") else native.model
    if "ForImageClassification" not in "".join(each.__name__ for each in type(model).__mro__):
        raise ModelError(f"{name} is a {type(model).__name__}, not an image classifier.")
    names = tuple(model.config.id2label[n] for n in range(model.config.num_labels))
    classes = None if names[0] == "LABEL_0" else names
    beside = Path(model.name_or_path, _PREPROCESSING)
    if processor:
        return HubModel(model, name, classes, preprocessing=processor.to_json_string())
    found = model.name_or_path and beside.is_file()
    return HubModel(model, name, classes, preprocessing=beside.read_text() if found else None)


def read(folder: Path) -> object:
    from transformers import AutoConfig, AutoModelForImageClassification

    kinds = AutoConfig.from_pretrained(folder, trust_remote_code=False).architectures or []
    if not any("ForImageClassification" in each for each in kinds):
        raise ValueError(
            f"it holds a {' or '.join(kinds) or 'bare model'}, not an image classifier"
        )
    return AutoModelForImageClassification.from_pretrained(folder, trust_remote_code=False)
