"""Tell whether a file that a PDF carries is the document itself, in any form."""

import bz2
import gzip
import html
import io
import lzma
import quopri
import re
import tarfile
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property, partial
from typing import IO, Any

import numpy as np
import pypdfium2
from numpy.typing import NDArray
from PIL import Image, ImageSequence

from ownmark.media import forms, previews
from ownmark.media.limited import calls
from ownmark.media.pdf.limits import limits_for
from ownmark.media.pdf.opening import attachments_of, password_needed
from ownmark.media.pdf.rendering import pages_of

MAX_UNPACKED_BYTES, MAX_DEPTH = 512 << 20, 6

_PHRASE, _PHRASES = 20, 24  # The letters in a phrase, and the phrases that stand for a page.
_FULL_PAGE = 200  # Letters. A page with fewer, such as a title, counts only if all are so.
_SIDE, _DPI, _ALIKE = 96, 30, 0.4
_PACKED: dict[bytes, Callable[[IO[bytes]], Any]]
_PACKED = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_UNREADABLE = (b"7z\xbc\xaf", b"Rar!\x1a", b"\x28\xb5\x2f\xfd")
_MARKUP = re.compile(r"<[^<>]*>|\\[a-zA-Z]+-?\d*")
_INNER_FILE = re.compile(rb"%PDF-\d|PK\x03\x04|\xff\xd8\xff[\xdb\xe0\xe1]|\x89PNG\r\n")


class Original:
    """A document's pages. They are read only once there is something to compare them with."""

    def __init__(self, pdf: bytes, name: str, password: str | None) -> None:
        self._pdf, self._name, self._password = pdf, name, password
        self._room = MAX_UNPACKED_BYTES

    def fault_of(self, content: bytes, *, attached: bool = True) -> str | None:
        """Why a copy must not carry this, if it must not.

        Data that is not `attached` may be a part of the PDF, so only readable files in it count.
        """
        self._room = MAX_UNPACKED_BYTES
        try:
            return "it shows the document unmarked" if self._is_in(content, 0, attached) else None
        except Exception:  # Each decoder has its own errors, for damage and for encryption.
            return "it cannot be searched for the unmarked document" if attached else None

    def _is_in(self, content: bytes, depth: int, as_text: bool = True) -> bool:
        if depth > MAX_DEPTH or content.startswith(_UNREADABLE):
            raise ValueError("it cannot be unpacked")
        if (form := forms.form_of(content)) in ("JPEG", "PNG", "TIFF", "WebP", "GIF", "BMP"):
            frames = ImageSequence.Iterator(Image.open(io.BytesIO(content), formats=[form.upper()]))
            return any(map(self._is_picture_of_page, frames))
        if content.startswith(b"%PDF-"):
            return self._is_in_pdf(content, depth)
        if as_text and self._is_in_text(content):
            return True
        return any(self._is_in(each, depth + 1) for each in self._inside(content))

    def _is_in_pdf(self, content: bytes, depth: int) -> bool:
        limited = partial(calls.call, self._name, limits_for(self._pdf))  # Opening unpacks too.
        password: Any = limited(password_needed, content, self._name, self._password)
        with pages_of(content, self._name, password) as pages:
            texts = [pages.call(_text, number) for number in range(len(pages))]
            scans = (pages.picture(n, _DPI)[0] for n, text in enumerate(texts) if not text.strip())
            if self._has_page("".join(texts)) or any(
                self._is_picture_of_page(Image.fromarray(each)) for each in scans
            ):
                return True
        files: Any = limited(attachments_of, content, self._name, password, self._room)
        self._room -= sum(map(len, files))
        return any(self._is_in(each, depth + 1) for each in files)

    def _inside(self, content: bytes) -> Iterator[bytes]:
        """An archive's members, or else the files that lie in it as they are or as base64."""
        unpack = next((call for sign, call in _PACKED.items() if content.startswith(sign)), None)
        if unpack:
            yield self._read(unpack(io.BytesIO(content)))
        elif content.startswith(b"PK\3\4"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                for member in archive.infolist():
                    yield self._read(archive.open(member))
        else:
            yield from (each for each in previews.encoded_in(content) if len(each) > _FULL_PAGE)
            if content[257:262] == b"ustar":
                yield from self._tar_members(content)
            elif inner := _INNER_FILE.search(content):
                yield content[inner.start() :]

    def _tar_members(self, content: bytes) -> Iterator[bytes]:
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            yield from map(self._read, filter(None, map(archive.extractfile, archive)))

    def _read(self, file: IO[bytes]) -> bytes:
        with file:
            content = file.read(self._room + 1)
        self._room -= len(content)
        if self._room < 0:
            raise ValueError("it unpacks past the limit")
        return content

    def _is_in_text(self, content: bytes) -> bool:
        plain = content.replace(b"\0", b"")
        readings = [quopri.decodestring(plain).decode(errors="ignore"), plain.decode("latin-1")]
        readings += [plain.decode(errors="ignore"), content.decode("utf-16", "ignore")]
        texts = dict.fromkeys(readings)
        return any(self._has_page(html.unescape(_MARKUP.sub("", each))) for each in texts)

    def _has_page(self, text: str) -> bool:
        """Whether it has half the phrases of any page. Data about a page has only a few of them."""
        letters = _letters(text)
        if len(letters) < 2 * _PHRASE:
            return False
        wanted = self._phrases
        every, starts = set().union(*wanted), range(len(letters) - _PHRASE + 1)
        found = every.intersection(letters[start : start + _PHRASE] for start in starts)
        return any(2 * len(page & found) >= len(page) for page in wanted)

    def _is_picture_of_page(self, picture: Image.Image) -> bool:
        if min(picture.size) < _SIDE:
            return False
        return bool((self._outlines @ _outline(picture) > _ALIKE).any())

    @cached_property
    def _phrases(self) -> list[set[str]]:
        with pages_of(self._pdf, self._name, self._password) as pages:
            texts = [_letters(pages.call(_text, number)) for number in range(len(pages))]
        least = max(min(_FULL_PAGE, max(map(len, texts))), _PHRASE)
        return [
            {
                text[n : n + _PHRASE]
                for n in np.linspace(0, len(text) - _PHRASE, _PHRASES, dtype=int)
            }
            for text in texts
            if len(text) >= least
        ]

    @cached_property
    def _outlines(self) -> NDArray[np.float32]:
        with pages_of(self._pdf, self._name, self._password) as pages:
            drawn = (pages.picture(number, 2 * _DPI)[0] for number in range(len(pages)))
            return np.stack([_outline(Image.fromarray(each)) for each in drawn])


def _text(document: pypdfium2.PdfDocument, number: int) -> str:
    with closing(document[number]) as page, closing(page.get_textpage()) as text:
        return str(text.get_text_range())


def _letters(text: str) -> str:
    """Without spaces, signs, case and ligatures, in which a page and its source differ."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", text)).casefold()


def _outline(picture: Image.Image) -> NDArray[np.float32]:
    """A unit vector of how its ink changes along each line, as any two pages share their lines."""
    if picture.has_transparency_data:
        paper = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(paper, picture.convert("RGBA"))
    ink = np.array(picture.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BOX), np.float32)
    detail = np.diff(ink, axis=1).ravel()
    return np.asarray(detail / (np.linalg.norm(detail) or 1), np.float32)
