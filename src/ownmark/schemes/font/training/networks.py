"""The networks, and how they are trained and saved."""

from collections.abc import Callable, Iterable

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from ownmark.media.models.onnx_models import without_traces
from ownmark.schemes.font import cutting
from ownmark.schemes.font.deformation import KNOTS, MOST_LEAN, MOST_SHIFT, SIDE


def _layer(before: int, after: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(before, after, 2 + stride, stride, dilation, dilation)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU())


class Encoder(nn.Module):
    """From a glyph and whether it is full-width, to the knots of its field."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(_layer(4, 12, 2), _layer(12, 24, 2), _layer(24, 24))
        self.profiles = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(48, 32, 5, padding=2), nn.ReLU(), nn.Conv1d(32, 2, 3, padding=1)
            )
            for _ in "xy"
        )
        ramp = torch.linspace(-1, 1, SIDE)
        self.places: Tensor
        self.register_buffer("places", torch.stack(torch.meshgrid(ramp, ramp, indexing="ij"))[None])
        # It starts as a shear, which a decoder can learn before it knows any character.
        self.start = nn.Parameter(torch.tensor([0.0, 1, 0, 1])[:, None].repeat(1, KNOTS))

    def forward(self, ink: Tensor) -> Tensor:
        seen = self.features(torch.cat([ink, self.places + 0 * ink[:, :1]], 1))
        across, down = (torch.cat([seen.mean(axis), seen.amax(axis)], 1) for axis in (2, 3))
        knots = torch.cat([self.profiles[0](across), self.profiles[1](down).flip(2)], 1)
        limits = torch.tensor([MOST_SHIFT, MOST_LEAN] * 2)[:, None]
        return torch.tanh(knots + self.start) * limits


def decoder() -> nn.Sequential:
    """From a glyph among its neighbours, to the log odds that its bit is 1."""
    layers = [
        _layer(1, 24, 2),
        _layer(24, 32),
        _layer(32, 48, 2),
        _layer(48, 48),
        _layer(48, 48, 2),
    ]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(48 * (SIDE // 8) ** 2, 1))


def discriminator() -> nn.Sequential:
    """From a glyph, to the log odds that it was deformed."""
    layers = [_layer(1, 8, 2), _layer(8, 16, 2), _layer(16, 16, 2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * (SIDE // 8) ** 2, 1))


class Cutter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.near = nn.Sequential(_layer(1, 16, 2), _layer(16, 24))
        wide = [_layer(24, 48, 2), _layer(48, 48), _layer(48, 48, dilation=2), _layer(48, 48)]
        self.far = nn.Sequential(*wide, nn.Conv2d(48, 4 * 24, 1), nn.PixelShuffle(2))
        self.head = nn.Sequential(_layer(24, 32), nn.Conv2d(32, cutting.CHANNELS, 1))

    def forward(self, ink: Tensor) -> Tensor:
        near = self.near(ink)
        maps: Tensor = self.head(near + self.far(near))
        return maps


def descend(
    parameters: Iterable[nn.Parameter],
    steps: int,
    rate: float,
    losses: Callable[[float], dict[str, Tensor]],
    log: Callable[[str], None] | None = None,
) -> None:
    """`losses` gets the share of the steps that is done. Its "loss" is minimised."""
    optimiser = torch.optim.AdamW(parameters, weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, pct_start=0.08)
    recent: list[list[float]] = []
    for step in range(1, steps + 1):
        named = losses(step / steps)
        optimiser.zero_grad()
        named["loss"].backward()
        optimiser.step()
        schedule.step()
        recent.append([each.item() for each in named.values()])
        if log and step % max(steps // 20, 1) == 0:
            means = zip(named, torch.tensor(recent).mean(0), strict=True)
            log(f"Step {step}: " + ", ".join(f"{name} {mean:.3f}" for name, mean in means))
            recent.clear()


def bit_losses(odds: Tensor, bits: Tensor) -> dict[str, Tensor]:
    loss = functional.binary_cross_entropy_with_logits(odds[:, 0], bits.float())
    return {"loss": loss, "accuracy": ((odds[:, 0] > 0) == bits).float().mean()}


def exported(network: nn.Module, channels: int = 1, any_size: bool = False) -> bytes:
    free = dict.fromkeys((2, 3) if any_size else (0,), torch.export.Dim.DYNAMIC)
    blank = torch.zeros(1 if any_size else 2, channels, SIDE, SIDE)
    program = torch.onnx.export(
        network.eval(), (blank,), input_names=["ink"], dynamic_shapes=(free,), verbose=False
    )
    assert program is not None
    return bytes(without_traces(program.model_proto).SerializeToString())


def imported_decoder(content: bytes) -> nn.Sequential:
    """Exporting folded each BatchNorm into its convolution, so this one has none."""
    network = decoder()
    for layer in network:
        if isinstance(layer, nn.Sequential):
            del layer[1]
    graph = onnx.load_from_string(content).graph
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    names = [name for n in graph.node if n.op_type in ("Conv", "Gemm") for name in n.input[1:]]
    for parameter, name in zip(network.parameters(), names, strict=True):
        parameter.data = torch.tensor(stored[name]).view_as(parameter)
    return network
