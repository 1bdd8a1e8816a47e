"""Search all the text in a picture for recorded pages, whatever its sizes and directions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ownmark.media.brightness import Plane
from ownmark.schemes.font import cutting
from ownmark.schemes.font.coverage import Coverage
from ownmark.schemes.font.informed import Reading, read_places
from ownmark.schemes.font.placing import Placement, placements
from ownmark.schemes.font.search import Library
from ownmark.schemes.font.text_blocks import is_writing, text_blocks
from ownmark.schemes.font.views import View, ViewFinder

# The cutter's sureness is about 0.55 on a photo, 0.65 on text that lies on its side, 0.76 on text
# at 40 dpi, and 0.85 on clear text. Pages are found without fail from 8.5 pixels to the em.
_TEXT, _CLEAR, _SHARP, _LEGIBLE_EM = 0.72, 0.79, 0.83, 8.5
_LEAST_CUTS, _LEAST_TEXT, _NEIGHBOURHOOD = 8, 40, 100
_HOPELESS, _TIE = 0.035, 0.012  # differences in sureness between two views of one text
_MOST_SEARCHES = 32
_LEAST_STRETCH = 1.4  # Up to this ratio of its sides' scales, the cutter copes with a picture.
_LEAST_PHRASE, _LEAST_WORTH = 24, 30  # Fewer glyphs, or fewer bits, name nobody.


@dataclass(frozen=True)
class Scan:
    """What one picture shows."""

    pages: list[list[Reading]]  # for each page in it, a reading at every place with that text
    characters: int  # in all its text, ours or not
    illegible: bool  # whether it has text in which a copy could have been missed


def scan(library: Library, brightness: Plane) -> Scan:
    scanner = _Scanner(library, brightness)
    scanner.search_all()
    unclear = False
    for block in text_blocks(brightness, scanner.legible):
        if not block.is_in(scanner.covered):
            scanner.search_all(block.box)
        unclear |= not (block.legible or block.is_in(scanner.legible))
    characters = len(scanner.text)
    pages = [each for each in scanner.pages if not all(_by_chance(r, characters) for r in each)]
    return Scan(pages, characters, unclear or scanner.missed_text())


def _by_chance(reading: Reading, characters: int) -> bool:
    """Return whether it is only a few words among other text, or a phrase in another typeface."""
    glyphs = len(reading.slots)
    slight = glyphs < _LEAST_PHRASE or reading.worth < min(0.8 * glyphs, _LEAST_WORTH)
    return slight and reading.characters < 0.2 * characters


class _Tried(NamedTuple):
    merit: float
    window: View
    searched: View | None  # all of the picture in the same way, if that was read


class _Scanner:
    def __init__(self, library: Library, brightness: Plane) -> None:
        self.pages: list[list[Reading]] = []
        self.covered = Coverage()  # what needs no further search
        self.legible = Coverage()  # what was read, or is clear enough to have been
        self.text = Coverage()
        self._library, self._finder = library, ViewFinder(brightness)
        self._tiny = Coverage()
        self._searches = 0

    def search_all(self, box: NDArray[np.float64] | None = None) -> None:
        """Search the commonest kind of text that is left, for as long as that gets anywhere."""
        while self._searches < _MOST_SEARCHES:
            before, self._searches = len(self.covered), self._searches + 1
            self._search(self._finder.views(self.covered, box))
            if len(self.covered) < before + _LEAST_CUTS:
                return

    def missed_text(self) -> bool:
        tiny = (~self.legible.holds(self._tiny.centres)).sum()
        return bool(tiny >= _LEAST_TEXT or self._searches >= _MOST_SEARCHES)

    def _search(self, windows: Iterable[View]) -> None:
        tried: list[_Tried] = []
        for window in windows:
            if any(_alike(window, each.window) for each in tried):
                continue
            merit, whole = _merit(window), window.whole
            first = not tried and self._searches == 1
            hopeful = all(merit > each.merit - _HOPELESS for each in tried)
            if first or whole is window or (hopeful and self._shows_a_page(window)):
                if self._read(whole):
                    return
                tried.append(_Tried(merit + _TIE, window, whole))
            else:
                tried.append(_Tried(merit, window, None))
            if len(tried) == 4 and whole is not window and any(t.merit > _SHARP for t in tried):
                break  # Its size is right, and every way up has been tried.
        if not tried or (best := max(tried, key=lambda each: each.merit)).merit < _TEXT:
            return
        # A few lines of a copy may lie outside the window.
        view = best.searched or best.window.whole
        if not best.searched and self._read(view):
            return
        others = chain(_undistorted(best.window), _inverted(view, best.window))
        if not any(self._read(each.whole) for each in filter(self._shows_a_page, others)):
            self._set_aside(view, best.merit)

    def _set_aside(self, view: View, merit: float) -> None:
        """Note the text that a view shows the right way up, and that is on no recorded page."""
        text = view.coverage(view.clarity > _TEXT)
        self.text |= text
        if view.em < _LEGIBLE_EM:
            if is_writing(_lines_through(view, view.clarity > _TEXT)):
                self._tiny |= text
            return
        upright = ~_may_be_inverted(view)
        self.covered |= view.coverage(upright & (view.clarity > min(_CLEAR, merit - 0.08)))
        self.legible |= view.coverage(view.clarity > _CLEAR)

    def _shows_a_page(self, window: View) -> bool:
        return _has_text(window) and any(placements(self._library, window))

    def _read(self, view: View) -> bool:
        """Read its pages, and return whether they are more than a phrase or two of its text."""
        before = len(self.covered)
        for rivals in placements(self._library, view) if _has_text(view) else ():
            even = _unstretched(view, rivals[0]) if len(self.covered) == before else None
            if even and self._read(even):
                return True
            if readings := read_places(self._library, view, rivals):
                explained = view.coverage(rivals[0].cuts)
                self.pages.append(readings)
                self.covered |= explained
                self.legible |= explained
                self.text |= explained
        if found := len(self.covered) - before > 0.1 * (view.clarity > _TEXT).sum():
            self.text |= view.coverage((view.clarity > _TEXT) & view.unsliced)
        return bool(found)


def _undistorted(window: View) -> Iterator[View]:
    """Yield the window with a mirror or a fax's stretch undone, if its text is no duller so."""
    if window.unread.sum() < _LEAST_TEXT:
        return
    merit, mirrored = _merit(window), window.mirrored
    # Which way up it is changes the clarity more than a mirror does, so the margin is wide.
    both = mirrored, replace(mirrored, degrees=mirrored.degrees + 180)
    yield from (each for each in both if _merit(each) > merit - _HOPELESS)
    if merit < _SHARP:
        for each in window.stretched():
            if _merit(each) > merit + _TIE:
                yield each
                yield replace(each, degrees=each.degrees + 180)


