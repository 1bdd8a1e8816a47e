"""Find where runs of cut glyphs occur among all the ledger's documents."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ownmark.media.brightness import Plane
from ownmark.schemes.font.cutting import Cuts
from ownmark.schemes.font.record import Index, Layout

Rows = NDArray[np.intp]


class Way(NamedTuple):
    """To make runs of neighbouring glyphs."""

    length: int
    gap: float  # the widest, in em
    sampled: bool = True  # whether only some of the surest runs are looked up


WAYS = (Way(10, 2), Way(5, 2), Way(10, 20))
"""Short runs are slower to follow up, but more are free of miscut glyphs. Tables have wide gaps."""

EVERY_RUN = Way(14, 2, sampled=False)
"""This finds a few lines on a page of other text, which a sample would miss."""

_LEAST_RUN, _RUNS = 5, 32
_SLACK, _SLACK_EACH = 0.3, 0.11  # how far a run's likeness may fall short of the best shapes'
_HITS, _LEAST_LIKENESS = 48, 0.6
_SAME_SHARE, _MOST_REPEATS = 0.6, 500


class Library:
    """The glyphs of many documents in one row. A shape has one number, whichever has it."""

    def __init__(self, indexes: Sequence[Index], layout: Callable[[int], Layout]) -> None:
        self.indexes, self.layout = indexes, layout
        digests = np.concatenate([each.digests for each in indexes])
        _, first, numbers = np.unique(digests, return_index=True, return_inverse=True)
        self.looks = np.concatenate([i.signatures for i in indexes])[first] / np.float32(127)
        own = np.split(numbers.astype(np.int32), np.cumsum([len(i.digests) for i in indexes])[:-1])
        self.shapes = np.concatenate([n[i.shapes] for n, i in zip(own, indexes, strict=True)])
        self.starts = np.cumsum([0, *(len(each.shapes) for each in indexes)])
        pages = (start + each.pages[:-1] for start, each in zip(self.starts, indexes, strict=False))
        self.pages = np.concatenate([*pages, self.starts[-1:]])
        self._by_shape = np.argsort(
            self.shapes.astype(np.min_scalar_type(len(first))), kind="stable"
        )
        self._counts = np.bincount(self.shapes, minlength=len(first))
        self._firsts = np.cumsum(self._counts) - self._counts

    def document_of(self, glyph: int) -> int:
        return int(np.searchsorted(self.starts, glyph, "right")) - 1

    def page_around(self, glyph: int) -> range:
        page = np.searchsorted(self.pages, glyph, "right") - 1
        return range(self.pages[page], self.pages[page + 1])

    def occurrences(self, shapes: NDArray[np.integer]) -> Rows:
        counts = self._counts[shapes]
        starts = self._firsts[shapes] - (np.cumsum(counts) - counts)
        return np.asarray(self._by_shape[np.repeat(starts, counts) + np.arange(counts.sum())])

    def hits(self, likeness: Plane) -> tuple[Rows, Plane]:
        """Where a run starts, and its mean likeness. `likeness` is (run, shapes)."""
        short = likeness.max(1, keepdims=True) - likeness
        near = short < _SLACK
        order = np.argsort(near @ self._counts)  # the rarest glyph narrows it most
        starts = self.occurrences(np.flatnonzero(near[order[0]])) - order[0]
        starts = starts[(starts >= 0) & (starts <= len(self.shapes) - len(likeness))]
        owed = np.zeros(len(starts), np.float32)
        for done, step in enumerate(order):
            owed += short[step][self.shapes[starts + step]]
            kept = owed < _SLACK + _SLACK_EACH * done
            starts, owed = starts[kept], owed[kept]
        best = np.argsort(owed, kind="stable")[:_HITS]
        return starts[best], likeness.max(1).mean() - owed[best] / len(likeness)

    def repeats(self, glyphs: Rows) -> list[int]:
        """The other shifts at which most of these glyphs stand again in the same shapes."""
        shapes = self.shapes[glyphs]
        probes = np.linspace(0, len(glyphs) - 1, 48).astype(int)
        thirds = np.array_split(np.arange(len(glyphs)), 3)
        rarest = [part[self._counts[shapes[part]].argmin()] for part in thirds]
        shifts = np.unique(
            np.concatenate([self.occurrences(shapes[[r]]) - glyphs[r] for r in rarest])
        )
        same = self.shapes.take(shifts[:, None] + glyphs[probes], mode="clip") == shapes[probes]
        share = same.mean(1) * (shifts != 0)
        best = np.argsort(-share, kind="stable")[:_MOST_REPEATS]
        return [int(shift) for shift in shifts[best[share[best] >= _SAME_SHARE]]]


@dataclass(frozen=True)
class Seed:
    cuts: Rows  # a run of them
    start: int  # the library's glyph that the first may be
    likeness: float
    votes: float = 0  # of all runs, for its page


def seeds(
    library: Library, cuts: Cuts, looks: Plane, free: NDArray[np.bool_], way: Way
) -> list[Seed]:
    """Of a sample, those on the page that most runs point to come first. Only `free` cuts count."""
    runs = sorted(_runs(cuts, free, way), key=lambda run: -len(run) * cuts.sureness[run].mean())
    if way.sampled:
        runs = runs[: 3 * _RUNS][:: 1 + min(len(runs), 3 * _RUNS - 1) // _RUNS]
    found: list[tuple[int, float, Seed]] = []
    votes = np.zeros(len(library.pages))
    for run in runs:
        starts, likeness = library.hits(looks[run] @ library.looks.T)
        good = likeness > max(_LEAST_LIKENESS, likeness.max(initial=0) - 0.06)
        starts, likeness = starts[good], likeness[good]
        pages = np.searchsorted(library.pages, starts, "right") - 1
        weights = (likeness - _LEAST_LIKENESS) * len(run) / np.sqrt(max(len(starts), 1))
        votes[pages[::-1]] += weights[::-1]  # once a page, by its best
        own = (Seed(run, *hit) for hit in zip(starts, likeness, strict=True))
        found += zip(pages, weights, own, strict=True)
    # Among all the runs, a few true ones would be outvoted by chance.
    found.sort(key=lambda each: (-votes[each[0]] * way.sampled, -each[1]))
    return [replace(seed, votes=votes[page]) for page, _, seed in found]


def _runs(cuts: Cuts, free: NDArray[np.bool_], way: Way) -> Iterator[Rows]:
    """Neighbours along a line; and down a column, if closer so, as in vertical writing."""
    rows = np.flatnonzero(free)
    if len(rows) < _LEAST_RUN:
        return
    ems = cuts.ems[rows]
    across = _following(np.c_[cuts.centres[rows, 0], cuts.baselines[rows]], ems, way.gap)
    down = _following(cuts.centres[rows, ::-1], ems, way.gap)
    for following, _ in (across, down) if down[1] < 0.95 * across[1] else (across,):
        for first in np.setdiff1d(np.arange(len(rows)), following):
            chain = [first]
            while following[chain[-1]] >= 0:
                chain.append(following[chain[-1]])
            if len(chain) >= _LEAST_RUN:
                yield from np.array_split(rows[chain], max(len(chain) // way.length, 1))


def _following(places: Plane, ems: Plane, widest: float) -> tuple[Rows, float]:
    """Each one's next along the first axis, or -1; and the usual distance to it."""
    stretched = places * (1, 1.5 * widest)
    _, near = KDTree(stretched).query(stretched, min(max(8, int(widest)), len(places)))
    ahead, aside = np.moveaxis((places[near] - places[:, None]) / ems[:, None, None], 2, 0)
    ahead[(ahead < 0.08) | (ahead > widest) | (np.abs(aside) > 0.25 + 0.12 * ahead.clip(0, 2))] = (
        np.inf
    )
    gaps = ahead.min(1)
    following = np.where(np.isfinite(gaps), near[np.arange(len(near)), ahead.argmin(1)], -1)
    return following, float(np.sort(gaps)[len(gaps) // 2])
