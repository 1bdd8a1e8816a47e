"""A glyph's twins: its outline moved along a small smooth field, one way and the other.

With u and v measured from the glyph's centre, a point moves by

    dx = a(u) + v b(u)        dy = c(v) + u d(v)

Upright and level strokes stay straight under such a field. So moving the control points does what
the network saw done to pixels, and an outline gains no points. Only full-width glyphs move in y:
Latin keeps its baseline and x-height.
"""

from collections.abc import Callable, Sequence
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from ownmark.media.fonts.outlines import Outline, Points, portrait
from ownmark.schemes.font.weights import shipped

EM, SIDE = 32, 40
"""The frame in which the networks see a glyph, in pixels."""

KNOTS = 10
MOST_SHIFT = 0.012  # em
MOST_LEAN = 0.014  # radians
MOST_STRAIN = 0.1  # the share by which a stroke may thicken

Knots = NDArray[np.floating]
"""(4, KNOTS): a, b, c and d."""

Designer = Callable[[Sequence[Outline]], Sequence[Knots]]

_KNOT_PLACES = (np.arange(KNOTS) - (KNOTS - 1) / 2) * SIDE / EM / KNOTS
_KNOT_REACH = 0.09
_WIDE_PSNR, _NARROW_PSNR = 25.2, 30.5
_BATCH = 256
_LEEWAY = 1.25  # times the three limits, for a twin that is slid
_MARGIN, _MOST_OFFSET = 4.5, 0.7  # log odds; and a share of the movement


def blend(places: NDArray[np.float64]) -> NDArray[np.float64]:
    """(places, KNOTS): how much each knot counts at each place."""
    weights = np.exp(-0.5 * ((places.clip(-0.7, 0.7)[:, None] - _KNOT_PLACES) / _KNOT_REACH) ** 2)
    return np.asarray(weights / weights.sum(1, keepdims=True))


def full_width(outline: Outline) -> bool:
    """By its shape, as a PDF need not say which character a glyph is. W and M are not."""
    (_, bottom), (_, top) = outline.box
    return abs(outline.advance - 1) < 0.03 and not (abs(bottom) < 0.025 and top < 0.76)


def budget(outline: Outline) -> float:
    """The squared error allowed, in the frame's pixels, over a cell one em high."""
    psnr = _WIDE_PSNR if full_width(outline) else _NARROW_PSNR
    width = outline.advance or float(np.ptp(outline.box[:, 0]))
    return float(10 ** (-psnr / 10) * min(width, 1) * EM**2)


def framed(outline: Outline) -> NDArray[np.float32]:
    return portrait(outline, outline.centre, EM, SIDE)


def learned(outlines: Sequence[Outline]) -> Sequence[Knots]:
    """The fields that the paper's encoder gives."""
    inputs = [(framed(each), np.full((SIDE, SIDE), full_width(each))) for each in outlines]
    return list(shipped("encoder")(np.array(inputs)))


def twins(
    outlines: Sequence[Outline], design: Designer = learned, centred: bool = True
) -> list[tuple[Outline, Outline]]:
    """Each outline as it is drawn for a 0 and for a 1."""
    pairs = [(each, each) for each in outlines]
    inked = [row for row, each in enumerate(outlines) if not each.blank]
    for start in range(0, len(inked), _BATCH):
        rows = inked[start : start + _BATCH]
        batch = [outlines[row] for row in rows]
        moves, shares = zip(*map(_movement, batch, design(batch)), strict=True)
        room = np.minimum(_LEEWAY / np.array(shares) - 1, _MOST_OFFSET)
        offsets = _offsets(batch, moves).clip(-room, room) if centred else 0 * room
        for row, each, move, offset in zip(rows, batch, moves, offsets, strict=True):
            zero, one = (each.at(each.points + (offset + side) * move) for side in (-1, 1))
            pairs[row] = zero, one
    return pairs


def _offsets(outlines: Sequence[Outline], moves: Sequence[Points]) -> NDArray[np.float64]:
    """Some characters look like a 1, or a 0, as they are. Slide both twins along the field until
    the decoder tells them apart. Latin has too little budget to spend on that."""
    offsets = np.zeros(len(outlines))
    if wide := [row for row, each in enumerate(outlines) if full_width(each)]:
        pairs = np.array([_both(outlines[row], moves[row]) for row in wide])
        zero, one = shipped("decoder")(pairs.reshape(-1, 1, SIDE, SIDE)).reshape(-1, 2).T
        lean, reach = (one + zero) / 2, np.maximum((one - zero) / 2, 0.5)
        excess = np.maximum(np.abs(lean) - np.maximum(reach - _MARGIN, 0), 0)
        offsets[wide] = -np.sign(lean) * excess / reach
    return offsets


def _both(outline: Outline, move: Points) -> NDArray[np.float32]:
    moved = (outline.at(outline.points + side * move) for side in (-1, 1))
    return np.array([portrait(each, outline.centre, EM, SIDE) for each in moved])


def _movement(outline: Outline, knots: Knots) -> tuple[Points, float]:
    """As far along the field as the budget allows; and what share that is of the limits."""
    knots = knots * np.array([1, 1, *[full_width(outline)] * 2])[:, None]

    def field(u: Points, v: Points) -> tuple[Points, Points]:
        (a, b), (c, d) = knots[:2] @ blend(u).T, knots[2:] @ blend(v).T
        return np.stack([a + v * b, c + u * d], 1), np.stack([b, d], 1)

    u, v = (outline.points - outline.centre).T
    move, lean = field(u, v)
    strain = (field(u + 0.01, v + 0.01)[0] - move) / 0.01 - lean
    limits = (move, MOST_SHIFT), (lean, MOST_LEAN), (strain, MOST_STRAIN)
    move = move * min(most / (np.abs(each).max() + 1e-12) for each, most in limits)
    plain, share = framed(outline), 1.0
    for _ in range(2):  # the error is not quite quadratic
        error = float(np.square(_both(outline, share * move) - plain).sum()) / 2
        share *= min(1, sqrt(budget(outline) / (error + 1e-12)))
    return share * move, max(share, 1e-6)
