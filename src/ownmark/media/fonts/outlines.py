"""Glyph outlines, through FreeType, which forgives the damaged subsets that PDFs hold."""

import ctypes
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import freetype
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ownmark.errors import DataError, cause

Points = NDArray[np.float64]

ON_CURVE, CUBIC = 1, 2
_PIXELS_PER_EM = 1024
_UNHINTED = freetype.FT_LOAD_NO_HINTING | freetype.FT_LOAD_NO_BITMAP
_HINTED = freetype.FT_LOAD_NO_AUTOHINT | freetype.FT_LOAD_NO_BITMAP | freetype.FT_LOAD_TARGET_MONO
_NO_EMBEDDING = 2
_HINTS_TRIED, _MOST_HINTING = 64, 0.03


@dataclass(frozen=True)
class Outline:
    points: Points  # (n, 2) in em, with y upwards
    tags: NDArray[np.uint8]  # ON_CURVE, CUBIC, or 0 for a quadratic control point
    ends: NDArray[np.int16]  # each contour's last point
    advance: float

    @cached_property
    def box(self) -> Points:
        """The lowest and the highest corner."""
        return np.array([self.points.min(0), self.points.max(0)])

    @property
    def centre(self) -> Points:
        return np.asarray(self.box.mean(0))

    @property
    def blank(self) -> bool:
        return len(self.points) < 3

    def at(self, points: Points) -> "Outline":
        return replace(self, points=points)

    def contours(self) -> list[slice]:
        stops = (self.ends + 1).tolist()
        return [slice(*span) for span in zip([0, *stops], stops, strict=False)]


BLANK = Outline(np.zeros((0, 2)), np.zeros(0, np.uint8), np.zeros(0, np.int16), 0)


class Face:
    """A TrueType, OpenType, CFF or Type 1 program."""

    def __init__(self, content: bytes, name: str, index: int = 0) -> None:
        try:
            self._face = freetype.Face(io.BytesIO(content), index)
            self._face.set_pixel_sizes(_PIXELS_PER_EM, _PIXELS_PER_EM)
        except freetype.FT_Exception as error:
            raise DataError(f"{name} is not a font with outlines: {cause(error)}") from error
        self.content = content
        self.truetype: bool = self._face.get_format() == b"TrueType"
        self.count: int = self._face.num_glyphs
        self.units: int = self._face.units_per_EM
        self.name: str = (self._face.postscript_name or b"Font").decode("latin-1")
        self.family: str = (self._face.family_name or b"").decode("latin-1")
        self.style: str = (self._face.style_name or b"").decode("latin-1")
        permissions = freetype.raw.FT_Get_FSType_Flags(self._face._FT_Face)
        self.forbids_embedding: bool = permissions & 0xF == _NO_EMBEDDING

    def outline(self, glyph: int, hinted: bool = False) -> Outline:
        """Of a bare CID-keyed CFF, `glyph` is the CID. What cannot be loaded is blank."""
        try:
            self._face.load_glyph(glyph, _HINTED if hinted else _UNHINTED)
        except freetype.FT_Exception:
            return BLANK
        slot = self._face.glyph
        advance, raw = slot.linearHoriAdvance / 2**16 / _PIXELS_PER_EM, slot.outline._FT_Outline
        if not raw.n_points:
            return replace(BLANK, advance=advance)
        points = _array(raw.points, ctypes.c_long, 2 * raw.n_points).reshape(-1, 2)
        tags = _array(raw.tags, ctypes.c_uint8, raw.n_points) & 3
        ends = _array(raw.contours, ctypes.c_int16, raw.n_contours)
        return Outline(points / (64 * _PIXELS_PER_EM), tags, ends, advance)

    def glyph_of(self, character: str) -> int:
        """0 if it has none."""
        return int(self._face.get_char_index(ord(character)))

    def glyph_called(self, name: str) -> int:
        return int(self._face.get_name_index(name.encode("latin-1")))

    def needs_hints(self, glyphs: Sequence[int]) -> bool:
        """Whether hint code puts its strokes together, as in DFKai and MingLiU."""
        tried = glyphs[:: len(glyphs) // _HINTS_TRIED + 1]
        pairs = ((self.outline(n).points, self.outline(n, hinted=True).points) for n in tried)
        moved = [a.shape == b.shape and np.abs(a - b).max() > _MOST_HINTING for a, b in pairs]
        return sum(moved) > len(moved) / 4

    def own_encoding(self) -> dict[int, str]:
        """The glyph name of each code, as a Type 1 or CFF program itself assigns them."""
        for charmap in self._face.charmaps:
            if charmap.platform_id == 7:  # Adobe's
                self._face.set_charmap(charmap)
                glyphs = {code: self._face.get_char_index(code) for code in range(256)}
                name_of = self._face.get_glyph_name
                return {code: name_of(n, 256).decode("latin-1") for code, n in glyphs.items() if n}
        return {}


def paint(outlines: Sequence[Outline], size: tuple[int, int]) -> NDArray[np.uint8]:
    """The ink of outlines whose points are pixels from the top left corner, y downwards."""
    canvas = np.zeros(size[::-1], np.uint8)
    pixels = canvas.ctypes.data_as(ctypes.POINTER(ctypes.c_ubyte))
    bitmap = freetype.FT_Bitmap(size[1], size[0], -size[0], pixels, 256, 2)
    for outline in outlines:
        points = np.rint(outline.points * 64).astype(ctypes.c_long, order="C")
        raw = freetype.FT_Outline(len(outline.ends), len(points))
        for field, array in (
            ("points", points),
            ("tags", outline.tags),
            ("contours", outline.ends),
        ):
            setattr(raw, field, ctypes.cast(array.ctypes.data, type(getattr(raw, field))))
        library = freetype.get_handle()
        freetype.raw.FT_Outline_Get_Bitmap(library, ctypes.byref(raw), ctypes.byref(bitmap))
    return canvas


def portrait(outline: Outline, centre: ArrayLike, em: float, side: int) -> NDArray[np.float32]:
    """Ink from 0 to 1, in a square around `centre`, at `em` pixels to the em."""
    points = (outline.points - np.asarray(centre)) * (em, -em) + side / 2
    return np.asarray(paint([outline.at(points)], (side, side)) / 255, np.float32)


def _array(pointer: Any, kind: Any, count: int) -> NDArray[Any]:
    return np.frombuffer(ctypes.string_at(pointer, count * ctypes.sizeof(kind)), kind)
