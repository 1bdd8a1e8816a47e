"""A small description of every image that was marked, to tell when a suspect is one of them."""

from dataclasses import dataclass
from functools import cached_property, partial
from math import prod, sqrt
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ownmark.keys import Key
from ownmark.registry.draws import unseal
from ownmark.registry.records import Original
from ownmark.registry.summaries import summary_of
from ownmark.schemes.ring import resemblance
from ownmark.schemes.ring.likeness import Thumbnail
from ownmark.schemes.ring.resemblance import CELLS, READABLE_SCALE, ZOOMS, Outline

if TYPE_CHECKING:
    from ownmark.registry.ledger import Ledger

_ROW = np.dtype(
    [
        ("source", "V32"),
        ("shorter", ">u4"),  # These two sides are in the pattern's pixels.
        ("mean", ">u4"),
        ("descriptors", "i1", (len(ZOOMS), CELLS**2)),
    ]
)
_COMPARED, _LEAST_FIT = 3, 0.4 * 255
_AT_A_TIME = 10_000


@dataclass(frozen=True)
class SourceIndex:
    key: Key
    ledger: "Ledger"
    kept: dict[str, Any]  # It holds the rows from one job to the next.

    @property
    def largest(self) -> int:
        """The mean side of the largest source, in the pattern's pixels."""
        return int(self._rows["mean"].max(initial=0))

    def shown_too_small(self, outline: Outline) -> Original | None:
        """Return a source that the suspect shows, at a size at which its mark may not read."""
        rows = self._rows[self._rows["shorter"] * READABLE_SCALE > outline.side]
        if not len(rows):
            return None
        theirs, parts = outline.descriptors().T, np.array_split(rows, len(rows) // _AT_A_TIME + 1)
        fits = np.concatenate([np.abs(each["descriptors"] @ theirs).max((1, 2)) for each in parts])
        for row in np.argsort(-fits)[:_COMPARED]:
            if fits[row] > _LEAST_FIT:
                source = self.ledger.find(Original, source=rows["source"][row].tobytes().hex())[0]
                scale = outline.scale_against(Thumbnail(unseal(self.key, self.ledger, source)))
                if scale is not None and scale < READABLE_SCALE:
                    return source
        return None

    @cached_property
    def _rows(self) -> NDArray[np.void]:
        state = self.key, self.ledger.count(Original)
        if self.kept.get("sources", [None])[0] != state:
            row, sealing = partial(_row, self.key, self.ledger), self.key.derive("source-index")
            self.kept["sources"] = state, summary_of(self.ledger, "sources", sealing, Original, row)
        return np.frombuffer(self.kept["sources"][1], _ROW)


def _row(key: Key, ledger: "Ledger", source: Original) -> bytes:
    thumbnail = Thumbnail(unseal(key, ledger, source))
    sides = (
        resemblance.pattern_side(thumbnail),
        sqrt(prod(thumbnail.cells.shape)) * thumbnail.shrink,
    )
    described = resemblance.descriptors_of(thumbnail)
    return np.array((bytes.fromhex(source.source), *sides, described), _ROW).tobytes()
