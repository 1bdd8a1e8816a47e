"""Which bit each glyph holds. Bits follow page, line and place in the line.

The same ordering is applied to a PDF's glyphs and to those cut from a picture, so the blind reader
needs no original. Counting each line afresh keeps a miscut glyph from spoiling the lines below.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ownmark.keys import Key

Slots = NDArray[np.int64]

LINE = 512
"""Slots to a line. A longer one runs on into the next."""

PAGE_SHIFT = 32
NO_BIT = -1

_GUTTER, _COLUMN, _SAME_LINE = 0.8, 8, 0.5  # em
_COLUMN_LINES = 4


def slots_of(
    spans: NDArray[np.floating], baselines: NDArray[np.floating], ems: NDArray[np.floating]
) -> Slots:
    """Within one page. `spans` is each glyph's left and right edge."""
    slots, line = np.zeros(len(ems), np.int64), 0
    for glyphs in _lines(spans, baselines, float(np.median(ems))) if len(ems) else ():
        slots[glyphs] = line * LINE + np.arange(len(glyphs))
        line += -(-len(glyphs) // LINE)
    return slots


class Code:
    """The test bits of any copy at some slots, each of which has its page in its upper half."""

    def __init__(self, slots: Slots) -> None:
        within = slots & (2**PAGE_SHIFT - 1)
        pages, rows = np.unique(slots >> PAGE_SHIFT, return_inverse=True)
        lengths = np.zeros(len(pages), np.int64)
        np.maximum.at(lengths, rows, within // 8 + 1)
        self._pages = list(zip(pages.tolist(), lengths.tolist(), strict=True))
        self._bytes = (np.cumsum(lengths) - lengths)[rows] + within // 8
        self._shifts = (within % 8).astype(np.uint8)

    def bits(self, copy_key: Key, patterns: str) -> NDArray[np.uint8]:
        """`patterns` is the digest of the document's, which were fixed first."""
        streams = (copy_key.derive("glyphs", patterns, n).stream(size) for n, size in self._pages)
        held = np.frombuffer(b"".join(streams), np.uint8).take(self._bytes)
        return np.asarray(held >> self._shifts & 1)

    def signs(self, copy_key: Key, patterns: str) -> NDArray[np.int8]:
        return 2 * self.bits(copy_key, patterns).view(np.int8) - 1


def _lines(
    spans: NDArray[np.floating], baselines: NDArray[np.floating], em: float
) -> Iterator[NDArray[np.intp]]:
    """Blocks are cut at a gutter if they have one, and else at their widest gaps between lines."""
    blocks = [np.argsort(baselines, kind="stable")]
    while blocks:
        block = blocks.pop()
        gaps = np.diff(baselines[block])
        breaks = np.flatnonzero(gaps > _SAME_LINE * em) + 1
        if len(breaks) + 1 >= _COLUMN_LINES:
            if (gutter := _gutter(spans[block], em)) is not None:
                left = spans[block, 0] < gutter
                blocks += [block[~left], block[left]]
            else:
                blocks += np.split(block, breaks[gaps[breaks - 1] >= 0.85 * gaps.max()])[::-1]
            continue
        for line in np.split(block, breaks):
            yield line[np.argsort(spans[line].sum(1), kind="stable")]


def _gutter(spans: NDArray[np.floating], em: float) -> float | None:
    lefts, rights = spans[np.argsort(spans[:, 0])].T
    reach = np.maximum.accumulate(rights)
    roomy = (reach[:-1] - lefts[0] > _COLUMN * em) & (reach[-1] - lefts[1:] > _COLUMN * em)
    gaps = (lefts[1:] - reach[:-1]) * roomy
    return float(lefts[1:][gaps.argmax()]) if gaps.max() > _GUTTER * em else None
