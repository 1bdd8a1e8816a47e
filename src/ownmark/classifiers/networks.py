"""Two classifiers. Both take (n, channels, height, width) from 0 to 1, and return logits."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from ownmark.errors import ModelError, cause
from ownmark.media.inputs import SCALINGS

PRETRAINED = "timm/resnet18.a1_in1k"


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        mean, std = SCALINGS["imagenet"].per_channel(channels)
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


def paper_cnn(classes: int = 2, channels: int = 1, size: int = 64) -> nn.Module:
    """Gupta et al. (2021): two 3x3 convolutions of 32, each pooled, then two dense layers of 256.

    The paper states no input size or padding, and its softmax is left to the caller.
    """
    return nn.Sequential(
        Normalise(channels),
        nn.Conv2d(channels, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * (size // 4) ** 2, 256),
        nn.ReLU(),
        nn.Linear(256, 256),
        nn.ReLU(),
        nn.Linear(256, classes),
    )


class Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1 = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(after)
        self.conv2 = nn.Conv2d(after, after, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(after)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(before, after, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(after))

    def forward(self, features: Tensor) -> Tensor:
        change = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        return torch.relu_(change + self.downsample(features))


def resnet18(classes: int = 2, channels: int = 1) -> nn.Module:
    """He et al. (2016), with layers named as in the pretrained file."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        normalise=Normalise(channels),
        conv1=nn.Conv2d(channels, 64, 7, 2, padding=3, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(inplace=True),
        maxpool=nn.MaxPool2d(3, 2, padding=1),
    )
    for stage, width in enumerate((64, 128, 256, 512), 1):
        first = Residual(max(width // 2, 64), width)
        layers[f"layer{stage}"] = nn.Sequential(first, Residual(width, width))
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, classes))
    return nn.Sequential(layers)


def pretrained_resnet18(classes: int, channels: int, weights: str | None = None) -> nn.Module:
    """ResNet-18 with ImageNet features and a new last layer. `weights` is a safetensors file."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    network = resnet18(classes, channels)
    try:
        state = load_file(weights or hf_hub_download(PRETRAINED, "model.safetensors"))
        if channels == 1:
            state["conv1.weight"] = state["conv1.weight"].sum(1, keepdim=True)
        ours = {k: v for k, v in network.state_dict().items() if k.startswith(("fc.", "norm"))}
        network.load_state_dict(state | ours)
    except Exception as error:  # the hub, the file system and safetensors each have their own
        raise ModelError(
            f"The weights {weights or PRETRAINED} cannot be loaded: {cause(error)}. Download "
            f"model.safetensors of {PRETRAINED} and pass --weights, or use --arch paper."
        ) from error
    return network
