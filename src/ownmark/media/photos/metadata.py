"""Keep what a file says about its picture, and drop any other picture that it hides there."""

import io
import re
import warnings

import numpy as np
from PIL import ExifTags, Image

from ownmark.media.images import check_size
from ownmark.media.photos.photo import Array, Metadata

_XMP_PICTURES = re.compile(
    rb"<(\w+:Thumbnails|GImage:Data|GDepth:Data)\b.*?</\1>"
    rb"""|\b(?:GImage:Data|GDepth:Data|\w+Img:image)=(["']).*?\2""",
    re.S,
)


def opened(content: bytes, form: str) -> Image.Image:
    """Its header only, so that a file past the limit is refused before it is decoded."""
    with warnings.catch_warnings(action="ignore"):
        picture = Image.open(io.BytesIO(content), formats=[form.upper()])
    check_size(*picture.size)
    return picture


def array(picture: Image.Image) -> Array:
    return np.asarray(picture).reshape(picture.height, picture.width, -1)


def without_pictures(xmp: bytes) -> bytes:
    return _XMP_PICTURES.sub(b"", xmp)


def drop_preview(details: dict[int, object]) -> None:
    """Some cameras keep a preview among their own notes."""
    notes = details.get(ExifTags.Base.MakerNote)
    if isinstance(notes, bytes) and b"\xff\xd8\xff" in notes:
        del details[ExifTags.Base.MakerNote]


def metadata_of(picture: Image.Image) -> Metadata:
    with warnings.catch_warnings(action="ignore"):
        exif = picture.getexif()
        drop_preview(exif.get_ifd(ExifTags.IFD.Exif))
        rewritten = exif.tobytes() if exif else b""  # which leaves the thumbnail behind
    return Metadata(
        rewritten,
        picture.info.get("icc_profile") or b"",
        without_pictures(picture.info.get("xmp") or b""),
        exif.get(ExifTags.Base.Orientation, 1),
    )
