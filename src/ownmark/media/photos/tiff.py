"""TIFF photos. One that is georeferenced, or holds measurements, is a scene."""

import io
import struct
from typing import Any

import numpy as np
import tifffile
from PIL import ExifTags, Image, TiffImagePlugin
from tifffile import COMPRESSION, PHOTOMETRIC

from ownmark.media.images import check_size
from ownmark.media.photos.metadata import Cleaner, array, opened
from ownmark.media.photos.photo import Array, Metadata, Photo

_DESCRIPTIVE = (269, 270, 271, 272, 274, 285, 305, 306, 315, 316, 318, 319, 33432, 33723)
_XMP, _ICC = 700, 34675
_DIRECTORIES = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
_KEPT = (*_DESCRIPTIVE, _XMP, _ICC, *_DIRECTORIES)
_LAST_STANDARD = 532  # The tags up to this one say how the pixels are stored.


def read(content: bytes, cleaner: Cleaner | None) -> Photo:
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        check_size(page.imagewidth, page.imagelength)
        pages = sum(not each.aspage().is_reduced for each in file.pages)
        unmarkable = f"it has {pages} pages. Save each on its own" if pages > 1 else None
        if page.bitspersample < 8 or page.photometric == PHOTOMETRIC.PALETTE:
            few = (
                "it has a colour table or few levels, as a map of classes has. Save a photo as RGB"
            )
            return Photo(
                array(opened(content, "TIFF").convert("RGB")), unmarkable=unmarkable or few
            )
        pixels = np.moveaxis(page.asarray(squeeze=False)[:, 0], 0, 2)
        value = page.tags.valueof
        metadata = Metadata(orientation=int(value(274, 1)))
        if cleaner:
            icc, xmp = cleaner.icc(value(_ICC, b"")), cleaner.xmp(value(_XMP, b""))
            metadata = Metadata(_exif_of(content, cleaner), icc, xmp, metadata.orientation)
            if len(file.pages) > 1 or page.subifds:
                cleaner.dropped.append("its previews and reduced pages")
            unknown = (
                tag for tag in page.tags if tag.code > _LAST_STANDARD and tag.code not in _KEPT
            )
            cleaner.dropped += [f"its tag {tag.name}" for tag in unknown]
        options = {
            "photometric": "rgb" if page.photometric == PHOTOMETRIC.YCBCR else page.photometric,
            "extrasamples": page.extrasamples or None,
            "compression": page.compression,
            "compressionargs": {"level": 95} if page.compression == COMPRESSION.JPEG else None,
            "predictor": page.predictor > 1,
            "resolution": page.resolution,
            "resolutionunit": page.resolutionunit,
        }
        return Photo(
            np.ascontiguousarray(pixels.reshape(*pixels.shape[:2], -1)),
            metadata,
            lambda changed: write(changed, metadata, options),
            cmyk=page.photometric == PHOTOMETRIC.SEPARATED,
            negative=page.photometric == PHOTOMETRIC.MINISWHITE,
            unmarkable=unmarkable,
        )


def write(pixels: Array, metadata: Metadata, options: dict[str, Any] | None = None) -> bytes:
    options = options or {
        "photometric": "rgb" if pixels.shape[2] > 2 else "minisblack",
        "extrasamples": None if pixels.shape[2] % 2 else ["unassalpha"],
        "compression": "zlib",
        "predictor": True,
    }
    file = io.BytesIO()
    tifffile.imwrite(
        file, pixels.squeeze(), byteorder="<", metadata=None, software=False, **options
    )
    return _described(file.getvalue(), metadata)


def _exif_of(content: bytes, cleaner: Cleaner) -> bytes:
    source, kept = Image.Exif(), Image.Exif()
    source.load_from_fp(io.BytesIO(content))
    kept.update({tag: source[tag] for tag in _DESCRIPTIVE if tag in source})
    cleaner.tags(kept)
    for tag in _DIRECTORIES:
        if details := source.get_ifd(tag):
            cleaner.tags(details)
            details.pop(ExifTags.IFD.Interop, None)
            kept[tag] = details
    return kept.tobytes() if kept else b""


def _described(content: bytes, metadata: Metadata) -> bytes:
    """Append a directory that lists the metadata too. tifffile writes no EXIF."""
    exif, added = Image.Exif(), TiffImagePlugin.ImageFileDirectory_v2()
    exif.load(metadata.exif)
    added.update({tag: exif[tag] for tag in _DESCRIPTIVE if tag in exif})
    added.update({tag: exif.get_ifd(tag) for tag in _DIRECTORIES if tag in exif})
    added.update({tag: body for tag, body in ((_XMP, metadata.xmp), (_ICC, metadata.icc)) if body})
    if not added:
        return content
    content += bytes(len(content) % 2)
    starts = struct.unpack_from("<I", content, 4)[0], len(content)
    content += added.tobytes(len(content))
    content += bytes(len(content) % 2)
    entries = {
        struct.unpack_from("<H", content, place)[0]: content[place : place + 12]
        for start in starts
        for place in range(start + 2, start + 12 * struct.unpack_from("<H", content, start)[0], 12)
    }
    merged = struct.pack("<H", len(entries)) + b"".join(entries[tag] for tag in sorted(entries))
    return content[:4] + struct.pack("<I", len(content)) + content[8:] + merged + bytes(4)
