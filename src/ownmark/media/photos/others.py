"""WebP, and the formats that are only read."""

import io
from functools import partial

import numpy as np
from PIL import Image

from ownmark.media.images import check_size
from ownmark.media.photos.metadata import Cleaner, array, metadata_of, opened
from ownmark.media.photos.photo import Array, Metadata, Photo

WEBP_QUALITY = 92
_WEBP_CHUNKS = (b"VP8 ", b"VP8L", b"VP8X", b"ALPH", b"ICCP", b"EXIF", b"XMP ")


def read(content: bytes, form: str, cleaner: Cleaner | None) -> Photo:
    picture = opened(content, form)
    metadata = metadata_of(picture, cleaner)
    animated = form != "JPEG" and getattr(picture, "n_frames", 1) > 1
    mode = "RGBA" if picture.has_transparency_data else "L" if picture.mode == "L" else "RGB"
    lossless = b"VP8 " not in _webp_chunks(content) if form == "WebP" else None
    if cleaner and form == "WebP":
        unknown = (each for each in _webp_chunks(content) if each not in _WEBP_CHUNKS)
        cleaner.dropped += [f"its chunk {each.decode('latin-1')!r}" for each in unknown]
    return Photo(
        array(picture.convert(mode)),
        metadata,
        None if lossless is None else partial(write_webp, metadata=metadata, lossless=lossless),
        unmarkable="it is animated. Save one frame" if animated else None,
    )


def read_heic(content: bytes, cleaner: Cleaner | None) -> Photo:
    import pi_heif

    file = pi_heif.open_heif(io.BytesIO(content), convert_hdr_to_8bit=False)
    check_size(*file.size)
    described = Image.new("1", (1, 1))
    described.info = dict(file.info)
    pi_heif.set_orientation(described.info)  # the decoder has turned the pixels already
    pixels = np.array(file).reshape(file.size[1], file.size[0], -1)
    return Photo(pixels, metadata_of(described, cleaner))


def write_webp(pixels: Array, metadata: Metadata, lossless: bool = False) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels.squeeze()).save(
        file,
        "WEBP",
        lossless=lossless,
        quality=25 if lossless else WEBP_QUALITY,  # where lossless, this is effort
        method=2,
        exact=True,
        exif=metadata.exif,
        icc_profile=metadata.icc,
        xmp=metadata.xmp,
    )
    return file.getvalue()


def _webp_chunks(content: bytes) -> list[bytes]:
    kinds, place = [], 12
    while place < len(content):
        kinds.append(content[place : place + 4])
        length = int.from_bytes(content[place + 4 : place + 8], "little")
        place += 8 + length + length % 2
    return kinds
