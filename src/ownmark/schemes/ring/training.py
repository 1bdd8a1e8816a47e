"""Train the U-Net that ships with the ring: python -m ownmark.schemes.ring.training

Every picture that it learns from is generated here.
"""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ownmark.classifiers.fitting import seeded
from ownmark.datasets import edits, synthetic
from ownmark.keys import Key
from ownmark.media.brightness import Plane
from ownmark.media.models.onnx_models import without_traces
from ownmark.schemes.ring import ellipse, embedding
from ownmark.schemes.ring.chips import residual
from ownmark.schemes.ring.search import Spectrum, rotations
from ownmark.schemes.ring.template import ADDRESS_BYTES, TILE, Pattern, Template

SPECTRA, EPOCHS, BATCH = 1200, 12, 8
_WIDTHS = (16, 24, 32, 32)


class UNet(nn.Module):
    """Ronneberger et al. (2015), in small."""

    def __init__(self) -> None:
        super().__init__()
        steps = list(zip((8, *_WIDTHS), _WIDTHS, strict=False))
        self.down = nn.ModuleList(_twice_convolved(before, after) for before, after in steps)
        self.up = nn.ModuleList(_twice_convolved(a + b, a) for a, b in reversed(steps[1:]))
        self.last = nn.Conv2d(_WIDTHS[0], 4, 1)
        self.direct = nn.Conv2d(2, 1, 3, padding=1)  # a dot is one cell wide
        nn.init.constant_(self.last.weight, 0)
        nn.init.constant_(dict(self.last.named_parameters())["bias"], -5)

    def forward(self, spectra: Tensor) -> Tensor:
        skipped = [self.down[0](functional.pixel_unshuffle(spectra, 2))]
        for block in list(self.down)[1:]:
            skipped.append(block(functional.max_pool2d(skipped[-1], 2)))
        features = skipped.pop()
        for block in self.up:
            enlarged = functional.interpolate(features, scale_factor=2)
            features = block(torch.cat([enlarged, skipped.pop()], 1))
        return functional.pixel_shuffle(self.last(features), 2).add(self.direct(spectra))


def _twice_convolved(before: int, after: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (before, after):
        layers += [nn.Conv2d(channels, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers)


def example(seed: int) -> tuple[Plane, Plane]:
    """A spectrum under a new key and a random attack, and where its ring is."""
    random, key = np.random.default_rng(seed), Key(seed.to_bytes(32))
    template, side = Template.draw(key), int(random.integers(256, 640))
    host = synthetic.picture(seed, side, side).mean(2, dtype=np.float32)
    pattern = Pattern(template, template.test_bits(key), key.stream(ADDRESS_BYTES))
    strength = embedding.Strength.fit([host], embedding.PHOTO).over(host) * random.uniform(0.8, 2.4)
    marked = host + strength * pattern.window(0, 0, side, side)

    first, second = rotations(random.uniform(0, 2 * np.pi, 2))
    stretch = np.exp(random.uniform(-0.6, 0.6) + random.uniform(-0.25, 0.25, 2))
    linear = first * stretch * (1, random.choice([-1, 1])) @ second
    pixels: NDArray[Any] = np.rint(marked).clip(0, 255).astype(np.uint8)
    pixels = edits.perspective(edits.affine(pixels, linear), random.choice([0, 0, 0.01, 0.02]))
    pixels = edits.jpeg(edits.noise(pixels, random.exponential(2)), int(random.integers(40, 100)))

    peaks = template.peaks / TILE @ np.linalg.inv(linear)
    target = np.zeros((ellipse.CELLS, ellipse.CELLS // 2), np.uint8)
    for cell in (
        np.concatenate([peaks, -peaks]) - ellipse.frequencies_of(np.zeros(2))
    ) * ellipse.CELLS:
        cv2.circle(target, np.rint(16 * cell).astype(int).tolist(), 18, 255, -1, cv2.LINE_AA, 4)
    spectrum = Spectrum.of(residual(pixels.astype(np.float32)))
    return ellipse.picture_of(spectrum), (target[None] / 255).astype(np.float32)


def train(spectra: int = SPECTRA, epochs: int = EPOCHS) -> UNet:
    examples = zip(*map(example, range(spectra)), strict=True)
    inputs, targets = (torch.tensor(np.stack(part)) for part in examples)
    with seeded(0):
        network = UNet()
        optimiser = torch.optim.AdamW(network.parameters())
        steps = epochs * (spectra // BATCH)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, steps, pct_start=0.1)
        for epoch in range(epochs):
            losses = []
            for rows in torch.randperm(spectra).view(-1, BATCH):
                flipped = [2] * (epoch % 2)
                logits, wanted = network(inputs[rows].flip(flipped)), targets[rows].flip(flipped)
                loss = functional.binary_cross_entropy_with_logits(logits, wanted) * 100
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                schedule.step()
                losses.append(loss.item())
            print(f"Epoch {epoch + 1}: loss {np.mean(losses):.3f}", flush=True)
    return network.eval()


def save(network: UNet, path: Path) -> None:
    blank = torch.zeros(1, 2, ellipse.CELLS, ellipse.CELLS // 2)
    exported = torch.onnx.export(network, (blank,), input_names=["spectra"], verbose=False)
    assert exported is not None
    onnx.save(without_traces(exported.model_proto), path)


if __name__ == "__main__":
    save(train(), Path(__file__).with_name(ellipse.WEIGHTS))