def _unstretched(view: View, placement: Placement) -> View | None:
    """Return a view with even sides, if the page is stretched one way, as in a fax."""
    across, down = np.median(np.linalg.norm(placement.matrices[:, :2], axis=1), 0).tolist()
    stretched = max(across / down, down / across) > _LEAST_STRETCH
    if not stretched or abs(view.axes[0]) != 1 or len(placement.cuts) > 0.95 * view.unread.sum():
        return None
    em = float(np.sqrt(across * down))
    return replace(view, em=em, axes=(view.axes[0] * em / across, em / down))


def _lines_through(view: View, chosen: NDArray[np.bool_]) -> Plane:
    """Return the ink along the lines of some of the chosen cuts, as `is_writing` takes it."""
    centres = view.cuts.centres[chosen][:: chosen.sum() // 64 + 1, :, None, None]
    x = centres[:, 0] + cutting.EM * np.arange(-8, 8, 1 / 6, dtype=np.float32)
    y = centres[:, 1] + cutting.EM * np.array([[-1 / 6], [0], [1 / 6]], np.float32)
    return cutting.sampled(view.ink, *np.broadcast_arrays(x, y))


def _inverted(view: View, window: View) -> Iterator[View]:
    """Yield a window, turned over, on the least clear text, which is where any inverted is."""
    new, clarity = _nearby_clarity(view)
    if len(new):
        dullest = view.in_picture(view.cuts.centres[new[[clarity.argmin()]]])[0]
        yield replace(window, degrees=window.degrees + 180, around=dullest)


def _may_be_inverted(view: View) -> NDArray[np.bool_]:
    """Return the cuts of a large part that is a little less clear."""
    (new, clarity), duller = _nearby_clarity(view), np.zeros(len(view.cuts), bool)
    if len(new):
        duller[new] = clarity < np.percentile(clarity, 75) - 0.025
    return np.asarray(duller & (duller.sum() > 0.2 * len(new)))


def _nearby_clarity(view: View) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return the unread cuts, if there are many, and the mean clarity around each."""
    new = np.flatnonzero(view.unread)
    if len(new) <= 2 * _NEIGHBOURHOOD:
        return new[:0], np.zeros(0)
    centres = view.cuts.centres[new]
    return new, view.clarity[new][KDTree(centres).query(centres, _NEIGHBOURHOOD)[1]].mean(1)


def _has_text(view: View) -> bool:
    return bool((view.clarity > _TEXT - 0.04).sum() >= _LEAST_CUTS)


def _merit(window: View) -> float:
    return float(np.median(window.clarity[window.unread])) if window.unread.any() else 0


def _alike(one: View, other: View) -> bool:
    same = one.brightness is other.brightness and one.degrees == other.degrees
    return same and bool(abs(np.log(one.em / other.em)) < 0.02)
