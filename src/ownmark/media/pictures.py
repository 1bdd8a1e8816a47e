"""Open any image, as a photo in memory or as a scene on disk."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from ownmark.errors import DataError, cause
from ownmark.media import decoding, photos, sidecars
from ownmark.media.brightness import Picture
from ownmark.media.forms import form_of_file
from ownmark.media.images import MAX_PIXELS

MAX_PHOTO_BYTES = 2 << 30

_BOUNDED_BY_HEADER = ("JPEG", "PNG", "WebP")
_GEOGRAPHIC_TAGS = (33550, 33922, 34264, 34735, 42112, 42113, 50844)


def form_of(path: Path, name: str) -> str:
    try:
        form = form_of_file(path)
    except FileNotFoundError as error:
        raise DataError(f"{name} does not exist.") from error
    except OSError as error:
        raise DataError(f"{name} cannot be read: {error.strerror}.") from error
    if form is None:
        raise DataError(f"{name} is corrupt, or is not an image.")
    return form


def is_scene(path: Path, name: str) -> bool:
    """A raster that is georeferenced, or that no photo could be."""
    form = form_of(path, name)
    if form != "TIFF":
        return form == "JPEG 2000"
    import tifffile

    try:
        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            geographic = any(tag in page.tags for tag in _GEOGRAPHIC_TAGS)
            measured = page.sampleformat != 1 or page.bitspersample not in (1, 2, 4, 8, 16)
            extra = page.extrasamples not in ((), (1,), (2,))
            huge = page.imagewidth * page.imagelength > MAX_PIXELS
    except Exception as error:  # decoders raise every kind of exception on damaged input
        raise DataError(f"{name} is corrupt, or cannot be read: {cause(error)}") from error
    beside = any(map(sidecars.places_it, sidecars.of(str(path), os.path.isfile)))
    return geographic or measured or extra or huge or beside


def content_of(path: Path, name: str) -> bytes:
    if path.stat().st_size > MAX_PHOTO_BYTES:
        raise DataError(f"{name} is past the limit of {MAX_PHOTO_BYTES >> 30} GiB for a photo.")
    return path.read_bytes()


def for_reading(path: Path, name: str) -> AbstractContextManager[Picture]:
    """Safe for a stranger's file, which is decoded under limits of time and memory."""
    form_of(path, name)
    return decoding.limited(_decoded, path, name)


def check_decoding(path: Path, name: str) -> None:
    """Marking decodes in its own process. Try first any format whose header does not bound that."""
    if form_of(path, name) not in _BOUNDED_BY_HEADER:
        with for_reading(path, name):
            pass


@contextmanager
def _decoded(path: Path, name: str) -> Iterator[Picture]:
    if is_scene(path, name):
        from ownmark.media.scenes.reading import open_scene

        with open_scene(path, name, form_of(path, name), trusted=False) as scene:
            yield scene
    else:
        yield photos.for_reading(content_of(path, name), name).grey
