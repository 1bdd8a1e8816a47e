"""Turn a suspect into scores for the test bits, by the shared template alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from ownmark.media.brightness import Picture, Plane
from ownmark.schemes.ring import ellipse, search, views
from ownmark.schemes.ring.alignment import Aligner, Alignment
from ownmark.schemes.ring.chips import Chips, demodulate, residual
from ownmark.schemes.ring.search import Maps, Spectrum
from ownmark.schemes.ring.template import TILE, Template
from ownmark.schemes.ring.views import View

ALIGNMENTS = 8
"""The most readings of one suspect. Each counts in the bound, whether or not it is reached."""

FOUND = 6.5
"""A pilot this strong is no accident of the search."""

_PLAUSIBLE = 3.3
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


def readings(picture: Picture, template: Template, quickly: bool = False) -> Iterator[Reading]:
    """Those in which the pilot is found, as they come. Then the picture as it is, and the
    best of the doubtful.

    `quickly` looks only for a clear mark on most of the picture.
    """

    def ranked() -> Iterator[Reading]:
        unmoved, doubtful = [], []
        for reading in _attempts(picture, template, quickly):
            if reading.found:
                yield reading
            elif reading.inside is None:  # whatever its pilot: this is how a copy was read back
                unmoved.append(reading)
            elif reading.chips.pilot >= _PLAUSIBLE:
                doubtful.append(reading)
                doubtful = sorted(doubtful, key=lambda each: -each.chips.pilot)[:ALIGNMENTS]
        yield from () if quickly else unmoved + doubtful

    return islice(ranked(), ALIGNMENTS)


def as_issued(view: View, template: Template) -> Reading:
    chips = demodulate(view.cleaned, template, view.window[:2])
    return Reading(chips, view, Alignment.identity(), view.brightness)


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
            yield Reading(demodulate(cleaned, template), view, alignment, rectified, inside)


def _attempts(picture: Picture, template: Template, quickly: bool) -> Iterator[Reading]:
    for view in views.as_issued(picture):
        yield as_issued(view, template)
    if quickly:
        yield from realigned(next(views.searched(picture)), template, FINDERS[:2], clear=True)
        return
    for view in views.searched(picture):
        yield from realigned(view, template, FINDERS)


def _distinct(alignments: list[Alignment]) -> list[Alignment]:
    kept: list[Alignment] = []
    for each in alignments:
        near = (np.abs(each.warp[:3] - k.warp[:3]) <= [[1.5], [0.01], [0.01]] for k in kept)
        if len(kept) < _CHECKED and not any(map(np.all, near)):
            kept.append(each)
    return kept
