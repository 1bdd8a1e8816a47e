"""What a thief would do to a stolen model."""

from math import ceil

import torch
from torch import nn

from ownmark import progress
from ownmark.classifiers.fitting import fast_precision, seeded
from ownmark.datasets.samples import Samples
from ownmark.media.inputs import InputSpec


def fine_tune(
    network: nn.Module, samples: Samples, spec: InputSpec, *, epochs: int = 5, lr: float = 1e-4
) -> None:
    """Train every layer with Adam on the thief's images, with BatchNorm updating."""
    images, labels = torch.from_numpy(spec.encode(samples.pixels)), torch.from_numpy(samples.labels)
    if spec.layout == "nchw":
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.Adam(network.parameters(), lr, fused=True)
    network.train()
    with seeded(0):
        for _ in progress.track(range(epochs), "Fine-tuning"):
            for rows in torch.randperm(len(labels)).tensor_split(ceil(len(labels) / 32)):
                with fast_precision():
                    logits = network(images[rows]).float()
                optimiser.zero_grad()
                nn.functional.cross_entropy(logits, labels[rows]).backward()
                optimiser.step()
    network.eval().to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
