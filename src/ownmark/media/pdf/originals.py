"""Tell which of the files that a PDF carries can be shown not to hold its pages.

A page has more forms than could be recognised, so only these stay: data or prose that lacks the
pages' text, a picture with no text in it, and an archive of such files.
"""

import bz2
import gzip
import html
import io
import json
import lzma
import quopri
import re
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cached_property
from typing import IO, Any

import numpy as np
import pypdfium2
from numpy.typing import NDArray
from PIL import Image, ImageSequence

from ownmark.errors import DataError
from ownmark.media import forms, previews
from ownmark.media.pdf.rendering import pages_of
from ownmark.media.text_detection import shows_text

MAX_UNPACKED_BYTES, MAX_DEPTH = 512 << 20, 6

_PHRASE, _PHRASES = 20, 24  # The letters in a phrase, and the phrases that stand for a page.
_FULL_PAGE = 200  # Letters. A page with fewer, such as a title, counts only if all are so.
_MANY_WORDS = 40
_SIDE, _DPI, _ALIKE = 96, 60, 0.4
_THUMBNAIL = 256  # Pixels. No page can be read in a picture whose sides are at most this.
_FEW_SETTINGS = 1024  # Bytes, once compressed.
_SHOWS = "it could show the document unmarked"
_PACKED: dict[bytes, Callable[[IO[bytes]], Any]]
_PACKED = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_PAGE_DESCRIPTION = re.compile(
    rb"%PDF-\d\.\d\s*[\r\n%]|%!PS(?!\S* Resource)|\A%!\s|<(?:\w+:)?(?:svg|FixedPage)[\s>]"
)
_CONTROL = re.compile(r"[\0-\x08\x0e-\x19\x1b-\x1f]")
_MARKUP = re.compile(r"<[^<>]*>|\\[a-zA-Z]+-?\d*")
_INNER_FILE = re.compile(rb"PK\x03\x04|\xff\xd8\xff[\xdb\xe0\xe1]|\x89PNG\r\n")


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
            return _SHOWS if self._may_be_in(content, 0, attached) else None
        except Exception:  # Each decoder has its own errors, for damage and for encryption.
            return "it cannot be searched for the unmarked document" if attached else None

    def fault_of_drawing(self, pdf: bytes) -> str | None:
        """The same for a form or a picture that no page draws, given as a PDF of one page."""
        self._room = MAX_UNPACKED_BYTES
        with suppress(DataError), pages_of(pdf, self._name) as pages:
            picture = Image.fromarray(pages.picture(0, 2 * _DPI)[0])
            if not self._has_page(pages.call(_text, 0)) and not self._may_show_page(picture):
                return None
        return _SHOWS

    def _may_be_in(self, content: bytes, depth: int, attached: bool) -> bool:
        """Raises an error for a file that cannot be searched."""
        if depth > MAX_DEPTH:
            raise ValueError("it is nested too deep")
        if (members := self._members(content)) is not None:
            return any(self._may_be_in(each, depth + 1, attached) for each in members)
        if _PAGE_DESCRIPTION.search(content):
            return True
        if (form := forms.form_of(content)) in ("JPEG", "PNG", "TIFF", "WebP", "GIF", "BMP"):
            frames = ImageSequence.Iterator(Image.open(io.BytesIO(content), formats=[form.upper()]))
            return any(map(self._may_show_page, frames))
        if (attached or depth) and self._is_in_text(content):
            return True
        inside = [each for each in previews.encoded_in(content) if len(each) > _FULL_PAGE]
        if inner := _INNER_FILE.search(content):
            inside.append(content[inner.start() :])
        if any(self._may_be_in(each, depth + 1, attached=False) for each in inside):
            return True
        if attached and not _is_searchable(content):
            raise ValueError("it is neither data nor prose")
        return False

    def _members(self, content: bytes) -> Iterator[bytes] | None:
        """None if it is no archive."""
        for sign, unpack in _PACKED.items():
            if content.startswith(sign):
                return iter([self._read(unpack(io.BytesIO(content)))])
        if content.startswith(b"PK\3\4"):
            return self._zip_members(content)
        return self._tar_members(content) if content[257:262] == b"ustar" else None

    def _zip_members(self, content: bytes) -> Iterator[bytes]:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            yield from map(self._read, map(archive.open, archive.infolist()))

    def _tar_members(self, content: bytes) -> Iterator[bytes]:
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            yield from map(self._read, filter(None, map(archive.extractfile, archive)))

    def _read(self, file: IO[bytes]) -> bytes:
        with file:
            content = file.read(self._room + 1)
        self._spend(len(content))
        return content

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise ValueError("it unpacks past the limit")

    def _is_in_text(self, content: bytes) -> bool:
        plain = content.replace(b"\0", b"")
        readings = [quopri.decodestring(plain).decode(errors="ignore"), plain.decode("latin-1")]
        readings += [plain.decode(errors="ignore"), content.decode("utf-16", "ignore")]
        with suppress(ValueError):
            readings.append(json.dumps(json.loads(content), ensure_ascii=False).replace("\\n", " "))
        return any(
            self._has_page(html.unescape(_MARKUP.sub("", each))) or self._has_words(each)
            for each in dict.fromkeys(readings)
        )

    def _has_words(self, text: str) -> bool:
        """Whether it has nearly all the words of a page, as a table of their places does."""
        words = _words(text)
        return any(len(page & words) >= 0.9 * len(page) for page in self._vocabularies)

    def _has_page(self, text: str) -> bool:
        """Whether it has half the phrases of any page. Data about a page has only a few of them."""
        letters = _letters(text)
        if len(letters) < 2 * _PHRASE:
            return False
        wanted = self._phrases
        every, starts = set().union(*wanted), range(len(letters) - _PHRASE + 1)
        found = every.intersection(letters[start : start + _PHRASE] for start in starts)
        return any(2 * len(page & found) >= len(page) for page in wanted)

    def _may_show_page(self, picture: Image.Image) -> bool:
        """Whether it shows any text, or looks like one of the pages, which may have little."""
        self._spend(4 * picture.width * picture.height)
        return any(
            (max(grey.size) > _THUMBNAIL and shows_text(np.asarray(grey)))
            or (min(grey.size) >= _SIDE and (self._outlines @ _outline(grey) > _ALIKE).any())
            for grey in _in_grey(picture)
        )

    @cached_property
    def _texts(self) -> list[str]:
        with pages_of(self._pdf, self._name, self._password) as pages:
            return [pages.call(_text, number) for number in range(len(pages))]

    @cached_property
    def _vocabularies(self) -> list[set[str]]:
        return [words for words in map(_words, self._texts) if len(words) >= _MANY_WORDS]

    @cached_property
    def _phrases(self) -> list[set[str]]:
        texts = [_letters(each) for each in self._texts]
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
            drawn = (pages.picture(number, _DPI)[0] for number in range(len(pages)))
            return np.stack([_outline(Image.fromarray(each)) for each in drawn])


