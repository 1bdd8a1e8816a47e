"""Find the pictures in a file's metadata, which in a copy would show the source unmarked.

No list of encodings can be whole. So a long run of encoded data counts as a picture, unless it is
known to be something else.
"""

import binascii
import codecs
import re
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote_to_bytes

import numpy as np

_EMBEDDED_FILE = re.compile(
    rb"\xff\xd8\xff(?:[\xe0\xee\xfe\xc0\xc4]\0|[\xe1\xe2\xed]..[EhIMP])"
    rb"|\xd8\xff\xdb[\0\x01][\x43\x84\xc5\x06]"  # Some cameras overwrite a JPEG's first byte.
    rb"|\x89PNG\r\n|GIF8[79]a|RIFF....WEBP|\0\0\0\x0c(?:jP  |JXL )|\xff\x4f\xff\x51\0"
    rb"|ftyp(?:hei|hev|mif|avi|mp4|iso|qt )|8BPS\0[\x01\x02]|8BIM(?:Layr|Lr16|Lr32|\x04[\x09\x0c])"
    rb"|%PDF-\d|PK\x03\x04.\0|BM....\0\0\0\0..\0\0[\x0c\x28\x6c\x7c]\0\0\0",
    re.S,
)
_TIFF_WITH_PIXELS = re.compile(
    rb"II\*\0.*?(?:\x11\x01|\x44\x01)[\x03\x04]\0|MM\0\*.*?(?:\x01\x11|\x01\x44)\0[\x03\x04]", re.S
)
_BREAK = rb"(?:\s|&#\w+;|\\n)"
_ENCODED = re.compile(
    rb"(?:0x[0-9a-f]{2} ?){32,}+"  # GDAL writes bytes so.
    rb"|[A-Za-z0-9+/]{40,}+(?:%s++[A-Za-z0-9+/]{40,}+)*+(?:(?! [a-z])%s++[A-Za-z0-9+/]++)?=*"
    % (_BREAK, _BREAK)
)
# Words are short, so lines of 40 characters with no space are data. In markup, a quote ends them.
_LINES = rb"(?<!%(sign)s)%(sign)s{40,}+(?:\s++%(sign)s{40,}+)*+"
_ANY_RUN = re.compile(_LINES % {b"sign": rb"[!-~]"})
_ALPHANUMERIC_RUN = re.compile(_LINES % {b"sign": rb"[\w+/=-]"})
_VALUE_RUN = re.compile(
    rb"""(?P<edit_setting>\b(?:crs|darktable):\w+(?:="[^"]*"|='[^']*'|>[^<]*))"""
    rb"|(?P<numbers>\b(?:(?:0x)?[0-9A-Fa-f]{1,3}[,:\s]++){256,}+\w*)|"
    + _LINES
    % {b"sign": rb"[!#-&(-;=?-~]"}
)
_ESCAPE = re.compile(rb"(?:\\u|&#x)([0-9A-Fa-f]{4}|(?<=x)[0-9A-Fa-f]+);?|&#(\d{1,7});|\\([/nrt\\])")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_KNOWN_RECORD = re.compile(
    rb".{36}acsp|Exif\0|II\*\0|MM\0\*|8BIM|Photoshop 3|\x1c[\x01\x02]|http://ns\.adobe"
    rb"|\x30\x82..[\x30\x06]",  # A certificate or a signature.
    re.S,
)
_XMP_PICTURES = re.compile(
    rb"<(\w+:Thumbnails|GImage:Data|GDepth:Data|\w+Img:image|\w+:HasExtendedXMP)\b[^>]*(?<!/)>"
    rb".*?</\1>"
    rb"""|\b(?:GImage:Data|GDepth:Data|\w+Img:image|\w+:HasExtendedXMP)=(["']).*?\2""",
    re.S,
)
_BYTE_ORDERS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_BYTE_ORDERS |= {b"<\0": "utf-16-le", b"\0<": "utf-16-be"}

_MOST_UNPACKED = 1 << 20
_LONG_RUN = 768  # Bytes, once compressed. Identifiers, digests and padding are shorter.
_WINDOW, _MOST_WINDOWS = 3072, 128
_TEXT = bytes([0, 9, 10, 13, *range(32, 127)])
_SMOOTH, _LEAST_LEVELS = 0.8, 8


def holds_file(content: bytes) -> bool:
    """Whether the file of a picture, a video, a PDF or an archive starts anywhere in it."""
    return bool(_EMBEDDED_FILE.search(content))


def holds_picture(content: bytes) -> bool:
    """As a file or as bare pixels, and whether or not it is compressed or written as text."""
    if _is_picture(content) or without_pictures(content) != content:
        return True
    runs = _ANY_RUN.findall(content.replace(b"\0", b""))  # EXIF has text in UTF-16.
    return any(map(_is_unknown_data, runs))


