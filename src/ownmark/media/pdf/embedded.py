"""Find and decode what a PDF holds beside its text. All of this runs in a limited child."""

import hashlib
import io
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from math import prod, sqrt
from typing import Any

import numpy as np
import pikepdf
import pypdfium2
from numpy.typing import NDArray
from PIL import Image

from ownmark.media import contents, forms
from ownmark.media.pdf import opening

_MOST_JOINED = 40_000_000  # pixels of a page that is drawn for the sake of its pictures
_LARGEST_ICON = 127**2  # pixels


@dataclass(frozen=True)
class Placed:
    """A picture where a page draws it."""

    size: tuple[int, int]
    digest: bytes
    box: tuple[float, float, float, float]  # left, bottom, right and top, in points
    page_area: float

    @property
    def area(self) -> float:
        return (self.box[2] - self.box[0]) * (self.box[3] - self.box[1])

    @property
    def dpi(self) -> float:
        return 72 * sqrt(prod(self.size) / max(self.area, 1e-6))


@dataclass(frozen=True)
class Rest:
    """What no page draws as a plain picture."""

    pictures: bytes | None  # a PDF with one on each page: fills, stamps, and those that are unused
    attachments: list[tuple[str, bool]]  # each one's name, and whether it could hold a copy


def placed_on(document: pypdfium2.PdfDocument, number: int) -> list[Placed]:
    with closing(document[number]) as page:
        area = prod(page.get_size())
        return [
            Placed(each.get_px_size(), _digest(each.get_data()), _box(each), area)
            for each in _pictures(page)
        ]


def decode(document: pypdfium2.PdfDocument, number: int, index: int) -> NDArray[np.uint8]:
    """Return one of a page's pictures in grey, at the size at which it is stored."""
    with closing(document[number]) as page:
        picture = next(islice(_pictures(page), index, None))
        with closing(picture.get_bitmap()) as bitmap:
            return np.array(bitmap.to_pil().convert("L"))


def draw_joined(document: pypdfium2.PdfDocument, number: int, dpi: float) -> NDArray[np.uint8]:
    """Return the page in grey, as finely as the pieces of a picture on it are stored."""
    with closing(document[number]) as page:
        scale = min(dpi / 72, sqrt(_MOST_JOINED / max(prod(page.get_size()), 1)))
        with closing(page.render(scale, grayscale=True)) as bitmap:
            return np.array(bitmap.to_numpy()).reshape(bitmap.height, bitmap.width)


def pieces(placed: list[Placed]) -> list[Placed]:
    """Return those that share a whole edge with another. Printer drivers cut pictures up so."""

    def edges(each: Placed) -> set[tuple[int, ...]]:
        left, bottom, right, top = map(round, each.box)
        across = {(0, left, right, y) for y in (bottom, top)}
        return across | {(1, bottom, top, x) for x in (left, right)}

    counts = Counter(edge for each in {e.box: e for e in placed}.values() for edge in edges(each))
    return [each for each in placed if any(counts[edge] > 1 for edge in edges(each))]


def rest_of(content: bytes, name: str, password: str | None, seen: Collection[bytes]) -> Rest:
    """`seen` has the digests of the pictures that the pages draw."""
    with opening.opened(content, name, password) as pdf, pikepdf.new() as album:
        nodes = [e for e in pdf.objects if isinstance(e, pikepdf.Stream | pikepdf.Dictionary)]
        pictures = [each for each in nodes if each.get("/Subtype") == "/Image"]
        masks = {
            mask.objgen
            for each in pictures
            for mask in (each.get("/SMask"), each.get("/Mask"))
            if isinstance(mask, pikepdf.Stream)
        }
        for each in pictures:
            wanted = isinstance(each, pikepdf.Stream) and each.objgen not in masks
            if wanted and _digest(each.read_raw_bytes()) not in seen:
                page = album.add_blank_page(page_size=(9, 9))
                page.Resources = {"/XObject": {"/Picture": album.copy_foreign(each)}}
                page.Contents = album.make_stream(b"/Picture Do")
        attached = list(_attachments(pdf))
        if not len(album.pages):
            return Rest(None, attached)
        album.save(file := io.BytesIO(), stream_decode_level=pikepdf.StreamDecodeLevel.none)
        return Rest(file.getvalue(), attached)


def _attachments(pdf: pikepdf.Pdf) -> Iterator[tuple[str, bool]]:
    notes = (each for page in pdf.pages for each in page.obj.get("/Annots") or ())
    specifications = [
        *(each.obj for each in pdf.attachments.values()),
        *(opening.entry(each, "/FS") for each in notes),
    ]
    for each in specifications:
        files = opening.entry(each, "/EF")
        if isinstance(stream := files.get("/F", files.get("/UF")), pikepdf.Stream):
            yield str(each.get("/UF", each.get("/F", "")))[:200], _could_hold(stream.read_bytes())


def _could_hold(content: bytes) -> bool:
    head = content[: contents.HEAD_BYTES]
    if form := forms.form_of(head):
        with suppress(Exception):  # What cannot be opened here is not known to be an icon.
            picture = Image.open(io.BytesIO(content), formats=[form.upper()])
            return prod(picture.size) > _LARGEST_ICON or getattr(picture, "n_frames", 1) > 1
    rest = io.BytesIO(content[len(head) :])
    known = contents.is_picture_or_pdf(head) or contents.is_zip(head)
    return known or bool(contents.doubt(head, rest, len(content)))


def _pictures(page: pypdfium2.PdfPage) -> Iterator[Any]:
    kinds = [pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]
    yield from page.get_objects(kinds, max_depth=opening.MAX_NESTING + 1)


def _box(picture: Any) -> tuple[float, float, float, float]:
    box, form = picture.get_bounds(), picture.container
    while form is not None:
        box, form = form.get_matrix().on_rect(*box), form.container
    return tuple(box)


def _digest(content: Any) -> bytes:
    return hashlib.sha256(content).digest()
