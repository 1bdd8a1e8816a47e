"""The two models that thieves are tried on, and who holds which images. Run this first."""

import json
import pickle
import sys
from dataclasses import dataclass
from functools import cached_property
from time import process_time

import numpy as np
import torch
from harness import DATA, WORK, XRAYS, describe_machine, report
from PIL import Image
from torch import nn

from ownmark.classifiers import networks
from ownmark.classifiers.fitting import fit, seeded
from ownmark.datasets import folders
from ownmark.media.inputs import InputSpec

FOLDER = WORK / "thefts"


def cnn(channels=3, classes=10):
    layers = []
    for width, stride in ((32, 1), (64, 2), (64, 1), (128, 2), (128, 1)):
        layers += [nn.Conv2d(channels, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)]
        layers += [nn.ReLU()]
        channels = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


def other_cnn(channels, classes, side):
    """Another architecture: wider kernels, pooling, and dense layers that see positions."""
    layers = []
    while side > 7:
        width = 32 if not layers else min(2 * channels, 96)
        layers += [
            nn.Conv2d(channels, width, 3 if layers else 5, 1 + (side > 64), 2 - bool(layers))
        ]
        layers += [nn.BatchNorm2d(width), nn.GELU(), nn.MaxPool2d(2)]
        channels, side = width, side // (2 + 2 * (side > 64))
    dense = [nn.Linear(channels * side**2, 256), nn.BatchNorm1d(256), nn.GELU()]
    return nn.Sequential(*layers, nn.Flatten(), *dense, nn.Linear(256, classes))


def as_folder(root, **parts):
    for part, samples in () if root.exists() else parts.items():
        for index, (pixels, label) in enumerate(zip(samples.values, samples.labels, strict=True)):
            (root / part / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.squeeze()).save(root / part / str(label) / f"{index}.png")
    return root


def ported(part, given, layers):
    def holding(layer, *weights, given=given):
        output = layer(given)
        layer.set_weights([each.detach().numpy() for each in weights])
        return output

    match part:
        case nn.Sequential():
            for each in part:
                given = ported(each, given, layers)
            return given
        case networks.Residual():
            change = nn.Sequential(part.conv1, part.bn1, nn.ReLU(), part.conv2, part.bn2)
            paths = [ported(each, given, layers) for each in (change, part.downsample)]
            return layers.ReLU()(layers.Add()(paths))
        case networks.Normalise():
            return (given - part.mean.item()) / part.std.item()
        case nn.Conv2d():
            # With a stride, Keras's "same" pads one side more than the other.
            padding = "same" if part.stride == (1, 1) else "valid"
            shape = part.out_channels, part.kernel_size, part.stride
            layer = layers.Conv2D(*shape, padding, use_bias=False)
            padded = given if padding == "same" else layers.ZeroPadding2D(part.padding)(given)
            return holding(layer, part.weight.permute(2, 3, 1, 0), given=padded)
        case nn.BatchNorm2d():
            layer = layers.BatchNormalization(momentum=1 - part.momentum, epsilon=part.eps)
            return holding(layer, part.weight, part.bias, part.running_mean, part.running_var)
        case nn.Linear():
            return holding(layers.Dense(part.out_features), part.weight.T, part.bias)
        case nn.MaxPool2d():
            return layers.MaxPooling2D(part.kernel_size, part.stride)(
                layers.ZeroPadding2D(part.padding)(given)
            )
    plain = {
        nn.ReLU: layers.ReLU,
        nn.Flatten: layers.Flatten,
        nn.AdaptiveAvgPool2d: layers.GlobalAveragePooling2D,
    }
    return plain[type(part)]()(given)


@dataclass(frozen=True)
class Lab:
    name: str
    source: object
    spec: InputSpec
    fresh: object  # builds the network as it is before training
    epochs: int
    lr: float
    owned: float  # the owner's share of each class's training images

    @cached_property
    def parts(self):
        """The owner's images, the thief's, and the test set."""
        folder = folders.ClassFolder.open(self.source)
        train, test = (folders.load(part, self.spec.size) for part in (folder.train, folder.test))
        own = np.zeros(len(train), bool)
        for label in np.unique(train.labels):
            rows = np.flatnonzero(train.labels == label)
            own[rows[: round(self.owned * len(rows))]] = True
        thiefs = train[~own]
        return train[own], thiefs[np.random.default_rng(0).permutation(len(thiefs))], test

    def trained(self, seed=0, epochs=None):
        with seeded(seed):
            network, own = self.fresh(), self.parts[0]
            pixels, labels = torch.tensor(own.values), torch.tensor(own.labels)
            list(fit(network, pixels, labels, epochs=epochs or self.epochs, lr=self.lr))
        return network

    def network(self):
        network = self.fresh()
        network.load_state_dict(torch.load(FOLDER / f"{self.name}.pt"))
        return network.eval()

    def in_keras(self):
        """The same network with the same weights."""
        import keras

        images = keras.Input(self.spec.size)
        return keras.Model(images, ported(self.network(), images, keras.layers))

    def home(self, key, *variants):
        """A key's vault, which holds each of its copies as a pickle too."""
        return WORK / "-".join(["thefts", self.name, *variants, str(key)])

    def copies(self, key, *variants):
        files = sorted(self.home(key, *variants).glob("*.pickle"))
        return {each.stem: pickle.loads(each.read_bytes()) for each in files}

    @property
    def training_seconds(self):
        return json.loads((FOLDER / f"{self.name}.json").read_text())


def spec(side, channels):
    return InputSpec(layout="nchw", height=side, width=side, channels=channels)


LABS = {
    "cifar": Lab("cifar", DATA / "small-sets/cifar10-6000.zip", spec(32, 3), cnn, 20, 3e-3, 0.6),
    "xray": Lab(
        "xray", XRAYS, spec(112, 1), lambda: networks.pretrained_resnet18(2, 1), 6, 1e-3, 0.7
    ),
}

if __name__ == "__main__":
    describe_machine()
    FOLDER.mkdir(parents=True, exist_ok=True)
    for lab in (LABS[name] for name in sys.argv[1:] or LABS):
        test = lab.parts[2]
        started, network = process_time(), lab.trained()
        seconds = process_time() - started
        torch.save(network.state_dict(), FOLDER / f"{lab.name}.pt")
        (FOLDER / f"{lab.name}.json").write_text(json.dumps(seconds))
        with torch.no_grad():
            chosen = network(torch.tensor(lab.spec.encode(test.values))).argmax(1).numpy()
        report(lab.name, seconds=seconds, accuracy=float((chosen == test.labels).mean()))
