"""Train the cutter."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from ownmark.media.brightness import Plane
from ownmark.schemes.font import cutting
from ownmark.schemes.font.training import networks, sheets

STEPS = 16_000
_SIDE, _BATCH, _POOL = 96, 10, 3000


def example(random: Generator) -> tuple[Plane, Plane]:
    """Ink, and the cutter's channels with one more that says where they apply."""
    em = cutting.EM * np.exp(random.uniform(-0.42, 0.42))
    taken = round(_SIDE * random.uniform(9.5, 26) / em)  # as the leak had it
    scale = _SIDE / taken
    sheet = sheets.sheet(random, sheets.types(), em / scale, taken, random.choice([0.01, 0.06]))
    brightness = _cluttered(random, sheet.brightness, em / scale)
    brightness = sheets.spoilt(random, brightness, em / scale)
    method = cv2.INTER_CUBIC if scale > 1 else cv2.INTER_AREA
    ink = cutting.ink_of(np.asarray(cv2.resize(brightness, (_SIDE, _SIDE), None, 0, 0, method)), 18)

    grid = _SIDE // cutting.STRIDE
    maps = np.zeros((cutting.CHANNELS + 1, grid, grid), np.float32)
    cells = np.mgrid[:grid, :grid][::-1].astype(np.float32)
    for box, baseline, size in zip(sheet.boxes, sheet.baselines, sheet.ems, strict=True):
        centre, extent = box.mean(0), (box[1] - box[0]) / size
        x, y = place = (centre + 0.5) * scale / cutting.STRIDE - 0.5
        if not (-1 < x < grid and -1 < y < grid):
            continue
        near = np.s_[:, max(int(y) - 3, 0) : int(y) + 5, max(int(x) - 3, 0) : int(x) + 5]
        offsets = place[:, None, None] - cells[near]
        reach = 0.6 + 0.4 * np.minimum(extent, 1)[:, None, None]
        heat = np.exp(-0.5 * np.square(offsets / reach).sum(0))
        window = maps[near]
        mine = heat > window[0]
        rest = [np.log(size * scale / cutting.EM), *extent, (baseline - centre[1]) / size]
        window[0, mine], window[1:3, mine] = heat[mine], offsets[:, mine]
        window[3:7, mine] = np.array(rest)[:, None]
        window[7, mine] = heat[mine] > 0.35
    return ink[None], maps


def train(steps: int, log: Callable[[str], None]) -> networks.Cutter:
    random = np.random.default_rng(0)
    network = networks.Cutter().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    pool = [example(random) for _ in range(min(_POOL, steps))]

    def losses(_: float) -> dict[str, Tensor]:
        for _ in range(2):
            pool[random.integers(len(pool))] = example(random)
        batch = zip(*(pool[at] for at in random.integers(len(pool), size=_BATCH)), strict=True)
        ink, wanted = (torch.tensor(np.stack(part)) for part in batch)
        maps = network(ink * random.uniform(0.85, 1.15))
        heat = functional.binary_cross_entropy_with_logits(maps[:, 0], wanted[:, 0])
        errors = (maps[:, 1:] - wanted[:, 1:-1]).abs() * wanted[:, -1:]
        errors = errors.sum((0, 2, 3)) / wanted[:, -1].sum()
        loss = 25 * heat + errors @ torch.tensor([0.7, 0.7, 1.5, 1, 0.7, 1.5])
        return {"loss": loss, "heat": heat, "x": errors[0], "y": errors[1], "em": errors[2]}

    networks.descend(network.parameters(), steps, 6e-3, losses, log)
    return network  # type: ignore[no-any-return]


def _cluttered(random: Generator, brightness: Plane, em: float) -> Plane:
    """With rules and blots, which are no glyphs."""
    side = len(brightness)
    if random.random() < 0.1:
        rough = random.normal(0, 1, (random.integers(3, 30),) * 2).astype(np.float32)
        blots = cv2.resize(rough, (side, side), interpolation=cv2.INTER_CUBIC).clip(0, 2)
        brightness = brightness * (1 - blots * random.uniform(0.05, 0.3))
    for _ in range(random.choice([0, 0, 0, 1, 2])):
        at, width = random.integers(side), max(1, round(em * random.uniform(0.02, 0.08)))
        (brightness if random.random() < 0.7 else brightness.T)[at : at + width] *= random.random()
    return brightness
