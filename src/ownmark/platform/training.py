"""Train a classifier, log how well it does, and register it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ownmark.classifiers import metrics, networks
from ownmark.classifiers.fitting import fit, seeded
from ownmark.datasets import folders
from ownmark.errors import DataError, ModelError, UsageError
from ownmark.media.classifier import probabilities
from ownmark.media.inputs import InputSpec
from ownmark.media.models.torch_models import TorchModel
from ownmark.platform.home import Home
from ownmark.registry import models

# The input's side, the epochs and the peak learning rate.
_DEFAULTS = {"resnet18": (112, 6, 1e-3), "paper": (64, 30, 2e-3)}


@dataclass(frozen=True)
class Trained:
    output: str
    arch: str
    spec: InputSpec
    classes: tuple[str, ...]
    scores: Mapping[str, float]  # on held-out images
    run_id: str
    model: Any = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        shown = {key: value for key, value in vars(self).items() if key != "model"}
        return {"schema": 1, **shown, "spec": self.spec.model_dump()}


def train(
    home: Home,
    data: str | os.PathLike[str],
    out: str,
    arch: str,
    epochs: int | None,
    size: int | None,
    lr: float | None,
    seed: int,
    weights: str | os.PathLike[str] | None,
) -> Trained:
    if arch not in _DEFAULTS:
        raise UsageError(f"There is no --arch {arch!r}. Choose from {', '.join(_DEFAULTS)}.")
    size = _DEFAULTS[arch][0] if size is None else size
    epochs = _DEFAULTS[arch][1] if epochs is None else epochs
    lr = _DEFAULTS[arch][2] if lr is None else lr
    if not (8 <= size <= 1024 and epochs >= 1 and lr > 0):
        raise UsageError("--size is from 8 to 1024, --epochs at least 1, and --lr above 0.")
    name = models.registered_name(out)
    folder = folders.ClassFolder.open(data)
    if not folder.test:
        raise DataError(f"{data} has too few images to hold any out for testing.")
    runs = home.runs
    channels = folders.channels_of(folder.preview()[0])
    spec = InputSpec(layout="nchw", height=size, width=size, channels=channels)
    training, test = folders.load(folder.train, spec.size), folders.load(folder.test, spec.size)

    with seeded(seed):
        if arch == "paper":
            network = networks.paper_cnn(len(folder.classes), channels, size)
        else:
            file = os.fspath(weights) if weights else None
            network = networks.pretrained_resnet18(len(folder.classes), channels, file)
        model = TorchModel(network, name, folder.classes)
        inputs = spec.encode(test.values)
        with runs.start(f"train {name}") as run, TemporaryDirectory() as scratch:
            settings = {"arch": arch, "epochs": epochs, "size": size, "lr": lr, "seed": seed}
            counts = {"train_images": len(training), "test_images": len(test)}
            run.log(params={"data": data, **settings, **counts}, tags={"job": "train"})
            history = []
            pixels, labels = torch.from_numpy(training.values), torch.from_numpy(training.labels)
            for loss, accuracy in fit(network, pixels, labels, epochs=epochs, lr=lr):
                answers = model.classifier().answer(inputs)
                if not torch.from_numpy(answers).isfinite().all():
                    raise ModelError(f"Training diverged at --lr {lr}. Try a lower one.")
                chances = probabilities(answers)
                history.append(metrics.epoch(loss, accuracy, chances, test.labels))
                run.log(metrics=history[-1], step=len(history))

            scores = metrics.summary(chances, test.labels)
            run.log(metrics=scores)
            for file, content in metrics.artifacts(history, chances, test.labels, folder.classes):
                run.put(file, content)
            model.save(Path(scratch, "model"), spec.blank, models.PREFIX)
            uri = models.register(run, Path(scratch, "model"), "model", name, {"arch": arch})
    return Trained(uri, arch, spec, folder.classes, scores, run.id, network)
