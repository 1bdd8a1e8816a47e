"""Fonts that come from outside a document: pdfium's standard fourteen, files and the system's."""

import ctypes
from collections.abc import Iterator, Set
from contextlib import suppress
from functools import cache
from pathlib import Path

import pypdfium2
from pypdfium2 import raw

from ownmark.errors import DataError, UsageError
from ownmark.media.fonts.outlines import Face
from ownmark.media.pdf.rendering import PDFIUM

_COLLECTION = b"ttcf"
_PREFERRED = ("serifcjk", "song", "simsun", "sung", "gbsn", "serif", "cjk")
_STYLED = ("bold", "italic", "oblique", "light", "thin", "black", "mono")


def standard(name: str) -> Face:
    """Such as Times-Roman or Helvetica-Bold. A face is not to be shared between threads."""
    return Face(_standard_program(name), name)


@cache
def _standard_program(name: str) -> bytes:
    with PDFIUM, pypdfium2.PdfDocument.new() as document:
        font, size = raw.FPDFText_LoadStandardFont(document, name.encode()), ctypes.c_size_t()
        raw.FPDFFont_GetFontData(font, None, 0, size)
        content = (ctypes.c_uint8 * size.value)()
        raw.FPDFFont_GetFontData(font, content, size.value, size)
        raw.FPDFFont_Close(font)
    return bytes(content)


def for_text(characters: Set[str], asked: str | None) -> Face:
    """The font in the file `asked`, or installed under that name. By default, one that will do."""
    lacking: list[str] = []
    for face in _asked_for(asked) if asked else _defaults():
        missing = sorted(each for each in characters if not face.glyph_of(each))
        if not missing and not face.forbids_embedding:
            return face
        if asked and face.forbids_embedding:
            raise DataError(f"The licence of {face.name} forbids embedding it. Choose another.")
        lacking = min(lacking or missing, missing or lacking, key=len)
    if not lacking:
        raise UsageError(f"--font {asked} is neither a font file nor an installed font's name.")
    shown = ", ".join(f"{each} (U+{ord(each):04X})" for each in lacking[:5])
    where = f"{asked} has no" if asked else "No installed font has the whole text. The best has no"
    raise DataError(f"{where} glyph for {shown}. Give --font a font file that has.")


def _asked_for(asked: str) -> Iterator[Face]:
    if (path := Path(asked).expanduser()).is_file():
        return iter(_faces(path))
    wanted = _plain(asked)
    names = {wanted, f"{wanted}regular"}
    return (
        face
        for face in _installed()
        if _plain(face.name) in names or _plain(face.family + face.style) in names
    )


def _defaults() -> Iterator[Face]:
    yield standard("Times-Roman")
    yield from _installed()


def _installed() -> Iterator[Face]:
    from matplotlib import font_manager, get_data_path

    def rank(path: Path) -> tuple[bool, list[bool], Path]:
        name = path.stem.lower()
        return any(each in name for each in _STYLED), [n not in name for n in _PREFERRED], path

    bundled = font_manager.findSystemFonts([str(Path(get_data_path(), "fonts", "ttf"))])
    for path in sorted(map(Path, {*font_manager.findSystemFonts(), *bundled}), key=rank):
        with suppress(DataError, OSError):
            yield from _faces(path)


def _faces(path: Path) -> list[Face]:
    """Of a collection, the face for Simplified Chinese comes first."""
    content = path.read_bytes()
    count = int.from_bytes(content[8:12]) if content.startswith(_COLLECTION) else 1
    faces = [Face(content, str(path), index) for index in range(count)]
    return sorted(faces, key=lambda face: not face.family.endswith(" SC"))


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
