"""JPEG. A copy has the source's tables, so its quality and roughly its size."""

import io
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, JpegImagePlugin

from ownmark.media.photos.metadata import Cleaner, array, metadata_of, opened
from ownmark.media.photos.photo import Array, Metadata, Photo

QUALITY = 95  # of a copy whose source was no JPEG
_IPTC = 0x0404
_SCAN, _END = b"\xff\xda", b"\xff\xd9"
_WRITTEN = (b"JFIF", b"Exif", b"http://ns.adobe.com/xap/", b"ICC_PROFILE", b"Photoshop", b"Adobe")
_SEGMENTS = {
    b"JFXX": "its JFIF thumbnail",
    b"http://ns.adobe.com/xmp/extension/": "its extended XMP",
    b"MPF": "its further frames, such as previews and gain maps",
    b"JP": "its Content Credentials",
}


def read(content: bytes, cleaner: Cleaner | None) -> Photo:
    """Of a colour picture, the pixels are its luma. Its chroma passes through unconverted."""
    picture: Any = opened(content, "JPEG")
    cleaner = cleaner or Cleaner()
    metadata = metadata_of(picture, cleaner)
    cleaner.dropped += _unwritten(picture, content)
    if not cleaner.keeps("its comment", picture.info.get("comment")):
        del picture.info["comment"]
    options = {key: picture.info[key] for key in ("dpi", "comment") if key in picture.info}
    options.update(
        qtables=picture.quantization,
        subsampling=JpegImagePlugin.get_sampling(picture),
        progressive="progressive" in picture.info,
        extra=_captions(cleaner.iptc(picture.info.get("photoshop", {}).get(_IPTC, b""))),
    )
    steps = np.reshape(picture.quantization[picture.layer[0][3]], (8, 8))
    if picture.mode == "RGB" and picture.info.get("adobe_transform") != 0:
        picture.draft("YCbCr", None)
    luma, *chroma = picture.split() if picture.mode == "YCbCr" else [picture]

    def encode(pixels: Array) -> bytes:
        changed = Image.frombuffer(luma.mode, luma.size, pixels, "raw", luma.mode, 0, 1)
        return _saved(
            Image.merge("YCbCr", [changed, *chroma]) if chroma else changed, metadata, options
        )

    return Photo(array(luma), metadata, encode, picture.mode == "CMYK", quantisation=steps)


def read_luma(content: bytes) -> Photo:
    """Quicker, where nothing will be written."""
    picture = opened(content, "JPEG")
    orientation = picture.getexif().get(0x0112, 1)
    picture.draft("L", None)
    return Photo(array(picture), Metadata(orientation=orientation), cmyk=picture.mode == "CMYK")


def write(pixels: Array, metadata: Metadata) -> bytes:
    return _saved(Image.fromarray(pixels.squeeze()), metadata, {"quality": QUALITY})


def _saved(picture: Image.Image, metadata: Metadata, options: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    kept = {"exif": metadata.exif, "icc_profile": metadata.icc, "xmp": metadata.xmp}
    picture.save(file, "JPEG", optimize=True, **kept, **options)
    return file.getvalue()


def _unwritten(picture: Any, content: bytes) -> Iterator[str]:
    """Name each part of the file that `_saved` does not write."""
    for marker, body in picture.applist:
        if body.startswith(b"JFIF\0") and any(body[12:14]):
            yield "its JFIF thumbnail"
        elif marker != "COM" and not body.startswith(_WRITTEN):
            names = (name for start, name in _SEGMENTS.items() if body.startswith(start))
            yield next(names, f"its {marker} segment")
    if picture.info.get("photoshop", {}).keys() - {_IPTC}:
        yield "its Photoshop resources other than IPTC"
    headers = 2 + sum(4 + len(body) for _, body in picture.applist)
    if content[content.find(_SCAN, headers) :].partition(_END)[2].strip(b"\0\xff"):
        yield "what follows its picture, such as a second frame or a video"


def _captions(iptc: bytes) -> bytes:
    """Photoshop's segment with the IPTC record alone. Another of its records is a thumbnail."""
    if not iptc:
        return b""
    body = b"Photoshop 3.0\x008BIM" + struct.pack(">HHI", _IPTC, 0, len(iptc)) + iptc
    body += bytes(len(iptc) % 2)
    return bytes(b"\xff\xed" + struct.pack(">H", len(body) + 2) + body)
