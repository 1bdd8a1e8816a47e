"""Turn a suspect into scores for the test bits, by the shared template alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice
from math import prod

import numpy as np
from numpy.typing import NDArray

from ownmark.media.brightness import Picture, Plane, Size
from ownmark.schemes.ring import ellipse, regions, search, views
from ownmark.schemes.ring.alignment import Aligner, Alignment, Points
from ownmark.schemes.ring.chips import Chips, demodulate, residual
from ownmark.schemes.ring.search import Maps, Spectrum
from ownmark.schemes.ring.template import TILE, Template
from ownmark.schemes.ring.views import View

MOST_SEARCHED = 1_000_000_000
"""The most pixels of a suspect in which every region is searched."""

FOUND = 6.5
"""A pilot this strong is no accident of the search."""

_CENTRAL = 8  # the most readings of the picture as a whole, or of its middle
_PLAUSIBLE, _LIKELY = 3.3, 5.5
_FAINT_RING, _CLEAR_RING = 7.5, 10.5  # the search finds one of 7 to 9 in any picture
_CLEAR_PEAKS = 77  # their summed power. The best map of an unmarked photo has about 74
_MAPS, _CHECKED = 4, 3

Finder = Callable[[Spectrum, NDArray[np.float64], int], Maps]
FINDERS: tuple[Finder, ...] = (
    search.by_rotation_and_scale,
    search.by_peaks,
    search.by_width_and_height,
    ellipse.by_ellipse,
)


@dataclass(frozen=True)
class Reading:
    chips: Chips
    view: View
    alignment: Alignment
    rectified: Plane  # the view in the pattern's frame
    in_rectified: Callable[[Points], Points]  # from the view's pixels
    inside: NDArray[np.bool_] | None = None
    informed: bool = False

    @property
    def found(self) -> bool:
        return self.chips.pilot >= FOUND

    @property
    def done(self) -> Maps:
        """The map from the pattern's pixels to the suspect's."""
        return np.asarray(np.linalg.inv(self.alignment.linear.T) * self.view.factor)


def geometry(done: Maps) -> dict[str, float]:
    """What a map did to a copy."""
    mirrored = np.linalg.det(done) < 0
    (a, b), (c, d) = done * (-1 if mirrored else 1, 1)
    longest, shortest = np.linalg.svd(done, compute_uv=False)
    return {
        "rotation": round(float(np.degrees(np.arctan2(b - c, a + d))), 1) + 0,
        "scale": round(float(np.sqrt(longest * shortest)), 3),
        "stretch": round(float(longest / shortest), 3),
        "mirrored": int(mirrored),
    }


def most_readings(size: Size) -> int:
    """Return the most readings of a picture. Each counts in the bound, reached or not."""
    return _CENTRAL + (regions.most_regions(size) if prod(size) <= MOST_SEARCHED else 0)


def readings(
    picture: Picture, template: Template, settled: Callable[[], bool] = lambda: False
) -> Iterator[Reading]:
    """Yield the readings of the picture as a whole until `settled`, then those of its regions."""
    central = islice(_central(picture, template), _CENTRAL)
    while not settled() and (reading := next(central, None)):
        yield reading
    if prod(picture.size) <= MOST_SEARCHED:
        yield from _regional(picture, template)


def may_hold(picture: Picture, template: Template) -> bool:
    """Return whether the pilot seems to be anywhere. This is far quicker than `readings`."""

    def stretched() -> Iterator[Reading]:
        yield from realigned(next(views.searched(picture)), template, [search.by_peaks], clear=True)

    unmoved = (as_issued(view, template) for view in views.as_issued(picture))
    tried = chain(unmoved, stretched(), _regional(picture, template))
    return any(each.chips.pilot >= _LIKELY for each in tried)


def as_issued(view: View, template: Template) -> Reading:
    chips = demodulate(view.cleaned, template, view.window[:2])
    return Reading(chips, view, Alignment.identity(), view.brightness, np.asarray)


def realigned(
    view: View, template: Template, finders: Sequence[Finder], clear: bool = False
) -> Iterator[Reading]:
    if view.blank > 0.995:
        return
    ring, aligner = template.peaks / TILE, cache(lambda: Aligner(view.cleaned, template))
    least = _CLEAR_RING if clear else _FAINT_RING
    for finder in finders:
        maps = finder(view.spectrum, ring, _MAPS)
        if clear and len(maps):
            maps = maps[view.spectrum.strength(maps, ring, loose=True) > _CLEAR_PEAKS]
        proposals = [
            alignment
            for linear in maps
            for alignment in aligner().proposals(linear, view.spectrum.noise(ring @ linear.T))
            if alignment.strength > least
        ]
        for alignment in _distinct(sorted(proposals, key=lambda each: -each.strength)):
            rectified, inside = alignment.rectified(view.brightness)
            cleaned = residual(rectified) * inside * np.float32(alignment.polarity)
            chips = demodulate(cleaned, template)
            placing = partial(alignment.in_rectified, shape=view.brightness.shape)
            yield Reading(chips, view, alignment, rectified, placing, inside)


def _central(picture: Picture, template: Template) -> Iterator[Reading]:
    """Yield those with the pilot as they come, then the picture as it is, then the doubtful."""
    unmoved: list[Reading] = []
    doubtful: list[Reading] = []
    for reading in chain(
        (as_issued(view, template) for view in views.as_issued(picture)),
        (each for view in views.searched(picture) for each in realigned(view, template, FINDERS)),
    ):
        if reading.found:
            yield reading
        elif reading.inside is None:  # whatever its pilot: this is how a copy was read back
            unmoved.append(reading)
        elif reading.chips.pilot >= _PLAUSIBLE:
            doubtful = sorted([*doubtful, reading], key=lambda each: -each.chips.pilot)[:_CENTRAL]
    yield from unmoved + doubtful


def _regional(picture: Picture, template: Template) -> Iterator[Reading]:
    """Yield at most one reading for each region, and none where a mark was already found."""
    found: list[tuple[View, int]] = []
    for region in regions.regions(picture, template):
        if any(region.lies_in(view.window) for view, factor in found if factor == region.factor):
            continue
        if view := regions.marked_view(picture, region, template):
            tried = realigned(view, template, [region.maps])
            if reading := max(tried, key=lambda each: each.chips.pilot, default=None):
                if reading.found:
                    found.append((view, region.factor))
                yield reading


def _distinct(alignments: list[Alignment]) -> list[Alignment]:
    kept: list[Alignment] = []
    for each in alignments:
        near = (np.abs(each.warp[:3] - k.warp[:3]) <= [[1.5], [0.01], [0.01]] for k in kept)
        if len(kept) < _CHECKED and not any(map(np.all, near)):
            kept.append(each)
    return kept
