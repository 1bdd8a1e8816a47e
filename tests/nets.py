"""Small real classifiers of many kinds, and digits to train them on."""

import warnings
from functools import cache

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional

SIDE = 16


@cache
def digits(classes=10, side=SIDE):
    """Images as (n, 1, side, side) from 0 to 1, and labels."""
    loaded = load_digits()
    small = torch.tensor(loaded.images[:, None] / 16, dtype=torch.float32)
    images = functional.interpolate(small, side, mode="bilinear")
    return images.numpy(), loaded.target % classes


def trained(build, data, seed=0, epochs=8, loss=functional.cross_entropy):
    """Fitted to the first three quarters, which marking does not hold out."""
    images, labels = (torch.tensor(part[: len(part) * 3 // 4]) for part in data)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = build()
        optimiser = torch.optim.Adam(network.parameters(), 3e-3)
        for _ in range(epochs):
            for rows in torch.randperm(len(labels)).split(32):
                optimiser.zero_grad()
                loss(network(images[rows]), labels[rows]).backward()
                optimiser.step()
    return network.eval()


def scores(network, batch):
    with torch.no_grad():
        return network(torch.as_tensor(np.ascontiguousarray(batch), dtype=torch.float32)).numpy()


def accuracy(network, data):
    return (scores(network, data[0]).argmax(1) == data[1]).mean()


def _block(before, after, **options):
    convolution = nn.Conv2d(before, after, 3, padding=1, **options)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU())


def cnn(classes=10, channels=1):
    return nn.Sequential(
        _block(channels, 16, stride=2),
        _block(16, 32, stride=2),
        nn.AdaptiveAvgPool2d(4),
        nn.Flatten(),
        nn.Linear(512, 96),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Linear(96, classes),
    )


def mlp(classes=10):
    hidden = [nn.Linear(SIDE**2, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(128, classes))


def wide():
    hidden = [nn.Linear(512, 2048), nn.ReLU(), nn.Linear(2048, 512), nn.ReLU()]
    return nn.Sequential(*cnn()[:4], *hidden, nn.Linear(512, 10))


def depthwise():
    stages = [_block(1, 24, stride=2)]
    for before, after, stride in ((24, 48, 1), (48, 96, 2), (96, 96, 1)):
        stages += [_block(before, before, groups=before, stride=stride)]
        stages += [nn.Conv2d(before, after, 1), nn.BatchNorm2d(after), nn.Hardswish()]
    return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Conv2d(96, 10, 1), nn.Flatten())


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(1, 48, 8, 4)
        self.places = nn.Parameter(0.1 * torch.randn(1, 9, 48))
        layer = nn.TransformerEncoderLayer(48, 4, 96, 0, batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(48, 10)

    def forward(self, images):
        tokens = self.patches(images).flatten(2).transpose(1, 2) + self.places
        return self.head(self.encoder(tokens).mean(1))


class Tutorial(nn.Module):
    """As people write them: functional calls, .view, a branch on pixels, log-probabilities."""

    def __init__(self):
        super().__init__()
        self.conv, self.hidden = nn.Conv2d(1, 16, 3), nn.Linear(16 * 7 * 7, 96)
        self.last = nn.Linear(96, 10)

    def forward(self, images):
        if images.max() > 100:
            images = images / 255
        features = functional.max_pool2d(functional.relu(self.conv(images)), 2)
        hidden = functional.relu(self.hidden(features.view(-1, 16 * 7 * 7)))
        return functional.log_softmax(self.last(hidden), 1)


class Wrapped(nn.Module):
    """A network behind somebody's own preprocessing and postprocessing."""

    def __init__(self, network, before=None, after=None):
        super().__init__()
        self.network, self.before, self.after = network, before, after

    def forward(self, images):
        output = self.network(self.before(images) if self.before else images)
        return self.after(output) if self.after else output


def export(network, path, shape=(1, SIDE, SIDE), dtype=torch.float32):
    """To ONNX, as a stranger would, with none of our code."""
    example = torch.zeros(2, *shape, dtype=dtype)
    options = {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network.eval(), (example,), path, **options)
    return path


def named(finding):
    return [match.recipient for match in finding.matches]
