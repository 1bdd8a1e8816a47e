"""Photos, in and out, with all that makes them display as they did."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ownmark.errors import DataError, OutputError, OwnmarkError, cause
from ownmark.media import previews
from ownmark.media.forms import SUFFIXES, form_of
from ownmark.media.photos import jpeg, others, png
from ownmark.media.photos.metadata import Cleaner
from ownmark.media.photos.photo import Array, Metadata, Photo


def for_reading(content: bytes, name: str) -> Photo:
    with _decoding(name):
        form = _form(content, name)
        return jpeg.read_luma(content) if form == "JPEG" else _read(content, form)


def for_marking(content: bytes, name: str, saved_as: str) -> Photo:
    """Its `encode` writes the format `saved_as`."""
    with _decoding(name):
        form = _form(content, name)
        converted, cleaner = form != saved_as, Cleaner()
        read = others.read if converted and form == "JPEG" else _read
        photo = read(content, form, cleaner)
    if photo.unmarkable:
        raise DataError(f"{name} cannot be marked: {photo.unmarkable}.")
    photo = replace(photo, notes=previews.note(cleaner.dropped))
    if not converted:
        return photo
    if "DICOM" in (form, saved_as) or photo.cmyk or photo.negative:
        raise OutputError(f"{name} cannot become {saved_as}. End --out in {SUFFIXES[form][0]}.")
    if saved_as == "JPEG" and photo.pixels.shape[2] > photo.colours:
        raise OutputError(f"{name} has transparency, and JPEG has none. End --out in .png.")
    if saved_as in ("JPEG", "WebP") and photo.pixels.dtype != np.uint8:
        photo = replace(photo, pixels=np.rint(photo.pixels / np.float32(257)).astype(np.uint8))
    write, metadata = _writer(saved_as), photo.metadata
    note = f"As {saved_as}, it keeps only the {form}'s main picture, EXIF, XMP and colour profile."
    photo = replace(photo, quantisation=None, notes=(*photo.notes, note))
    return replace(photo, encode=lambda pixels: write(pixels, metadata))


def _form(content: bytes, name: str) -> str:
    if form := form_of(content):
        return form
    raise DataError(f"{name} is corrupt, or is not an image.")


def _read(content: bytes, form: str, cleaner: Cleaner | None = None) -> Photo:
    if form == "DICOM":
        from ownmark.media.photos import dicom

        return dicom.read(content, cleaner)
    if form == "TIFF":
        from ownmark.media.photos import tiff

        return tiff.read(content, cleaner)
    readers = {"JPEG": jpeg.read, "PNG": png.read, "HEIC": others.read_heic}
    if form in readers:
        return readers[form](content, cleaner)
    return others.read(content, form, cleaner)


def _writer(form: str) -> Callable[[Array, Metadata], bytes]:
    from ownmark.media.photos import tiff

    writers: dict[str, Callable[[Array, Metadata], bytes]]
    writers = {"JPEG": jpeg.write, "PNG": png.write, "WebP": others.write_webp, "TIFF": tiff.write}
    return writers[form]


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except OwnmarkError:
        raise
    except Exception as error:  # decoders raise every kind of exception on damaged input
        raise DataError(f"{name} is corrupt, or cannot be read: {cause(error)}") from error
