"""A plain supervised training loop."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil

import torch
from torch import Tensor, nn
from torch.nn import functional

from ownmark import progress
from ownmark.media.models.torch_speed import fast_precision


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator, and give the caller theirs back afterwards."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        yield


def shifted(images: Tensor, reach: int) -> Tensor:
    """Move each of (n, channels, height, width) by up to `reach` pixels, repeating its edge."""
    if reach == 0:
        return images
    height, width = images.shape[2:]
    padded = functional.pad(images, [reach] * 4, mode="replicate")
    corners = torch.randint(2 * reach + 1, (len(images), 2)).tolist()
    crops = [p[:, y : y + height, x : x + width] for p, (y, x) in zip(padded, corners, strict=True)]
    return torch.stack(crops)


def fit(
    network: nn.Module,
    pixels: Tensor,
    labels: Tensor,
    *,
    epochs: int,
    lr: float,
    batch_size: int = 32,
) -> Iterator[tuple[float, float]]:
    """Train on (n, height, width, channels) bytes; yield each epoch's loss and accuracy."""
    batches = ceil(len(labels) / batch_size)
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(network.parameters(), lr, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, lr, total_steps=max(epochs * batches, 10), pct_start=0.2, cycle_momentum=False
    )
    for epoch in range(1, epochs + 1):
        network.train()
        loss_sum = correct = 0.0
        order = torch.randperm(len(labels)).tensor_split(batches)
        for rows in progress.track(order, f"Epoch {epoch} of {epochs}"):
            images = shifted(pixels[rows].permute(0, 3, 1, 2) / 255, pixels.shape[1] // 16)
            gain, offset = torch.randn(2, len(rows), 1, 1, 1)
            images = images * (1 + 0.1 * gain) + 0.04 * offset
            with fast_precision():
                logits = network(images.to(memory_format=torch.channels_last)).float()
            loss = functional.cross_entropy(logits, labels[rows], label_smoothing=0.02)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            loss_sum += loss.item() * len(rows)
            correct += (logits.argmax(1) == labels[rows]).sum().item()
        network.eval()
        yield loss_sum / len(labels), correct / len(labels)
    network.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
