"""A suspect as the pictures that a document's readers take."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ownmark import progress
from ownmark.errors import DataError
from ownmark.media import forms
from ownmark.media.brightness import Picture, Plane, reduced, whole
from ownmark.media.pdf import opening
from ownmark.media.pdf.rendering import pages_of
from ownmark.verifiers.findings import WHOLE

_DPI = 150
_MOST_PIXELS = 50_000_000


@dataclass(frozen=True)
class Pages:
    label: str
    pictures: Iterable[tuple[int, Plane]]  # each with its number, in the order to read them
    count: int
    intact: bool = False  # whether it is an issued file to the byte, and so no mixture
    thorough: int = 8  # the pages that are tried at every turn and size
    unit: str = ""  # "page" or "frame". A lone picture has none

    def part(self, number: int) -> str:
        """Return what a finding calls the picture of this number."""
        return f"{self.unit} {number + 1}" if self.unit else WHOLE


def of_picture(picture: Picture, label: str) -> Pages:
    return Pages(label, [(0, _brightness(picture))], 1)


def of_pictures(
    numbered: Iterable[tuple[int, Picture]], count: int, label: str, unit: str
) -> Pages:
    """Take the pages or frames of one file. Each is decoded only when its turn comes."""
    return Pages(label, ((n, _brightness(each)) for n, each in numbered), count, unit=unit)


def _brightness(picture: Picture) -> Plane:
    factor = max(np.sqrt(np.prod(picture.size, dtype=float) / _MOST_PIXELS), 1)
    return picture.brightness(whole(picture), reduced(picture.size, factor))


@contextmanager
def of_pdf(
    content: bytes, label: str, password: str | None, intact: bool = False
) -> Iterator[Pages]:
    """It is drawn, so that a re-printed or scanned PDF is read like one of ours."""
    if forms.is_plain_text(content, label):
        raise DataError(f"{label} is plain text, which has no fonts and so no mark.")
    password = opening.password_needed(content, label, password)
    with opening.opened(content, label, password) as pdf:
        opening.check_limits(pdf, label)
    with pages_of(content, label, password) as pages:
        # By their reversed binary digits, so that any first few are spread over the whole.
        order = sorted(range(len(pages)), key=lambda number: f"{number:016b}"[::-1])
        drawn = (
            (n, pages.picture(n, _DPI)[0].astype(np.float32))
            for n in progress.track(order, "Reading pages")
        )
        yield Pages(label, drawn, len(pages), intact, unit="page")
