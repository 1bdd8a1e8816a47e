"""Pages as pictures, drawn by pdfium in a child process that has limits of time and memory."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from math import sqrt
from typing import Any, TypeVar

import numpy as np
import pypdfium2
from numpy.typing import NDArray

from ownmark.errors import DataError, cause
from ownmark.media.limited import calls
from ownmark.media.pdf.limits import limits_for

T = TypeVar("T")

PDFIUM = threading.RLock()
"""In one process it may be called by one thread at a time, whichever the document."""

_MOST_PIXELS = 25_000_000
_REACH = 1700  # points: how far beyond a page's edges its content is looked for


@dataclass(frozen=True)
class Pages:
    _session: calls.Session
    _name: str
    _count: int

    def __len__(self) -> int:
        return self._count

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run `function(pypdfium2.PdfDocument, *arguments)` under the document's limits."""
        try:
            return self._session.call(function, *arguments)
        except pypdfium2.PdfiumError as error:
            raise DataError(f"{self._name} is damaged: {cause(error)}") from error

    def picture(
        self, number: int, dpi: float, uncropped: bool = False
    ) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
        """In grey, and its pixels to a point in x and y. An outsize page gets fewer than asked.

        With `uncropped`, it also shows what the page's boxes hide, which is still in the file.
        """
        pixels, size = self._on_page(_draw_uncropped if uncropped else _draw, number, dpi)
        return pixels, np.array(pixels.shape[::-1]) / size

    def as_shown(self, number: int) -> NDArray[np.float64]:
        """(3, 2): from a row [x, y, 1] of its content, to points from the shown top left corner."""
        (left, bottom, right, top), turn = self._on_page(_box_and_rotation, number)
        rows = {
            0: [[1, 0], [0, -1], [-left, top]],
            90: [[0, 1], [1, 0], [-bottom, -left]],
            180: [[-1, 0], [0, 1], [right, -bottom]],
            270: [[0, -1], [-1, 0], [top, right]],
        }
        return np.array(rows[turn], np.float64)

    def _on_page(self, function: Callable[..., T], number: int, *arguments: Any) -> T:
        try:
            return self._session.call(function, number, *arguments)
        except (pypdfium2.PdfiumError, ValueError) as error:
            raise DataError(
                f"Page {number + 1} of {self._name} is damaged: {cause(error)}"
            ) from error


@contextmanager
def pages_of(content: bytes, name: str, password: str | None = None) -> Iterator[Pages]:
    with calls.holding(name, limits_for(content), _open, content, name, password) as session:
        yield Pages(session, name, session.call(len))


def _open(content: bytes, name: str, password: str | None) -> pypdfium2.PdfDocument:
    try:
        return pypdfium2.PdfDocument(content, password or None)
    except pypdfium2.PdfiumError as error:
        raise DataError(f"{name} is damaged, or is not a PDF: {cause(error)}") from error


def _draw(
    document: pypdfium2.PdfDocument, number: int, dpi: float
) -> tuple[NDArray[np.uint8], tuple[float, float]]:
    with closing(document[number]) as page:
        size = page.get_size()
        scale = min(dpi / 72, sqrt(_MOST_PIXELS / max(size[0] * size[1], 1)))
        with closing(page.render(scale, grayscale=True)) as bitmap:
            return np.array(bitmap.to_numpy()).reshape(bitmap.height, bitmap.width), size


def _draw_uncropped(
    document: pypdfium2.PdfDocument, number: int, dpi: float
) -> tuple[NDArray[np.uint8], tuple[float, float]]:
    with closing(document[number]) as page:
        shown, whole = page.get_bbox(), _content_box(page)
    _set_box(document, number, whole)
    try:
        return _draw(document, number, dpi)
    finally:
        _set_box(document, number, shown)


def _content_box(page: pypdfium2.PdfPage) -> Sequence[float]:
    """Return a box around the page and what it draws, but for a backdrop of boundless size."""
    shown = np.array(page.get_bbox())
    boxes = [shown]
    for each in page.get_objects(max_depth=1):
        box = left, bottom, right, top = each.get_bounds()
        is_path = each.type == pypdfium2.raw.FPDF_PAGEOBJ_PATH
        if right > left and not (is_path and max(right - left, top - bottom) > _REACH):
            boxes.append(box)
    corners = np.reshape(boxes, (-1, 2)).clip(shown[:2] - _REACH, shown[2:] + _REACH)
    return [*corners.min(0).tolist(), *corners.max(0).tolist()]


def _set_box(document: pypdfium2.PdfDocument, number: int, box: Sequence[float]) -> None:
    with closing(document[number]) as page:
        page.set_mediabox(*box)
        page.set_cropbox(*box)


def _box_and_rotation(
    document: pypdfium2.PdfDocument, number: int
) -> tuple[tuple[float, float, float, float], int]:
    with closing(document[number]) as page:
        return page.get_bbox(), page.get_rotation()
