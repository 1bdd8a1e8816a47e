"""Every picture in a file: its pages or frames, or the pictures inside a PDF."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from ownmark.errors import DataError, cause
from ownmark.media import WHOLE, pictures
from ownmark.media.brightness import Grey, Picture, Size
from ownmark.media.images import check_size
from ownmark.media.photos.frames import later_frames

if TYPE_CHECKING:
    from ownmark.media.pdf.embedded import Placed
    from ownmark.media.pdf.rendering import Pages

MIN_SIDE = 128
"""No smaller picture is ever marked."""

MIN_READ_SIDE = 48
"""No narrower picture is searched."""

MAX_PICTURES, MAX_PIXELS = 2000, 4_000_000_000
"""What is read of one file, after its first picture."""

_FEW_BANDS = 3
_LEGIBLE_DPI, _MOST_OF_A_PAGE = 200, 0.5
_TOO_SMALL = "It is too small to have been marked."
_PREVIEW = "It is a reduced version or a mask of another page."
_PAST_LIMIT = f"It was not read: the limit is {MAX_PICTURES:,} pictures and {MAX_PIXELS:,} pixels."
_NO_CARRIER = "It holds no PDF, and no picture but an icon."
_ATTACHED = "It was not read. Save the attachment as a file, and verify that."


@dataclass(frozen=True)
class Part:
    name: str
    size: Size = (0, 0)
    decode: Callable[[], Picture] | None = None  # It is None for a part that is not read.
    embedded: bool = False  # It lies inside other content, where small pictures are usual.
    on_page: bool = False  # A page shows it clearly, so any text in it is read with that page.
    band: bool = False  # It was also read together with its scene's other bands.
    skipped: str | None = None  # why no mark can be in it
    doubt: str | None = None  # why it cannot be read, though a mark could be in it

    def picture(self) -> Picture:
        assert self.decode
        try:
            return self.decode()
        except Exception as error:  # decoders raise every kind of exception on damaged input
            raise DataError(f"It cannot be read: {cause(error)}") from error


def lone(picture: Picture, name: str = WHOLE) -> Part:
    return Part(name, picture.size, lambda: picture)


def bands_of(picture: Picture) -> list[Picture]:
    """Return each band of a scene that has so many that their mean could drown one's mark."""
    bands: list[Picture] = getattr(picture, "band_pictures", [])
    return bands if len(bands) > _FEW_BANDS else []


@contextmanager
def of_image(path: Path, label: str) -> Iterator[list[Part]]:
    """The first picture must be readable. Any later one may fail alone."""
    with pictures.for_reading(path, label) as first, ExitStack() as stack:
        form = pictures.form_of(path, label)
        unit = {"TIFF": "page", "HEIC": "picture", "JPEG": "picture"}.get(form, "frame")
        try:
            frames = stack.enter_context(later_frames(path, label, form, MAX_PICTURES + 1))
        except Exception as error:  # decoders raise every kind of exception on damaged input
            damage = f"It cannot be read: {cause(error)}"
            yield [lone(first, f"{unit} 1"), Part(f"any further {unit}", doubt=damage)]
            return
        later = [
            Part(f"{unit} {number}", each.size, each.decode, embedded=unit == "picture")
            for number, each in enumerate((each for each in frames if not each.preview), 2)
        ]
        name = f"{unit} 1" if later else WHOLE
        later += [
            replace(lone(each, f"band {number}"), embedded=True, on_page=True, band=True)
            for number, each in enumerate(bands_of(first), 1)
        ]
        parts = [lone(first, name), *_within_limits(later)]
        if len(frames) > max(MAX_PICTURES, len(later)):
            parts.append(Part(f"any further {unit}", doubt=_PAST_LIMIT))
        previews = any(each.preview for each in frames)
        yield [*parts, Part("previews", skipped=_PREVIEW)] if previews else parts


@contextmanager
def of_pdf(content: bytes, label: str, password: str | None) -> Iterator[list[Part]]:
    """Its pictures and attachments, but not its pages. A repeated picture is listed once."""
    from ownmark.media.limited import calls
    from ownmark.media.pdf import embedded, opening
    from ownmark.media.pdf.limits import limits_for
    from ownmark.media.pdf.rendering import pages_of

    seen: set[bytes] = set()
    password = opening.checked(content, label, password)
    with pages_of(content, label, password) as pages, ExitStack() as stack:
        parts = [each for number in range(len(pages)) for each in _on_page(pages, number, seen)]
        limits = limits_for(content)
        rest = calls.call(label, limits, embedded.rest_of, content, label, password, seen)
        if rest.pictures:
            album = stack.enter_context(pages_of(rest.pictures, label))
            unplaced = (each for n in range(len(album)) for each in _on_page(album, n, seen))
            for number, each in enumerate(unplaced, 1):
                parts.append(replace(each, name=f"embedded picture {number}", on_page=False))
        for name, carrier in rest.attachments:
            why: dict[str, Any] = {"doubt": _ATTACHED} if carrier else {"skipped": _NO_CARRIER}
            parts.append(Part(f"attachment {name}", **why))
        yield _within_limits(parts)


def _on_page(pages: "Pages", number: int, seen: set[bytes]) -> Iterator[Part]:
    from ownmark.media.pdf import embedded

    def decode(index: int) -> Grey:
        check_size(*placed[index].size)
        return Grey(pages.call(embedded.decode, number, index))

    page, small = f"page {number + 1}", []
    try:
        placed = pages.call(embedded.placed_on, number)
    except DataError as error:
        pages.call(len)  # This raises it again if the whole file is past a limit.
        yield Part(f"{page}, pictures", doubt=str(error))
        return
    pieces = embedded.pieces(placed)
    joined = set(pieces) if sum(prod(each.size) for each in pieces) >= MIN_SIDE**2 else set()
    for index, each in enumerate(placed):
        if each.digest in seen:
            continue
        seen.add(each.digest)
        name = f"{page}, picture {index + 1}"
        if prod(each.size) >= MIN_SIDE**2 and min(each.size) >= MIN_READ_SIDE:
            yield Part(name, each.size, partial(decode, index), True, _shown_clearly(each))
        elif each not in joined:
            small.append(name)
    if joined:
        dpi = median(each.dpi for each in pieces)
        side = round(min((pieces[0].page_area ** 0.5) * dpi / 72, 6000))
        yield Part(
            f"{page}, joined pictures",
            (side, side),
            lambda: Grey(pages.call(embedded.draw_joined, number, dpi)),
            embedded=True,
            on_page=True,
        )
    if small:
        name = small[0] if len(small) == 1 else f"{page}, {len(small):,} small pictures"
        yield Part(name, skipped=_TOO_SMALL)


def _shown_clearly(placed: "Placed") -> bool:
    return placed.dpi <= _LEGIBLE_DPI or placed.area >= _MOST_OF_A_PAGE * placed.page_area


def _within_limits(parts: list[Part]) -> list[Part]:
    count = pixels = 0
    for number, part in enumerate(parts):
        if part.decode:
            count, pixels = count + 1, pixels + prod(part.size)
        if count > MAX_PICTURES or pixels > MAX_PIXELS:
            return [*parts[:number], Part(f"{part.name} and all after it", doubt=_PAST_LIMIT)]
    return parts
