"""Train the paper's encoder, decoder and discriminator together, then the decoder on real outlines.

The paper's encoder outputs pixels. Ours outputs a field, so that the result is still a font. The
field is under half a pixel, so the first-order change that it makes to the pixels stands in for
drawing the moved outline, and can be differentiated.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from ownmark.media.brightness import Plane
from ownmark.media.fonts.outlines import Outline, portrait
from ownmark.schemes.font import blind, deformation
from ownmark.schemes.font.deformation import EM, MOST_LEAN, MOST_SHIFT, MOST_STRAIN, SIDE
from ownmark.schemes.font.training import networks, sheets

JOINT_STEPS, DECODER_STEPS = 6000, 13_000
_BATCH, _POOL = 64, 20_000
_WEIGHT = 0.0025  # em
_PLACES = (np.arange(SIDE) - (SIDE - 1) / 2) / EM
_U = torch.tensor(_PLACES, dtype=torch.float32)
_BLEND = torch.tensor(deformation.blend(_PLACES), dtype=torch.float32)


def _moved(ink: Tensor, shift: float = 0, turn: float = 0, zoom: float = 0) -> Tensor:
    angle = torch.randn(len(ink)) * turn
    x, y = torch.randn(2, len(ink)) * shift
    rows = torch.stack([angle.cos(), -angle.sin(), x, angle.sin(), angle.cos(), y], 1)
    zooms = 1 + zoom * torch.randn(len(ink), 2, 1)
    grid = functional.affine_grid(rows.view(-1, 2, 3) * zooms, list(ink.shape), align_corners=False)
    return functional.grid_sample(ink, grid, align_corners=False)


def _scaled(ink: Tensor) -> Tensor:
    side = int(torch.randint(SIDE * 13 // EM, SIDE * 32 // EM, ()))
    small = functional.interpolate(_moved(ink, zoom=0.04), side, mode="bilinear", antialias=True)
    return torch.as_tensor(functional.interpolate(small, SIDE, mode="bilinear"))


def _blurred(ink: Tensor, deviation: float) -> Tensor:
    kernel = torch.exp(-0.5 * ((_U[:, None] - _U) * EM / deviation) ** 2)
    kernel = kernel / kernel[SIDE // 2].sum()
    return kernel @ ink @ kernel


NOISE_LAYERS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda ink: ink,
    "translation": lambda ink: _moved(ink, shift=0.04),
    "rotation": lambda ink: _moved(ink, turn=0.005),
    "scaling": _scaled,
    "blur": lambda ink: _blurred(ink, 0.4 + float(torch.rand(()))),
    "noise": lambda ink: ink + torch.randn_like(ink) * 0.03 * torch.rand(len(ink), 1, 1, 1),
}


def _noisy(ink: Tensor) -> Tensor:
    """Through several of the layers, chosen anew each time."""
    for layer in NOISE_LAYERS.values():
        ink = layer(ink) if torch.rand(()) < 0.6 else ink
    return ink


def _planes(outline: Outline) -> Plane:
    """Its ink, and how that changes with a move of one em in x and in y."""
    step = MOST_SHIFT / 2
    slopes = [
        portrait(outline, outline.centre - move, EM, SIDE)
        - portrait(outline, outline.centre + move, EM, SIDE)
        for move in np.eye(2) * step
    ]
    return np.stack([deformation.framed(outline), *(each / (2 * step) for each in slopes)])


def _change(knots: Tensor, planes: Tensor, wide: Tensor, budget: Tensor) -> Tensor:
    """What `deformation.twins` does to the pixels for a 1, to first order."""
    a, b, c, d = (knots @ _BLEND.T).unbind(1)
    dx = a[:, None, :] + _U.flip(0)[:, None] * b[:, None, :]
    dy = (c.flip(1)[:, :, None] + _U * d.flip(1)[:, :, None]) * wide[:, None, None]
    change = planes[:, 1] * dx + planes[:, 2] * dy
    inked = planes[:, 0] > 0

    def most(across: Tensor, down: Tensor) -> Tensor:
        return (torch.maximum(across.abs(), down.abs()) * inked).amax((1, 2)) + 1e-9

    strain = most(torch.gradient(dx, dim=2)[0], torch.gradient(dy, dim=1)[0]) * EM
    lean = most(b[:, None, :], d.flip(1)[:, :, None] * wide[:, None, None])
    spent = (change.square().sum((1, 2)) / budget + 1e-9).sqrt()
    over = torch.stack([spent, most(dx, dy) / MOST_SHIFT, lean / MOST_LEAN, strain / MOST_STRAIN])
    return (change / over.amax(0)[:, None, None])[:, None]


def _legible(change: Tensor, planes: Tensor) -> Tensor:
    """The power that the informed reader keeps, once it has fitted shift, gain and ink spread."""
    edges = planes[:, 1:].square().sum(1, keepdim=True).sqrt()
    fitted = _blurred(torch.cat([planes, edges], 1), 1.3).flatten(2)
    basis = torch.linalg.qr(fitted.transpose(1, 2)).Q
    seen = _blurred(change, 1.3).flatten(2)
    return seen.square().sum((1, 2)) - torch.matmul(seen, basis).square().sum((1, 2))


def train_together(steps: int, log: Callable[[str], None]) -> tuple[networks.Encoder, nn.Module]:
    outlines = [each[0] for font in sheets.types() for each in font.glyphs if not each[0].blank]
    planes = torch.tensor(np.stack([_planes(each) for each in outlines]))
    wide = torch.tensor([float(deformation.full_width(each)) for each in outlines])
    budgets = torch.tensor([deformation.budget(each) for each in outlines])
    encoder, decoder, critic = networks.Encoder(), networks.decoder(), networks.discriminator()

    def losses(done: float) -> dict[str, Tensor]:
        rows, bits = torch.randint(len(planes), (_BATCH // 2,)), torch.arange(_BATCH) % 2
        ink = planes[rows, :1]
        knots = encoder(torch.cat([ink, wide[rows, None, None, None].expand_as(ink)], 1))
        change = _change(knots, planes[rows], wide[rows], budgets[rows])
        louder = 1 + 3 * max(0.0, 1 - done / 0.3)  # the decoder needs a start
        marked = torch.stack([ink - louder * change, ink + louder * change], 1).flatten(0, 1)
        # Other typefaces weigh their strokes otherwise, so weight alone must not carry the bit.
        weight = planes[rows, 1:].abs() * _WEIGHT * torch.randn(len(rows), 2, 1, 1)
        marked = marked + weight.sum(1, keepdim=True).repeat_interleave(2, 0)
        read = networks.bit_losses(decoder(_noisy(marked.clamp(0, 1))), bits)
        kept = _legible(change, planes[rows]) / budgets[rows]
        # One pass serves both sides: the encoder gets the discriminator's gradient, reversed.
        opposed = change.detach() * 1.05 - change * 0.05
        sign = torch.randint(2, (len(ink), 1, 1, 1)) * 2 - 1
        shown = torch.stack([ink, (ink + sign * opposed).clamp(0, 1)], 1).flatten(0, 1)
        judged = networks.bit_losses(critic(_blurred(shown, 1)), bits)
        loss = read["loss"] - 0.25 * (kept + 0.01).log().mean() + judged["loss"]
        return read | {"loss": loss, "kept": kept.mean(), "noticed": judged["accuracy"]}

    together = nn.ModuleList([encoder, decoder, critic])
    networks.descend(together.parameters(), steps, 4e-3, losses, log)
    return encoder, decoder


def train_decoder(decoder: nn.Module, steps: int, log: Callable[[str], None]) -> None:
    """On real outlines among their neighbours, cut as the reader cuts them."""
    random = np.random.default_rng(0)
    fonts = [
        replace(font, glyphs=deformation.twins([each[0] for each in font.glyphs], centred=False))
        for font in sheets.types()
    ]
    pool: list[tuple[Plane, int]] = []

    def losses(_: float) -> dict[str, Tensor]:
        wanted = max(len(pool) + _BATCH // 2, min(steps, _POOL // 4))
        while len(pool) < wanted:
            pool.extend(_examples(random, fonts))
        del pool[:-_POOL]
        cells, bits = zip(
            *(pool[at] for at in random.integers(len(pool), size=_BATCH)), strict=True
        )
        return networks.bit_losses(decoder(torch.tensor(np.stack(cells))), torch.tensor(bits))

    decoder.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    networks.descend(decoder.train().parameters(), steps, 3e-3, losses, log)


def _examples(random: Generator, fonts: list[sheets.Type]) -> list[tuple[Plane, int]]:
    em = float(np.exp(random.uniform(np.log(14), np.log(34))))
    side = round(10 * em)
    sheet = sheets.sheet(random, fonts, em, side, random.choice([0, 0.003]))
    brightness = sheets.spoilt(random, sheet.brightness, em, random.choice([0, 0.5, 1]))
    centres = sheet.boxes.mean(1)
    whole = (np.abs(centres - side / 2) < side / 2 - em / 2).all(1)
    whole &= random.random(len(whole)) < 50 / max(whole.sum(), 1)  # as many Chinese as Latin
    centres = centres[whole] + random.normal(0, 0.015 * em, (whole.sum(), 2))
    ems = sheet.ems[whole] * np.exp(random.normal(0, 0.04))
    if not whole.any():
        return []
    cells = blind.framed(brightness, centres, ems)
    return list(zip(cells, sheet.variants[whole].tolist(), strict=True))
