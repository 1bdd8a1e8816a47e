"""The pages or frames of a picture's file that come after its first."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ownmark.media.brightness import Grey, Size
from ownmark.media.decoding import limits_for
from ownmark.media.images import check_size
from ownmark.media.limited import calls
from ownmark.media.photos.metadata import opened
from ownmark.media.photos.photo import Array, Metadata, Photo

MAX_PAGE_BYTES = 1 << 30

_ANIMATED = ("GIF", "PNG", "WebP", "AVIF", "JPEG")


@dataclass(frozen=True)
class Frame:
    size: Size
    decode: Callable[[], Grey]
    preview: bool = False  # It is the first page's reduced version, or a mask.


@contextmanager
def later_frames(path: Path, name: str, form: str, most: int) -> Iterator[list[Frame]]:
    """List at most so many. None is decoded until it is asked for, which is quickest in order.

    The file is open only in a child process, which has limits of time and memory.
    """
    with calls.holding(name, limits_for(path), _opened, path.absolute(), form, most) as frames:
        yield [
            Frame(size, partial(frames.call, _decoded, number), preview)
            for number, (size, preview) in enumerate(frames.call(_described))
        ]


def _described(frames: list[Frame]) -> list[tuple[Size, bool]]:
    return [(each.size, each.preview) for each in frames]


def _decoded(frames: list[Frame], number: int) -> Grey:
    return frames[number].decode()


@contextmanager
def _opened(path: Path, form: str, most: int) -> Iterator[list[Frame]]:
    if form == "TIFF":
        import tifffile

        with tifffile.TiffFile(path) as file:
            yield list(islice(_tiff_pages(file), 1, most + 1))
    elif form == "DICOM":
        yield list(islice(_dicom_frames(path), most))
    elif form == "HEIC":
        yield list(islice(_heic_pictures(path), most))
    elif form in _ANIMATED:
        picture = opened(path.read_bytes(), form)
        numbers = range(1, min(getattr(picture, "n_frames", 1), most + 1))
        yield [Frame(picture.size, partial(_animation_frame, picture, n)) for n in numbers]
    else:
        yield []


def _animation_frame(picture: Image.Image, number: int) -> Grey:
    picture.seek(number)
    check_size(*picture.size)
    deep = picture.mode.startswith(("I", "F"))
    return Grey.of(np.asarray(picture if deep else picture.convert("RGBA")))


def _tiff_pages(file: Any) -> Iterator[Frame]:
    first = file.pages.first
    for each in file.pages:
        page = each.aspage()
        for own in (page, *(inner.aspage() for inner in page.pages or ())):
            size = own.imagewidth, own.imagelength
            scale = size[0] / max(first.imagewidth, 1)
            alike = scale < 1 and abs(size[1] - scale * first.imagelength) < 2
            yield Frame(size, partial(_tiff_page, own), own.is_mask or (own.is_reduced and alike))


def _tiff_page(page: Any) -> Grey:
    from tifffile import PHOTOMETRIC

    check_size(page.imagewidth, page.imagelength)
    if page.nbytes > MAX_PAGE_BYTES:
        raise ValueError(f"it is past the limit of {MAX_PAGE_BYTES >> 30} GiB for a page")
    pixels = np.moveaxis(page.asarray(squeeze=False)[:, 0], 0, 2)
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    if page.photometric == PHOTOMETRIC.PALETTE:
        pixels = (page.colormap.T >> 8).astype(np.uint8)[pixels[..., 0].astype(np.intp)]
    elif page.bitspersample < 8:
        pixels = pixels.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
    elif page.photometric == PHOTOMETRIC.MINISBLACK and page.extrasamples not in ((), (1,), (2,)):
        pixels = pixels.mean(2, np.float32, keepdims=True)  # These are the bands of a scene.
    return Photo(
        pixels,
        Metadata(orientation=int(page.tags.valueof(274, 1))),
        cmyk=page.photometric == PHOTOMETRIC.SEPARATED,
        negative=page.photometric == PHOTOMETRIC.MINISWHITE,
    ).grey


def _dicom_frames(path: Path) -> Iterator[Frame]:
    import pydicom
    from pydicom.pixels.processing import apply_color_lut
    from pydicom.pixels.utils import pixel_array

    scan = pydicom.dcmread(path, defer_size="1 MB")

    def decode(number: int) -> Grey:
        pixels, kind = pixel_array(scan, index=number), scan.PhotometricInterpretation
        pixels = apply_color_lut(pixels, scan) if kind == "PALETTE COLOR" else pixels
        return Photo(
            pixels.reshape(scan.Rows, scan.Columns, -1),
            negative=kind == "MONOCHROME1",
            padding=scan.get("PixelPaddingValue"),
        ).grey

    for number in range(1, int(scan.get("NumberOfFrames") or 1)):
        yield Frame((scan.Columns, scan.Rows), partial(decode, number))


def _heic_pictures(path: Path) -> Iterator[Frame]:
    import pi_heif

    def decode(picture: Any) -> Grey:
        check_size(*picture.size)
        pixels: Array = np.array(picture)
        return Grey.of(pixels)

    file = pi_heif.open_heif(io.BytesIO(path.read_bytes()), convert_hdr_to_8bit=False)
    for number, picture in enumerate(file):
        if number != file.primary_index:
            yield Frame(picture.size, partial(decode, picture))
