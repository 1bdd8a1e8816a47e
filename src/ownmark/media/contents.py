"""What a file in a batch is, or could hold, whatever its name."""

import base64
import re
from typing import IO

from ownmark.media import forms

HEAD_BYTES = 1040
MAX_SEARCHED_BYTES = 64 << 20
_NOT_AMID_BASE64 = rb"(?<![\w+/]....)"  # as the same four letters would be in a web font
_LONG_BASE64 = rb"[\w+/\r\n\\]{2000}"  # a shorter picture is an icon, too small for a mark

_PDF = re.compile(rb"[^\0]{0,1024}?%PDF-\d")
_APPLE_DOUBLE, _OLE = b"\0\5\x16\7", b"\xd0\xcf\x11\xe0"

# The formats in which a copy can lie out of sight, each with what makes it readable.
_CLOSED = {
    "is an archive that is not opened. Unpack it": (
        rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|7z\xbc\xaf|Rar!\x1a"
        rb"|MSCF\0|xar!|.{257}ustar|PAR1|ARROW1"
    ),
    "is a document in a format that is not read. Export it to PDF": (
        rb"\xd0\xcf\x11\xe0|\{\\rtf|%!PS|\xc5\xd0\xd3\xc6|AT&TFORM"
    ),
    "is a picture in a format that is not read. Save it as PNG": (
        rb"8BPS|\xff\x0a|\0\0\0\x0cJXL |P[2356]\s+[\d#]|P7\n|qoif|gimp xcf|\x76\x2f\x31\x01"
        rb"|DDS \x7c|II\xbc|IIR[OS]|IIU\0|FUJIFILM|#\?RADIANCE|SIMPLE  =|NITF0|EHFA_|\x93NUMPY"
    ),
    "is a video, which is not read. Save its frames as PNG": (
        rb"....ftyp(?!M4[ABP])|\x1a\x45\xdf\xa3|RIFF....AVI |FLV\x01|\0\0\x01[\xba\xb3]"
    ),
    "looks like a model. Give it the suffix of its format": (
        rb"\x08[\x03-\x0f][\x12\x3a]|....\0\0\0\0\{\"|\x89HDF|GGUF|....TFL3|\x80[\x02-\x05][\x95c}\x8a]"
    ),
}
_STARTS = (b"\x89PN", b"\xff\xd8\xff", b"%PD", b"GIF", b"RIF", b"II*", b"MM\0", b"PK\3")
# One pattern each, since a search for a fixed start is many times quicker than for a choice.
_EMBEDDED = [
    re.compile(each, re.DOTALL)
    for each in (
        rb"\x89PNG\r\n\x1a\n",
        rb"\xff\xd8\xff(\xe0..JFIF|\xe1..Exif|\xdb\0[\x43\x84])",
        rb"%PDF-\d\.\d\s*[\r\n]",
        *(
            re.escape(base64.b64encode(start)) + _NOT_AMID_BASE64 + _LONG_BASE64
            for start in _STARTS
        ),
    )
]


def is_picture_or_pdf(head: bytes) -> bool:
    return bool(forms.form_of(head) or _PDF.match(head))


def is_zip(head: bytes) -> bool:
    """Office files, e-books and the like are zips too."""
    return head.startswith(b"PK\3\4")


def is_system_file(name: str, head: bytes) -> bool:
    """Whether a file with a name that systems use holds what they put there, or nothing."""
    own = {"Thumbs.db": head.startswith(_OLE), "DICOMDIR": forms.form_of(head) == "DICOM"}
    return not head or head.startswith(_APPLE_DOUBLE) or own.get(name, False)


def doubt(head: bytes, rest: IO[bytes], size: int) -> str | None:
    """Why a file that is no picture, PDF or zip could still hold a copy, and what to do."""
    if found := next((why for why, sign in _CLOSED.items() if re.match(sign, head, re.S)), None):
        return found
    if size > MAX_SEARCHED_BYTES:
        return (
            f"is of no known format, and over {MAX_SEARCHED_BYTES >> 20} MiB, so it was not "
            "searched. Save any pictures in it as files"
        )
    content = head + rest.read(MAX_SEARCHED_BYTES)
    if any(each.search(content) for each in _EMBEDDED):
        return "has a picture, a PDF or an attachment inside. Save that as a file"
    return None
