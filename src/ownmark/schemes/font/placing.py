"""Lay a page over a picture, by growing outwards from one run of matched glyphs.

The map from page to picture is a polynomial with a prior that favours flat paper. It knows how
sure it is at each glyph, so each round matches only those that it can already place.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve1d, maximum_filter1d, minimum_filter1d
from scipy.spatial import KDTree

from ownmark.media.brightness import Plane
from ownmark.schemes.font import cutting, record
from ownmark.schemes.font.search import EVERY_RUN, WAYS, Library, Rows, Seed, seeds
from ownmark.schemes.font.signatures import signatures
from ownmark.schemes.font.views import View

Points = NDArray[np.float64]

_POWERS = np.array([(x, degree - x) for degree in range(6) for x in range(degree, -1, -1)])
_REACH = 30  # em: the unit of the polynomial's variables
_PRIOR = np.array([100, 0.1, 0.06, 0.03, 0.012, 0.004])[_POWERS.sum(1)] * _REACH  # em, by degree
_FLAT_PRIOR = np.array([100, 0.003, 1e-4, 1e-5, 1e-6, 1e-7])[_POWERS.sum(1)] * _REACH
_NOISE = 0.04  # em, of a cut's centre
_LEAST_MATCHED, _LEAST_LIKENESS, _ALIKE, _SURELY = 12, 0.6, 0.55, 0.72
_BEYOND_A_PHRASE, _OUTVOTED = 60, 0.4
_TRIES, _ROUNDS, _RIVALS, _DOCUMENTS = 32, 40, 6, 32
_LEAST_FREE, _SAMPLED_CUTS = 30, 300
_STRETCH = np.ones(15)  # the glyphs around one, in the order that they are drawn
_LEAST_MET, _LEAST_RUN, _CHANCE_SHARE = 6, 19, 0.34
_NEAR, _MOST_MISFIT = 0.7, 0.075  # em
_WHOLE_GLYPH = 0.75  # The cutter is less sure of one that is sliced or spoilt.
_OTHER_SHADE, _OTHER_FAR_SHADE = 0.15, 0.04  # the most that paper changes by, as a share


@dataclass(frozen=True)
class Warp:
    """From points on a page to pixels."""

    origin: Points
    unit: float
    terms: Points  # (powers, 2)
    doubt: Points  # the covariance of either column of `terms`, in em squared

    @classmethod
    def fit(cls, page: Points, pixels: Points, em: float, screen: bool = False) -> "Warp":
        origin, unit = page.mean(0), _REACH * em
        terms = _terms((page - origin) / unit)
        source, target = ((p - p.mean(0)) @ (1, 1j) for p in (page / unit, pixels))
        turn = np.vdot(source, target) / (np.vdot(source, source).real + 1e-12)
        flat = np.zeros((len(_POWERS), 2))
        flat[:3] = pixels.mean(0), (turn.real, turn.imag), (-turn.imag, turn.real)
        doubt = np.linalg.inv(
            terms.T @ terms / _NOISE**2 + np.diag((_FLAT_PRIOR if screen else _PRIOR) ** -2.0)
        )
        return cls(
            origin, unit, flat + doubt @ terms.T @ (pixels - terms @ flat) / _NOISE**2, doubt
        )

    def __call__(self, page: Points) -> Points:
        return np.asarray(_terms((page - self.origin) / self.unit) @ self.terms)

    def spread(self, page: Points) -> Points:
        """In em."""
        terms = _terms((page - self.origin) / self.unit)
        return np.asarray(np.sqrt(np.abs(((terms @ self.doubt) * terms).sum(1))))

    def slopes(self, page: Points) -> Points:
        """(n, 2, 2): what a step of one point in x and in y becomes."""
        steps = page + np.array([(0.5, 0), (0, 0.5), (-0.5, 0), (0, -0.5)])[:, None]
        mapped = self(steps.reshape(-1, 2)).reshape(2, 2, -1, 2)
        return np.asarray((mapped[0] - mapped[1]).swapaxes(0, 1))


@dataclass(frozen=True)
class Placement:
    document: int
    glyphs: Rows  # in the library: those of one page that the picture may show
    matrices: Points  # (glyphs, 3, 2): from [x, y, 1] in em to the picture's pixels
    cuts: Rows  # those that it explains
    merit: int  # how many of them look just as they should


def placements(library: Library, view: View) -> Iterator[list[Placement]]:
    """For each page that the view shows, the best place and those that fit about as well."""
    cuts, free = view.cuts, view.unread.copy()
    if free.sum() < _LEAST_MATCHED:
        return
    near = KDTree(cuts.centres).query(cuts.centres, 5)[1]
    looks = signatures(view.ink, cuts.centres, np.median(cuts.ems[near], 1), cuts.sizes, blur=0.6)
    ways = list(WAYS)
    while True:
        grower = _Grower(library, view, looks, np.flatnonzero(free))
        thorough = (*ways, EVERY_RUN) if free.sum() > _SAMPLED_CUTS else ways
        tried = (grower.best(seeds(library, cuts, looks, free, way)) for way in thorough)
        if not (found := next(filter(None, tried), None)):
            return
        yield found
        free[found[0].cuts], ways = False, ways[:1]
        if free.sum() < _LEAST_FREE:
            return


class _Grower:
    def __init__(self, library: Library, view: View, looks: Plane, free: Rows) -> None:
        self._library, self._view, self._looks, self._free = library, view, looks, free
        self._pixels = view.cuts.centres.astype(np.float64)
        self._tree = KDTree(self._pixels[free])
        self._whole = view.unsliced & (view.cuts.sureness > _WHOLE_GLYPH)
        self._tried: set[tuple[int, int]] = set()  # pairs of a cut and a glyph

    def best(self, seeds: list[Seed]) -> list[Placement]:
        found: list[Placement] = []
        tries = 0
        for seed in seeds:
            if any((cut, seed.start + step) in self._tried for step, cut in enumerate(seed.cuts)):
                continue
            if found and seed.votes < _OUTVOTED * seeds[0].votes:
                break
            grown = self._grown(seed)
            found = sorted(found + [grown] * bool(grown), key=lambda each: -each.merit)  # type: ignore[list-item]
            tries += 1 + (len(grown.cuts) // 150 if grown else 0)
            explained = found[0].merit / len(self._free) if found else 0
            if tries >= (_TRIES // 4 if explained > 0.85 else _TRIES):
                break
        if not found:
            return []
        rivals = found[:_RIVALS] + self._in_other_documents(found[:_RIVALS])
        return [each for each in rivals if each.merit >= 0.9 * found[0].merit]

    def _in_other_documents(self, found: list[Placement]) -> list[Placement]:
        """Place the best page's text in each further document that has it.

        A document that was made from a copy has the copy's text in slightly other shapes. Were
        only the first of the two read, the earlier recipient would be named for the later one.
        """
        library, cuts = self._library, self._view.cuts
        own = np.isin(np.arange(len(cuts)), found[0].cuts)
        placed = {each.document for each in found}
        if len(placed) == len(library.indexes):
            return []
        tries: Counter[int] = Counter()
        others: list[Placement] = []
        hints = seeds(library, cuts, self._looks, own, WAYS[0])
        for seed in hints:
            if seed.votes < _OUTVOTED * hints[0].votes or tries.total() >= _DOCUMENTS:
                break
            document = library.document_of(seed.start)
            if document not in placed and tries[document] < 3:
                tries[document] += 1
                if (grown := self._grown(seed)) and grown.merit >= 0.9 * found[0].merit:
                    placed.add(document)
                    others.append(grown)
        return others

    def _grown(self, seed: Seed) -> Placement | None:
        library = self._library
        page, document = library.page_around(seed.start), library.document_of(seed.start)
        if seed.start + len(seed.cuts) > page.stop:
            return None
        matrices, _, centres = self._geometry(range(seed.start, seed.start + len(seed.cuts)))
        em = float(np.median(record.ems_of(matrices)))
        if _misfit(centres, self._pixels[seed.cuts])[1] > _MOST_MISFIT * em:
            return None  # Other letters have other widths, and most false seeds end here.
        (matrices, middles, centres), shapes = (
            self._geometry(page),
            library.shapes[page.start : page.stop],
        )
        glyphs = seed.start - page.start + np.arange(len(seed.cuts))
        cuts, glyphs = self._matched(centres, library.looks[shapes], em, seed.cuts, glyphs)
        # A screenshot is flat, so what is matched of it also places what is far away or sliced.
        screen = len(cuts) >= _LEAST_MATCHED and _on_a_screen(centres[glyphs], self._even(cuts), em)
        if screen and len(cuts) < 0.9 * len(self._free):
            cuts, glyphs = self._matched(centres, library.looks[shapes], em, cuts, glyphs, screen)
        self._tried |= set(zip(cuts.tolist(), (glyphs + page.start).tolist(), strict=True))

        # Where the page is the right one, a cut looks most like the very shape that it met.
        kinds, kind = np.unique(shapes, return_inverse=True)
        likeness = self._looks[cuts] @ library.looks[kinds].T
        met = likeness[np.arange(len(cuts)), kind[glyphs]]
        good = (met > likeness.max(1) - 0.04) & (met > _LEAST_LIKENESS)
        merit = int(good.sum())
        if merit < max(_LEAST_MATCHED, 0.4 * len(cuts)):
            return None
        if merit < _BEYOND_A_PHRASE and self._only_a_phrase(cuts[good], seed):
            return None
        warp = Warp.fit(centres[glyphs], self._even(cuts), em, screen)
        warp = replace(warp, terms=warp.terms / self._view.axes)
        # Far from any match, only a map that is very sure is believed.
        far = KDTree(centres[glyphs]).query(centres)[0] > 3 * em
        shows = np.flatnonzero(warp.spread(centres) < np.where(far & (not screen), 0.015, 0.12))
        # Where the picture has other words, the page's glyphs are not there to be read.
        seen = self._view.from_picture(warp(centres[shows]))
        shown = float(np.median(self._view.cuts.ems[cuts]))
        distance, nearest = KDTree(self._pixels).query(seen)
        met = (distance < _NEAR * shown) & self._whole[nearest]
        other = _other_text(len(centres), shows[met], glyphs)[shows]
        if other.sum() > len(glyphs):  # Most of it is, so only long runs of matches are believed.
            other |= _in_stretch(len(centres), glyphs)[shows] < _LEAST_MET
            other = minimum_filter1d(maximum_filter1d(other, _LEAST_RUN), _LEAST_RUN)
        other[~other] = self._off_the_paper(seen[~other], cuts[good], shown)
        shows, seen = shows[~other], seen[~other]
        if not len(shows):
            return None
        beside = KDTree(seen).query(self._pixels[self._free])[0] < 0.5 * shown
        linear = matrices[shows, :2] @ warp.slopes(centres[shows])
        origins = warp(centres[shows]) - np.einsum("ni,nij->nj", middles[shows], linear)
        mapped = np.concatenate([linear, origins[:, None]], 1)
        explained = np.union1d(cuts, self._free[beside])
        return Placement(document, shows + page.start, mapped, explained, merit)

    def _even(self, cuts: Rows) -> Points:
        """Return their places in the picture, with any mirror or stretch undone."""
        return np.asarray(self._view.in_picture(self._pixels[cuts]) * self._view.axes)

    def _off_the_paper(self, places: Points, matched: Rows, em: float) -> NDArray[np.bool_]:
        """Return which places have another ground than the nearest match, as a photo is."""
        view = self._view
        distance, nearest = KDTree(self._pixels[matched]).query(places)
        off = distance > 0.5 * em
        pairs = view.in_picture(np.r_[places[off], self._pixels[matched[nearest[off]]]])
        spans = np.full(len(pairs), 1.4 * em * view.em / cutting.EM)
        cells = cutting.cells(view.brightness, pairs, spans, 6).reshape(2, -1, 36)
        here, paper = np.sort(cells)[..., -4]
        far = distance > 3 * em
        off[off] = np.abs(here - paper) > np.where(far[off], _OTHER_FAR_SHADE, _OTHER_SHADE) * paper
        # A bright spot in a photo is no paper either.
        return np.asarray(off | (far & maximum_filter1d(off, len(_STRETCH))))

    def _geometry(self, glyphs: range) -> tuple[Points, Points, Points]:
        """Return their matrices, and the middles of their ink in em and on the page."""
        library = self._library
        document = library.document_of(glyphs.start)
        layout, start = library.layout(document), library.starts[document]
        own = slice(glyphs.start - start, glyphs.stop - start)
        matrices = layout.matrices[own].astype(np.float64)
        middles = record.boxes_of(layout.windows[library.indexes[document].shapes[own]]).mean(1)
        return matrices, middles, record.on_page(middles, matrices)

    def _only_a_phrase(self, matched: Rows, seed: Seed) -> bool:
        """Which any two documents may share: its line goes on otherwise, as do those around it."""
        em, run = (
            float(np.median(self._view.cuts.ems[seed.cuts])),
            self._pixels[seed.cuts] @ (1, 1j),
        )
        way = (run[-1] - run[0]) / abs(run[-1] - run[0])
        off = (self._pixels[self._free] @ (1, 1j) - run.mean()) / way / em
        line = self._free[(np.abs(off.imag) < 0.5) & (np.abs(off.real) < 20)]
        around = set().union(*self._tree.query_ball_point(self._pixels[matched], 2.5 * em))
        whole_line = len(line) >= _LEAST_MATCHED and np.isin(line, matched).mean() > 0.7
        return not whole_line and len(matched) < 0.4 * len(around)

    def _matched(
        self,
        centres: Points,
        expected: Plane,
        em: float,
        cuts: Rows,
        glyphs: Rows,
        screen: bool = False,
    ) -> tuple[Rows, Rows]:
        """From a few pairs of a cut and a glyph of the page, to all that follow from them."""
        shown, least = float(np.median(self._view.cuts.ems[cuts])), len(cuts) - 2
        for done in range(_ROUNDS):
            warp = Warp.fit(centres[glyphs], self._pixels[cuts], em, screen)
            spread = warp.spread(centres)
            placed = np.flatnonzero(spread < 0.3)
            area = np.linalg.det(warp.slopes(centres[placed])) * (em / shown) ** 2
            placed = placed[(area > 0.3) & (area < 3)]  # paper does not fold
            distance, near = self._tree.query(warp(centres[placed]), 3, distance_upper_bound=shown)
            near = self._free.take(near, mode="clip")
            likeness = np.einsum("gkd,gd->gk", self._looks[near], expected[placed])
            likeness[distance > shown * (0.14 + 2 * spread[placed, None])] = 0
            chosen, likeness = near[np.arange(len(near)), likeness.argmax(1)], likeness.max(1)
            good = np.flatnonzero(likeness > np.where(spread[placed] > 0.08, _SURELY, _ALIKE))
            met = placed[(distance[:, 0] < _NEAR * shown) & self._whole[near[:, 0]]]
            good = good[~_other_text(len(centres), met, placed[good])[placed[good]]]
            good = good[np.argsort(-likeness[good])]
            cuts, first = np.unique(chosen[good], return_index=True)
            before, glyphs = len(glyphs), placed[good[first]]
            if len(glyphs) < least or ((done > 1 or screen) and len(glyphs) <= before * 1.002):
                break
        return cuts, glyphs


def _other_text(count: int, met: Rows, matched: Rows) -> NDArray[np.bool_]:
    """Return which of a page's glyphs lie among cuts that they match no more often than by chance.

    Any two texts with one spacing of lines agree in about one glyph in eight. Over a whole page
    that adds up to hundreds, which would pass for a placement.
    """
    tried, agreed = _in_stretch(count, met), _in_stretch(count, matched)
    return np.asarray((tried >= _LEAST_MET) & (agreed < _CHANCE_SHARE * tried))


def _in_stretch(count: int, glyphs: Rows) -> Rows:
    """Return how many of these are drawn just before or after each glyph of the page."""
    return np.asarray(convolve1d(np.bincount(glyphs, minlength=count), _STRETCH, mode="constant"))


def _on_a_screen(page: Points, pixels: Points, em: float) -> bool:
    """Whether scaling and quarter turns alone take one to the other."""
    turn, left = _misfit(page, pixels)
    return bool(abs(np.angle(turn**4)) < 0.02 and left < 1.2 * _NOISE * em)


def _misfit(page: Points, pixels: Points) -> tuple[complex, float]:
    """Return the scale and turn that best take one to the other, and the usual error in points."""
    source, target = ((each - each.mean(0)) @ (1, 1j) for each in (page, pixels))
    turn = complex(np.vdot(source, target) / (np.vdot(source, source).real + 1e-12))
    return turn, float(np.median(np.abs(target - turn * source))) / (abs(turn) + 1e-12)


def _terms(points: Points) -> Points:
    powers = np.ones((6, 2, len(points)))
    for degree in range(1, 6):
        np.multiply(powers[degree - 1], points.T, out=powers[degree])
    return np.asarray((powers[_POWERS[:, 0], 0] * powers[_POWERS[:, 1], 1]).T)