def without_pictures(text: bytes) -> bytes:
    """XMP, other XML or plain text, less each picture or unknown data that is encoded in it."""
    if codec := _BYTE_ORDERS.get(text[:2]):
        plain = text.decode(codec, "replace").encode()
        cleaned = without_pictures(plain)
        return text if cleaned == plain else cleaned.decode().encode(codec)
    text = _XMP_PICTURES.sub(b"", text)
    text = _ENCODED.sub(lambda run: b"" if _is_picture(_decoded(run[0])) else run[0], text)
    return _VALUE_RUN.sub(lambda run: run[0] if _is_harmless(run) else b"", text)


def clean_sidecars(files: Sequence[Path], folder: Path) -> tuple[dict[Path, Path], tuple[str, ...]]:
    """The file to hand over for each, and any note. One that held a picture is written anew."""
    handed, dropped = {each: each for each in files}, []
    for file in (each for each in files if each.suffix.lower() != ".msk"):
        text = file.read_bytes()
        if (kept := without_pictures(text)) != text:
            handed[file] = folder / file.name
            handed[file].write_bytes(kept)
            dropped.append(f"the preview in {file.name}")
    return handed, note(dropped)


def encoded_in(text: bytes) -> list[bytes]:
    """The bytes that each long run of base64 or hex stands for."""
    return [_decoded(run) for run in _ENCODED.findall(text)]


def note(dropped: Iterable[str]) -> tuple[str, ...]:
    """The note for a copy that lacks these parts of its source, if there are any."""
    parts = "; ".join(dict.fromkeys(dropped))
    return (f"Left out of the copy, as they could show the source unmarked: {parts}.",) * bool(
        parts
    )


def _is_harmless(run: re.Match[bytes]) -> bool:
    if run["numbers"]:  # Curves and tables are lists of numbers too, so only a file counts.
        numbers = re.findall(rb"\w+", run[0])
        for base in (10, 16):
            with suppress(ValueError):
                if holds_file(bytes(int(each, base) for each in numbers)):
                    return False
        return True
    return bool(run["edit_setting"]) or not _is_unknown_data(run[0])


def _is_unknown_data(run: bytes) -> bool:
    """Whether characters with no space among them encode anything but text or a known record."""
    if (size := _packed_size(run)) < _LONG_RUN:
        return False
    if len(set(run)) > 75 and size > 0.7 * len(run):  # As in base85, and in no language or markup.
        return True
    for _ in range(3):  # A URL may lie in JSON, and that in XML.
        run = unquote_to_bytes(_ESCAPE.sub(_unescaped, run))
    inner = (each for each in _ALPHANUMERIC_RUN.findall(run) if _packed_size(each) >= _LONG_RUN)
    return holds_file(run) or not all(_is_known(_decoded(e.translate(_URL_SAFE))) for e in inner)


def _is_known(content: bytes) -> bool:
    is_text = not re.search(rb"[\0-\x08\x0e-\x1f]", content.rstrip(b"\0"))
    return (is_text or bool(_KNOWN_RECORD.match(content))) and not holds_picture(content)


def _packed_size(run: bytes) -> int:
    return len(zlib.compress(run[:_MOST_UNPACKED], 1)) if len(run) >= _LONG_RUN else len(run)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    if escape[3]:
        return b"\n" if escape[3].isalpha() else escape[3]
    code = int(escape[1], 16) if escape[1] else int(escape[2])
    return bytes([code]) if code < 256 else b" "


def _decoded(run: bytes) -> bytes:
    run = re.sub(rb"%s|=" % _BREAK, b"", run)
    with suppress(binascii.Error):
        return binascii.unhexlify(run.replace(b"0x", b""))
    return binascii.a2b_base64(run[: len(run) - (len(run) % 4 == 1)] + b"==")


def _is_picture(content: bytes) -> bool:
    with suppress(zlib.error):
        content = (
            zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(content, _MOST_UNPACKED) or content
        )
    if holds_file(content) or _TIFF_WITH_PIXELS.match(content):
        return True
    return content[36:40] != b"acsp" and _is_raster(content)  # A colour profile has smooth tables.


def _is_raster(content: bytes) -> bool:
    """In bare pixels, each byte is much like that of the pixel before. In text or records, not."""
    count = len(content) // _WINDOW
    windows = np.frombuffer(content, np.uint8, count * _WINDOW).reshape(count, _WINDOW)
    for window in windows[:: 1 + count // _MOST_WINDOWS]:
        if (window == 0).mean() > 0.6 or not window.tobytes().translate(None, _TEXT):
            continue
        for size in (1, 2, 3, 4, 6):
            for values in window.reshape(-1, size).T.astype(np.float32):
                smooth = np.square(np.diff(values)).mean() < 2 * (1 - _SMOOTH) * values.var()
                if smooth and len(np.unique(values)) >= _LEAST_LEVELS:
                    return True
    return False
