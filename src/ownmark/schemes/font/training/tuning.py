"""The paper's last step: fine-tune the decoder on real scans, and leave the fonts as they are."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from ownmark.classifiers.fitting import seeded
from ownmark.media.brightness import Plane
from ownmark.schemes.font.training import networks
from ownmark.schemes.font.weights import Network

_HELD_OUT, _EPOCHS, _BATCH, _RATE = 5, 8, 64, 4e-4
_LEAST_STEPS, _MOST_STEPS = 60, 1500


@dataclass(frozen=True)
class Tuned:
    decoder: Network
    before: float  # the share of held-out bits that are read right
    after: float
    held_out: int


def tune(decoder: Network, cells: Plane, bits: NDArray[np.uint8]) -> Tuned:
    """Every fifth run of 50 glyphs is held out."""
    held = np.arange(len(bits)) // 50 % _HELD_OUT == _HELD_OUT - 1
    inputs, labels = torch.tensor(cells[~held]), torch.tensor(bits[~held])
    steps = int(np.clip(_EPOCHS * len(labels) // _BATCH, _LEAST_STEPS, _MOST_STEPS))
    with seeded(0), torch.enable_grad():
        network = networks.imported_decoder(decoder.content)

        def losses(_: float) -> dict[str, torch.Tensor]:
            rows = torch.randint(len(labels), (_BATCH,))
            shift = torch.randint(-1, 2, (2,)).tolist()
            return networks.bit_losses(network(inputs[rows].roll(shift, (2, 3))), labels[rows])

        networks.descend(network.parameters(), steps, _RATE, losses)
        tuned = Network(networks.exported(network))
    before, after = (((n(cells[held])[:, 0] > 0) == bits[held]).mean() for n in (decoder, tuned))
    return Tuned(tuned, float(before), float(after), int(held.sum()))
