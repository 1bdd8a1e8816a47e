"""Pages as pictures, drawn by pdfium."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from math import sqrt

import numpy as np
import pypdfium2
from numpy.typing import NDArray

from ownmark.errors import DataError, cause

PDFIUM = threading.RLock()
"""It may be called by one thread at a time, whichever the document."""

_MOST_PIXELS = 25_000_000


@dataclass(frozen=True)
class Pages:
    _document: pypdfium2.PdfDocument
    _name: str

    def __len__(self) -> int:
        with PDFIUM:
            return len(self._document)

    def picture(self, number: int, dpi: float) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
        """In grey, and its pixels to a point in x and y. An outsize page gets fewer than asked."""
        with self._page(number) as page:
            size = page.get_size()
            scale = min(dpi / 72, sqrt(_MOST_PIXELS / max(size[0] * size[1], 1)))
            with closing(page.render(scale, grayscale=True)) as bitmap:
                pixels = np.array(bitmap.to_numpy()).reshape(bitmap.height, bitmap.width)
        return pixels, np.array(pixels.shape[::-1]) / size

    def as_shown(self, number: int) -> NDArray[np.float64]:
        """(3, 2): from a row [x, y, 1] of its content, to points from the shown top left corner."""
        with self._page(number) as page:
            (left, bottom, right, top), turn = page.get_bbox(), page.get_rotation()
        rows = {
            0: [[1, 0], [0, -1], [-left, top]],
            90: [[0, 1], [1, 0], [-bottom, -left]],
            180: [[-1, 0], [0, 1], [right, -bottom]],
            270: [[0, -1], [-1, 0], [top, right]],
        }
        return np.array(rows[turn], np.float64)

    @contextmanager
    def _page(self, number: int) -> Iterator[pypdfium2.PdfPage]:
        try:
            with PDFIUM, closing(self._document[number]) as page:
                yield page
        except (pypdfium2.PdfiumError, ValueError) as error:
            raise DataError(
                f"Page {number + 1} of {self._name} is damaged: {cause(error)}"
            ) from error


@contextmanager
def pages_of(content: bytes, name: str, password: str | None = None) -> Iterator[Pages]:
    try:
        with PDFIUM:
            document = pypdfium2.PdfDocument(content, password or None)
    except pypdfium2.PdfiumError as error:
        raise DataError(f"{name} is damaged, or is not a PDF: {cause(error)}") from error
    try:
        yield Pages(document, name)
    finally:
        with PDFIUM:
            document.close()
