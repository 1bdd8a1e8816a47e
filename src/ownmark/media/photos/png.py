"""PNG of any depth. Pillow holds only 8 bits of colour, so libpng has the pixels."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress

import imagecodecs
from PIL import Image

from ownmark.media.photos.metadata import Cleaner, metadata_of, opened
from ownmark.media.photos.photo import Array, Metadata, Photo

_KEPT = (b"sRGB", b"gAMA", b"cHRM", b"cICP", b"mDCV", b"cLLI", b"pHYs", b"tIME")
_TEXT = (b"tEXt", b"zTXt", b"iTXt")
_REWRITTEN = (b"IHDR", b"PLTE", b"tRNS", b"iCCP", b"eXIf", b"bKGD", b"sBIT", b"hIST")
_MOST_TEXT = 64 << 20
_XMP = b"XML:com.adobe.xmp"
_HEADER_END = 33


def read(content: bytes, cleaner: Cleaner | None) -> Photo:
    picture = opened(content, "PNG")
    pixels = imagecodecs.png_decode(content)
    chunks = list(_chunks(content))
    # Pillow would decode everything again to look for metadata past the pixels.
    described = Image.new("1", (1, 1))
    described.info = dict(picture.info)
    if exif := dict(chunks).get(b"eXIf"):
        described.info["exif"] = exif
    kept = []
    if cleaner:
        kept = list(_kept(chunks, cleaner))
        packets = (_text(k, body) for k, body in chunks if k in _TEXT and body.startswith(_XMP))
        described.info["xmp"] = next(packets, b"")
    metadata = metadata_of(described, cleaner)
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


def _kept(chunks: list[tuple[bytes, bytes]], cleaner: Cleaner) -> Iterator[tuple[bytes, bytes]]:
    """The chunks that a copy has as they are."""
    for kind, body in chunks:
        if kind in _TEXT:
            what = "its text " + repr(body.partition(b"\0")[0].decode("latin-1"))
            if body.startswith(b"Raw profile"):
                cleaner.dropped.append(what)
            elif not body.startswith(_XMP) and cleaner.keeps(what, _text(kind, body)):
                yield kind, body
        elif kind in _KEPT:
            yield kind, body
        elif kind not in _REWRITTEN:
            cleaner.dropped.append(f"its chunk {kind.decode('latin-1')!r}")


def _text(kind: bytes, body: bytes) -> bytes:
    text = body.partition(b"\0")[2]
    packed = kind == b"zTXt" or (kind == b"iTXt" and text.startswith(b"\1"))
    text = text[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else text[packed:]
    with suppress(zlib.error):  # Viewers pass over a damaged text.
        return zlib.decompressobj().decompress(text, _MOST_TEXT) if packed else text
    return text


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
