"""Random text in open fonts, spoilt as a leak would be, with the truth about each glyph."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from ownmark.datasets import edits
from ownmark.errors import DataError
from ownmark.media.brightness import Plane
from ownmark.media.fonts.outlines import Face, Outline, paint
from ownmark.media.images import as_bytes

PACKAGES = (
    "fonts-arphic-gbsn00lp fonts-arphic-gkai00mp fonts-noto-cjk fonts-wqy-microhei "
    "fonts-liberation2 fonts-dejavu-core fonts-lmodern fonts-crosextra-carlito "
    "fonts-ebgaramond fonts-open-sans"
)
"""Debian's. All are under the Arphic, OFL, GUST, Bitstream or Apache licence."""

_CHINESE = ["gbsn00lp", "gbsn00lp", "gkai00mp", "wqy-microhei"]
_CHINESE += ["NotoSerifCJK-Regular", "NotoSansCJK-Regular", "NotoSansCJK-Bold"]
_LATIN = [
    *(f"Liberation{each}" for each in ("Serif-Regular", "Serif-Bold", "Serif-Italic")),
    *(f"Liberation{each}" for each in ("Sans-Regular", "Sans-Bold", "Sans-Italic", "Mono-Regular")),
    *("DejaVuSans", "DejaVuSerif", "Carlito-Regular", "Carlito-Bold", "OpenSans-Light"),
    *("lmroman10-regular", "lmroman10-italic", "lmmono10-regular", "EBGaramond12-Regular"),
]
_LETTERS = "eeeeeettttaaaaoooiiiinnnsssrrrhhlllddcuumffpgwybvk" * 5 + "xjqzéüàñ,,,,....--()':;"
_LETTERS += (
    string.ascii_uppercase * 2 + string.digits * 2 + string.punctuation + "__//**\u2019\ufb01"
)
_LETTERS += "".join(map(chr, [*range(0x3B1, 0x3CA, 3), *range(0x430, 0x450, 2)]))  # Greek, Cyrillic
_KANA = "".join(map(chr, range(0x3042, 0x30F4, 3)))
_PUNCTUATION = "\uff0c\uff0c\uff0c\u3002\u3002\u3001\uff1a\uff08\uff09\u201c\u201d"

Glyph = Sequence[Outline]
"""Its variants: one, or both twins."""


def held_out(character: str) -> bool:
    """A fifth of the Chinese characters, which no training sees."""
    return "\u4e00" <= character <= "\u9fff" and ord(character) % 5 == 0


@dataclass(frozen=True)
class Type:
    """One font's glyphs, each as often as text would have it."""

    glyphs: Sequence[Glyph]
    chinese: bool


@dataclass(frozen=True)
class Sheet:
    brightness: Plane
    boxes: NDArray[np.float64]  # (n, 2, 2): corners, where a pixel's centre is at whole numbers
    baselines: NDArray[np.float64]
    ems: NDArray[np.float64]
    variants: NDArray[np.int64]


@cache
def types() -> list[Type]:
    installed = {path.stem: path for path in Path("/usr/share").rglob("*.[ot]t[fc]")}
    if missing := {*_CHINESE, *_LATIN} - installed.keys():
        raise DataError(f"The font {min(missing)} is missing. Run: apt-get install {PACKAGES}")
    common = [bytes([row, at]) for row in range(0xB0, 0xD7) for at in range(0xA1, 0xFF)]
    seen = [each for each in b"".join(common).decode("gb2312") if not held_out(each)]
    found = []
    for name in (*_CHINESE, *_LATIN):
        face = Face(installed[name].read_bytes(), name, 2 if "CJK" in name else 0)
        wanted = [*seen, *_KANA, *_PUNCTUATION * 20] if name in _CHINESE else _LETTERS * 2
        text = [each for each in wanted if face.glyph_of(each)]
        outlines = {each: face.outline(face.glyph_of(each)) for each in set(text)}
        found.append(Type([[outlines[each]] for each in text], name in _CHINESE))
    return found


def sheet(random: Generator, fonts: Sequence[Type], em: float, side: int, turn: float) -> Sheet:
    """Black on white, with `turn` as the deviation of its angle."""
    linear = np.eye(2) + random.normal(0, turn / 2, (2, 2))
    linear += random.normal(0, turn) * np.array([[0, -1], [1, 0]])
    linear[0] *= random.uniform(0.96, 1.04)  # as another typeface might be
    chinese = random.random() < 0.55
    usual = [each for each in fonts if each.chinese == chinese]
    main, other = (each[int(random.integers(len(each)))] for each in (usual, fonts))
    leading, tracking = random.uniform(1.1, 1.9), random.choice([0, 0, 0.03, 0.1]) * random.random()
    placed, rows = [], []
    y = random.uniform(-0.5, 1) * em
    while y < side + em:
        size = em * (1 if random.random() < 0.85 else random.uniform(0.8, 1.3))
        x = random.uniform(-1, 0.5) * size if random.random() < 0.8 else random.uniform(0, side)
        end = side + size if random.random() < 0.8 else random.uniform(0, side)
        while x < end:
            font = main if random.random() < 0.9 else other
            for pick in random.integers(len(font.glyphs), size=random.integers(1, 10)):
                variant = int(random.integers(len(font.glyphs[pick])))
                outline = font.glyphs[pick][variant]
                if x < end and not outline.blank:
                    origin = (np.array([x, y]) - side / 2) @ linear + side / 2
                    points = outline.points * (size, -size) @ linear + origin
                    placed.append(outline.at(points))
                    rows.append((origin[1] - 0.5, size, variant))
                x += size * (outline.advance + tracking)
            x += 0 if font.chinese else size * random.uniform(0.22, 0.45)
        y += size * leading
    truth = np.array(rows).reshape(-1, 3).T
    boxes = np.array([each.box for each in placed]).reshape(-1, 2, 2) - 0.5
    brightness = 255 - paint(placed, (side, side)).astype(np.float32)
    return Sheet(brightness, boxes, truth[0], truth[1], truth[2].astype(np.int64))


def spoilt(random: Generator, brightness: Plane, em: float, harshness: float = 1) -> Plane:
    """With another weight, contrast, blur, noise and compression."""

    def sometimes(chance: float) -> bool:
        return random.random() < chance * harshness

    ink = 1 - brightness / 255
    if sometimes(0.5):
        ink = np.asarray(cv2.GaussianBlur(ink, (0, 0), random.uniform(0.01, 0.05) * em))
    if sometimes(0.5):
        ink = np.minimum(ink.clip(0, 1) ** random.uniform(0.6, 1.5) * random.uniform(1, 1.3), 1)
    pixels = as_bytes(random.uniform(170, 265) * (1 - ink * random.uniform(0.55, 1)))
    if sometimes(0.4):
        pixels = edits.noise(pixels, random.uniform(1, 7), int(random.integers(2**31)))
    if sometimes(0.6):
        pixels = edits.jpeg(pixels, int(random.integers(45, 96)))
    return pixels.astype(np.float32)