def _is_searchable(content: bytes) -> bool:
    """Whether it is XML, JSON, a table or prose, all in plain sight, or else a few settings."""
    utf_16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = content.decode("utf-16" if utf_16 else "utf-8-sig", "replace").strip()
    if _CONTROL.search(text) or 10 * text.count("\ufffd") > len(text):
        # A workbook holds its printer's settings, which are mostly zeros.
        return len(zlib.compress(content, 1)) < min(_FEW_SETTINGS, len(content) // 2)
    if previews.holds_picture(plain := text.encode()) or _PAGE_DESCRIPTION.search(plain):
        return False
    lines = text.splitlines()
    is_table = any(2 * sum(sign in each for each in lines) > len(lines) for sign in ",;\t|")
    is_prose = 3 * sum(map(str.isalpha, text)) >= len(text)
    return is_table or is_prose or text.startswith(("<", "{", "[")) or len(text) < _FULL_PAGE


def _text(document: pypdfium2.PdfDocument, number: int) -> str:
    with closing(document[number]) as page, closing(page.get_textpage()) as text:
        return str(text.get_text_range())


def _letters(text: str) -> str:
    """Without spaces, signs, case and ligatures, in which a page and its source differ."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", text)).casefold()


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]{3,}", unicodedata.normalize("NFKC", text).casefold()))


def _in_grey(picture: Image.Image) -> Iterator[Image.Image]:
    """As it looks on white paper and, if that could hide white text, on black."""
    if picture.mode.startswith(("I", "F")):  # Converting would clip values past 255.
        values = np.nan_to_num(np.asarray(picture, np.float32))
        yield Image.fromarray((values - values.min()) * (255 / (np.ptp(values) or 1))).convert("L")
    elif picture.has_transparency_data:
        for colour in ("white", "black"):
            paper = Image.new("RGBA", picture.size, colour)
            yield Image.alpha_composite(paper, picture.convert("RGBA")).convert("L")
    else:
        yield picture.convert("L")


def _outline(grey: Image.Image) -> NDArray[np.float32]:
    """A unit vector of how its ink changes along each line, as any two pages share their lines."""
    ink = np.array(grey.resize((_SIDE, _SIDE), Image.Resampling.BOX), np.float32)
    detail = np.diff(ink, axis=1).ravel()
    return np.asarray(detail / (np.linalg.norm(detail) or 1), np.float32)
