"""Keep what a file says about its picture, and drop any other picture that it hides there."""

import io
import re
import struct
import warnings
from collections.abc import MutableMapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from ownmark.media import previews
from ownmark.media.images import check_size
from ownmark.media.photos.photo import Array, Metadata

_IPTC_TAG = 33723
_IPTC_DATASET = re.compile(rb"\x1c(.)(.)(..)", re.S)
_ICC_TABLE, _ICC_ENTRY = 132, 12


def opened(content: bytes, form: str) -> Image.Image:
    """Its header only, so that a file past the limit is refused before it is decoded."""
    with warnings.catch_warnings(action="ignore"):
        picture = Image.open(io.BytesIO(content), formats=[form.upper()])
    check_size(*picture.size)
    return picture


def array(picture: Image.Image) -> Array:
    return np.asarray(picture).reshape(picture.height, picture.width, -1)


@dataclass
class Cleaner:
    """Takes the pictures out of each kind of metadata, and lists what it took."""

    dropped: list[str] = field(default_factory=list)

    def keeps(self, what: str, value: object) -> bool:
        """Whether this value is free of pictures. If not, `what` names it in the list."""
        if isinstance(value, tuple) and all(isinstance(n, int) and 0 <= n < 256 for n in value):
            value = bytes(value)
        content = value.encode(errors="replace") if isinstance(value, str) else value
        if found := isinstance(content, bytes) and previews.holds_picture(content):
            self.dropped.append(what)
        return not found

    def xmp(self, packet: bytes) -> bytes:
        if (cleaned := previews.without_pictures(packet)) != packet:
            self.dropped.append("the previews in its XMP")
        return cleaned

    def tags(self, directory: MutableMapping[int, Any]) -> None:
        """Clean one directory of EXIF in place. Many cameras have a preview in their notes."""
        for tag, value in list(directory.items()):
            if tag == _IPTC_TAG and isinstance(value, bytes):
                directory[tag] = self.iptc(value)
            elif not self.keeps(f"the EXIF tag {ExifTags.TAGS.get(tag, tag)}", value):
                del directory[tag]

    def iptc(self, record: bytes) -> bytes:
        kept, place = [], 0
        while head := _IPTC_DATASET.match(record, place):
            start, length = head.end(), int.from_bytes(head[3])
            if length & 0x8000:  # The length has a field of its own.
                start += length & 0x7FFF
                length = int.from_bytes(record[head.end() : start])
            part, number = ord(head[1]), ord(head[2])
            if part > 6 or (part == 2 and number in (125, 200, 201, 202)):
                self.dropped.append("the preview in its IPTC record")
            elif self.keeps(f"the IPTC field {part}:{number}", record[start : start + length]):
                kept.append(record[place : start + length])
            place = start + length
        rest = record[place:]
        return b"".join(kept) + rest * self.keeps("the end of its IPTC record", rest)

    def icc(self, profile: bytes) -> bytes:
        """A private tag that holds a file is filled with zeros, so that no other tag moves."""
        if not previews.holds_file(profile):
            return profile
        cleaned, count = bytearray(profile), int.from_bytes(profile[_ICC_TABLE - 4 : _ICC_TABLE])
        table = profile[_ICC_TABLE : _ICC_TABLE + _ICC_ENTRY * count]
        for name, start, size in struct.iter_unpack(">4sII", table[: len(table) // 12 * 12]):
            if previews.holds_file(body := profile[start + 8 : start + size]):
                cleaned[start + 8 : start + size] = bytes(len(body))
                self.dropped.append(f"the tag {name.decode('latin-1')} of its colour profile")
        return bytes(cleaned)


def metadata_of(picture: Image.Image, cleaner: Cleaner | None) -> Metadata:
    """Without a cleaner nothing will be written, so only the orientation is read."""
    with warnings.catch_warnings(action="ignore"):
        exif = picture.getexif()
        if cleaner is None:
            return Metadata(orientation=exif.get(ExifTags.Base.Orientation, 1))
        cleaner.tags(exif)
        for directory in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo):
            cleaner.tags(exif.get_ifd(directory) if directory in exif else {})
        if exif.get_ifd(ExifTags.IFD.IFD1):
            cleaner.dropped.append("its EXIF thumbnail")
        rewritten = exif.tobytes() if exif else b""  # which leaves the thumbnail behind
    return Metadata(
        rewritten,
        cleaner.icc(picture.info.get("icc_profile") or b""),
        cleaner.xmp(picture.info.get("xmp") or b""),
        exif.get(ExifTags.Base.Orientation, 1),
    )
