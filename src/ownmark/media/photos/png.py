"""PNG of any depth. Pillow holds only 8 bits of colour, so libpng has the pixels."""

import struct
import zlib
from collections.abc import Iterator

import imagecodecs
from PIL import Image

from ownmark.media.photos.metadata import metadata_of, opened
from ownmark.media.photos.photo import Array, Metadata, Photo

_KEPT = (b"sRGB", b"gAMA", b"cHRM", b"cICP", b"mDCV", b"cLLI", b"pHYs", b"tIME")
_TEXT = (b"tEXt", b"zTXt", b"iTXt")
_XMP = b"XML:com.adobe.xmp"
_HEADER_END = 33


def read(content: bytes) -> Photo:
    picture = opened(content, "PNG")
    pixels = imagecodecs.png_decode(content)
    chunks = list(_chunks(content))
    # Pillow would decode everything again to look for metadata past the pixels.
    described = Image.new("1", (1, 1))
    described.info = dict(picture.info)
    if exif := dict(chunks).get(b"eXIf"):
        described.info["exif"] = exif
    metadata = metadata_of(described)
    kept = [
        (kind, body)
        for kind, body in chunks
        if kind in _KEPT or (kind in _TEXT and not body.startswith((_XMP, b"Raw profile")))
    ]
    unmarkable = None
    if getattr(picture, "n_frames", 1) > 1:
        unmarkable = "it is animated. Save one frame"
    elif content[24] < 8 and picture.mode != "P":
        unmarkable = f"it has only {2 ** content[24]} levels of grey. Save it with 8 bits"
    return Photo(
        pixels.reshape(*pixels.shape[:2], -1),
        metadata,
        lambda changed: write(changed, metadata, kept),
        unmarkable=unmarkable,
    )


def write(
    pixels: Array, metadata: Metadata, kept: list[tuple[bytes, bytes]] | None = None
) -> bytes:
    chunks = list(kept or ())
    if metadata.icc:
        chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.icc)))
    if metadata.exif:
        chunks.append((b"eXIf", metadata.exif.removeprefix(b"Exif\0\0")))
    if metadata.xmp:
        chunks.append((b"iTXt", _XMP + bytes(5) + metadata.xmp))
    extra = b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in chunks
    )
    # Marked pixels have few long repeats, and searching for them takes most of the time.
    plain = bytes(imagecodecs.png_encode(pixels, strategy=zlib.Z_RLE, filter=128))
    return plain[:_HEADER_END] + extra + plain[_HEADER_END:]


def _chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    place = 8
    while place + 12 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, place)
        if kind == b"IEND":
            return
        if kind != b"IDAT":
            yield kind, content[place + 8 : place + 8 + length]
        place += length + 12
    raise ValueError("it is truncated")
