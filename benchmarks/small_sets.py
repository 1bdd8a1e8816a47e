"""What a mark costs a small CNN on Fashion-MNIST and CIFAR-10, under five new keys.

With --tuning, the last fifth of the training images stands in for the test images.
"""

import sys

import numpy as np
import torch
from harness import DATA, KEYS, WORK, clock, describe_machine, fresh_vault, report, report_means
from PIL import Image
from torch import nn

from ownmark.classifiers.fitting import fit, seeded
from ownmark.datasets import folders
from ownmark.datasets.samples import Samples, held_out_mask


def fashion():
    with np.load(DATA / "small-sets" / "fashion-mnist-6000.npz") as arrays:
        return [
            Samples(arrays[f"x_{part}"][..., None], arrays[f"y_{part}"].astype(np.int64))
            for part in ("train", "test")
        ]


def cifar():
    folder = folders.ClassFolder.open(DATA / "small-sets" / "cifar10-6000.zip")
    return [folders.load(part, (32, 32, 3)) for part in (folder.train, folder.test)]


def network(channels):
    layers = []
    for width, stride in ((32, 1), (64, 2), (64, 1), (128, 2), (128, 1)):
        layers += [nn.Conv2d(channels, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)]
        layers += [nn.ReLU()]
        channels = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))


def trained_on(samples):
    with seeded(0):
        model = network(samples.pixels.shape[-1])
        pixels, labels = torch.tensor(samples.pixels), torch.tensor(samples.labels)
        list(fit(model, pixels, labels, epochs=12, lr=3e-3))
    return model


def as_folder(root, **parts):
    for part, samples in parts.items():
        for index, (pixels, label) in enumerate(zip(samples.pixels, samples.labels, strict=True)):
            (root / part / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.squeeze()).save(root / part / str(label) / f"{index}.png")
    return root


def main(tuning):
    for load in (fashion, cifar):
        name, (train, test) = load.__name__, load()
        if tuning:
            held = held_out_mask(train.labels)
            train, test = train[~held], train[held]
        data = as_folder(WORK / f"{name}-{len(train)}", train=train, test=test)
        with clock() as elapsed:
            model = trained_on(train)
        report(name, training_seconds=elapsed())
        qualities = []
        for number in range(KEYS):
            vault = fresh_vault(f"{name}-key-{number}")
            with clock() as elapsed:
                (copy,) = vault.mark(model, "clinic", data=data, out=vault.path / "copy.onnx")
            qualities.append(copy.quality)
            report(f"key {number}", **copy.quality, seconds=elapsed())
        report_means(qualities)


if __name__ == "__main__":
    describe_machine()
    main(tuning="--tuning" in sys.argv)
