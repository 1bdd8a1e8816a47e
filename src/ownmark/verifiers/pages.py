"""A suspect as the pictures that a document's readers take."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from ownmark import progress
from ownmark.errors import DataError
from ownmark.media import forms
from ownmark.media.brightness import Picture, Plane, reduced, whole
from ownmark.media.pdf import opening, rendering
from ownmark.verifiers.findings import WHOLE

_DPI = 150
_MOST_PIXELS, _ENLARGED_PIXELS = 50_000_000, 20_000_000
_MOST_SHRINKING = 4  # Beyond this, even the lines of ordinary text may not show.
_SHRUNK = "It is so large that it was shrunk to be read, and small text may have been lost."
_LONGEST_LISTED_RUN = 4


@dataclass(frozen=True)
class Pages:
    label: str
    pictures: Iterable[tuple[int, Plane]]  # each with its number, in the order to read them
    count: int
    intact: bool = False  # whether it is an issued file to the byte, and so no mixture
    unit: str = ""  # what each picture is called, such as "page". A lone picture has no name
    enlarged: Callable[[int], Plane | None] | None = None  # draws one again with more pixels
    faults: dict[int, str] = field(default_factory=dict)  # these are added as pictures are drawn
    reduction: float = 1  # of a lone picture

    def part(self, *numbers: int) -> str:
        """Return what a finding calls these pictures: "page 3", or "pages 1 to 6, 8 and 12"."""
        if not self.unit:
            return WHOLE
        names: list[str] = []
        for _, pairs in groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0]):
            run = [str(number + 1) for _, number in pairs]
            names += [f"{run[0]} to {run[-1]}"] if len(run) > _LONGEST_LISTED_RUN else run
        listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
        return f"{self.unit}{'s' * (len(set(numbers)) > 1)} {listed}"


def of_picture(picture: Picture, label: str) -> Pages:
    factor = max(float(np.sqrt(np.prod(picture.size, dtype=float) / _MOST_PIXELS)), 1)
    brightness = picture.brightness(whole(picture), reduced(picture.size, factor))
    faults = {0: _SHRUNK} if factor > _MOST_SHRINKING else {}
    return Pages(label, [(0, brightness)], 1, faults=faults, reduction=factor)


@contextmanager
def of_pdf(
    content: bytes,
    label: str,
    password: str | None,
    intact: bool = False,
    only: Iterable[int] | None = None,
) -> Iterator[Pages]:
    """It is drawn, so that a re-printed or scanned PDF is read like one of ours."""
    if forms.is_plain_text(content, label):
        raise DataError(f"{label} is plain text, which has no fonts and so no mark.")
    password = opening.checked(content, label, password)
    with rendering.pages_of(content, label, password) as pages:
        # By their reversed binary digits, so that any first few are spread over the whole.
        numbers = range(len(pages)) if only is None else only
        drawer = _Drawer(pages)
        drawn = drawer.pictures(sorted(numbers, key=lambda number: f"{number:016b}"[::-1]))
        yield Pages(label, drawn, len(pages), intact, "page", drawer.enlarged, drawer.faults)


class _Drawer:
    def __init__(self, pages: rendering.Pages) -> None:
        self.faults: dict[int, str] = {}
        self._pages = pages
        self._pixels: dict[int, int] = {}

    def pictures(self, numbers: list[int]) -> Iterator[tuple[int, Plane]]:
        for number in progress.track(numbers, "Reading pages"):
            try:
                picture, scale = self._pages.picture(number, _DPI, uncropped=True)
            except DataError as error:
                self._pages.call(len)  # This raises it again if the whole file is past a limit.
                self.faults[number] = str(error)
                continue
            if 72 * scale.min() * _MOST_SHRINKING < _DPI:
                self.faults[number] = _SHRUNK
            self._pixels[number] = picture.size
            yield number, picture.astype(np.float32)

    def enlarged(self, number: int) -> Plane | None:
        factor = float(np.sqrt(_ENLARGED_PIXELS / self._pixels[number]))
        if factor < 1.3:
            return None
        return self._pages.picture(number, factor * _DPI, uncropped=True)[0].astype(np.float32)
