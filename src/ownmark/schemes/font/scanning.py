"""Search all the text in a picture for recorded pages, whatever its sizes and directions."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ownmark.media.brightness import Plane
from ownmark.schemes.font.coverage import Coverage
from ownmark.schemes.font.informed import Reading, read_places
from ownmark.schemes.font.placing import placements
from ownmark.schemes.font.search import Library
from ownmark.schemes.font.text_blocks import text_blocks
from ownmark.schemes.font.views import View, ViewFinder

# The cutter's sureness is about 0.55 on a photo, 0.65 on text that lies on its side, 0.76 on text
# at 40 dpi, and 0.85 on clear text. Pages are found without fail from 8.5 pixels to the em.
_TEXT, _CLEAR, _SHARP, _LEGIBLE_EM = 0.72, 0.79, 0.83, 8.5
_LEAST_CUTS, _LEAST_TEXT = 8, 40
_MOST_SEARCHES = 32
_LEAST_WORTH = 30  # bits, which is too few to name anyone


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
    for block in text_blocks(brightness, scanner.covered):
        if not block.is_in(scanner.covered):
            if not block.is_in(scanner.text):
                scanner.search_all(block.box)
            unclear |= not (block.legible or block.is_in(scanner.covered))
    characters = len(scanner.text)
    pages = [each for each in scanner.pages if not all(_by_chance(r, characters) for r in each)]
    return Scan(pages, characters, unclear or scanner.missed_text())


def _by_chance(reading: Reading, characters: int) -> bool:
    """Return whether it is only a phrase among other text, and in another typeface than ours."""
    fits_badly = reading.worth < min(0.5 * len(reading.slots), _LEAST_WORTH)
    return fits_badly and reading.characters < 0.2 * characters


class _Scanner:
    def __init__(self, library: Library, brightness: Plane) -> None:
        self.pages: list[list[Reading]] = []
        self.covered = Coverage()  # what was read, or is legible and on no recorded page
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
        tiny = (~self.covered.holds(self._tiny.centres)).sum()
        return bool(tiny >= _LEAST_TEXT or self._searches >= _MOST_SEARCHES)

    def _search(self, windows: Iterable[View]) -> None:
        tried: list[View] = []
        searched: list[View] = []  # as a whole
        for window in windows:
            if any(_alike(window, each) for each in tried):
                continue
            first = not (tried or self._searches > 1)
            tried.append(window)
            hopeless = _merit(window) < max(map(_merit, tried)) - 0.12
            if first or window.whole is window or (not hopeless and self._shows_a_page(window)):
                searched.append(window.whole)
                if self._read(searched[-1]):
                    return
            if len(tried) == 4 and window.whole is not window and max(map(_merit, tried)) > _SHARP:
                break  # Its size is right, and every way up has been tried.
        if not tried or _merit(best := max(tried, key=_merit)) < _TEXT:
            return
        # A few lines of a copy may lie outside the window. Chinese looks much the same inverted.
        for window in sorted(tried, key=_merit, reverse=True):
            if _merit(window) > _merit(best) - 0.005 and not any(
                _alike(window, s) for s in searched
            ):
                searched.append(window.whole)
                if self._read(searched[-1]):
                    return
        view = next(each for each in searched if _alike(best, each))
        text, clear = view.coverage(view.clarity > _TEXT), view.coverage(view.clarity > _CLEAR)
        self.text |= text
        if view.em < _LEGIBLE_EM:
            self._tiny |= text
        else:
            self.covered |= clear

    def _shows_a_page(self, window: View) -> bool:
        return _has_text(window) and any(placements(self._library, window))

    def _read(self, view: View) -> bool:
        """Read its pages, and return whether they are more than a phrase or two of its text."""
        before = len(self.covered)
        for rivals in placements(self._library, view) if _has_text(view) else ():
            if readings := read_places(self._library, view, rivals):
                explained = view.coverage(rivals[0].cuts)
                self.pages.append(readings)
                self.covered, self.text = self.covered | explained, self.text | explained
        if found := len(self.covered) - before > 0.1 * (view.clarity > _TEXT).sum():
            self.text |= view.coverage((view.clarity > _TEXT) & view.unsliced)
        return bool(found)


def _has_text(view: View) -> bool:
    return bool((view.clarity > _TEXT - 0.04).sum() >= _LEAST_CUTS)


def _merit(window: View) -> float:
    return float(np.median(window.clarity[window.unread])) if window.unread.any() else 0


def _alike(one: View, other: View) -> bool:
    same = one.brightness is other.brightness and one.degrees == other.degrees
    return same and bool(abs(np.log(one.em / other.em)) < 0.02)
